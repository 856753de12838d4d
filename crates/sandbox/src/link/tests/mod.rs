//! The real guest, run as a plain child process in a temporary folder.

mod client;
mod commands;
mod files;
mod lifecycle;
mod network;
mod processes;

use std::path::PathBuf;
use std::process::{Child, Command as HostCommand, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use outboard_driver::{Pipe, guest, machine::fault_error};
use outboard_guest::protocol::*;
use tempfile::TempDir;
use tokio::net::UnixStream;

use self::client::{Client, Execution};
use super::{Gateway, Link};
use crate::egress::{Egress, Policy};
use crate::{Error, Result};

struct Guest {
    folder: TempDir,
    process: Child,
}

impl Guest {
    fn start(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("workspace")).unwrap();
        let mut command = HostCommand::new(guest::executable().unwrap());
        command
            .env_clear()
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .arg("serve")
            .args(arguments);
        for name in ["socket", "workspace", "home", "scratch"] {
            command.arg(format!("--{name}")).arg(folder.path().join(name));
        }
        Self { process: command.spawn().unwrap(), folder }
    }

    async fn linked() -> (Self, Client) {
        let guest = Self::start(&[]);
        let link = guest.link(1).await.unwrap();
        (guest, link)
    }

    async fn link(&self, lease: u64) -> Result<Client> {
        self.link_with(lease, Policy::None).await
    }

    async fn link_with(&self, lease: u64, policy: Policy) -> Result<Client> {
        Ok(Client(Arc::new(connect(self.socket().await, lease, policy, Arc::new(drop)).await?)))
    }

    async fn socket(&self) -> UnixStream {
        eventually(async || UnixStream::connect(self.folder.path().join("socket")).await.ok()).await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("workspace").join(name)
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    async fn appears(&self, name: &str) {
        eventually(async || self.path(name).exists().then_some(())).await;
    }

    fn terminate(&self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::TERM,
        );
    }

    async fn exits(&mut self) {
        assert!(eventually(async || self.process.try_wait().unwrap()).await.success());
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            self.terminate();
            let _ = self.process.wait();
        }
    }
}

async fn connect(pipe: impl Pipe, lease: u64, policy: Policy, gateway: Gateway) -> Result<Link> {
    let hello = Hello { lease, env: Vec::new(), proxy: true };
    Link::connect(Box::new(pipe), hello, Egress::new(policy), gateway).await
}

async fn client(pipe: impl Pipe) -> Result<Client> {
    Ok(Client(Arc::new(connect(pipe, 1, Policy::None, Arc::new(drop)).await?)))
}

async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..12_000 {
        if let Some(value) = check().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("it did not happen within a minute");
}

fn shell(text: &str) -> Exec {
    Exec::new(Command::shell(text))
}

fn once(link: &Client, operation: &str) -> Option<OperationId> {
    Some(OperationId { operation: operation.to_owned(), boot: link.boot().to_owned() })
}

async fn outcome(link: &Client, request: Exec, op_id: Option<OperationId>) -> Result<Outcome> {
    link.exec(request, op_id).await?.finish().await
}

fn stdout(outcome: &Outcome) -> &str {
    str::from_utf8(&outcome.stdout.head).unwrap()
}

/// The output of a command that must succeed.
async fn run(link: &Client, text: &str) -> String {
    let outcome = outcome(link, shell(text), None).await.unwrap();
    assert_eq!(outcome.exit_code, 0, "{text}: {}", outcome.stderr.head.escape_ascii());
    stdout(&outcome).to_owned()
}

async fn live_until(execution: &mut Execution, end: &str) -> String {
    let mut seen = String::new();
    while !seen.ends_with(end) {
        let Some(Reply::Output(_, bytes)) = execution.0.try_next().await.unwrap() else {
            panic!("it ended after {seen:?}")
        };
        seen += str::from_utf8(&bytes).unwrap();
    }
    seen
}

#[track_caller]
fn fault<T>(result: Result<T>, kind: FaultKind) -> String {
    let error = result.err().unwrap_or_else(|| panic!("expected {kind:?}"));
    assert_eq!(error.code(), fault_error(Fault::new(kind, "")).code(), "{error}");
    error.to_string()
}

/// Whether any of the processes whose ids are listed exists, even as a zombie.
fn any_alive(pids: &str) -> bool {
    assert!(!pids.trim().is_empty());
    pids.split_whitespace().any(|pid| PathBuf::from(format!("/proc/{pid}")).exists())
}
