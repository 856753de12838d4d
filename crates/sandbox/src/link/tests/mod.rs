//! The real guest, run as a plain child process in a temporary folder.

mod commands;
mod files;
mod lifecycle;
mod network;
mod processes;

use std::path::PathBuf;
use std::process::{Child, Command as HostCommand, Stdio};
use std::time::Duration;

use outboard_guest::protocol::*;
use tempfile::TempDir;
use tokio::net::UnixStream;

use super::{Execution, Link, LinkError, LinkOptions};
use crate::egress::{Egress, Policy};
use crate::machine::ExecEvent;

const PROGRAM: &str = concat!(env!("OUT_DIR"), "/guest");

struct Guest {
    folder: TempDir,
    process: Child,
}

impl Guest {
    fn start(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("workspace")).unwrap();
        let mut command = HostCommand::new(PROGRAM);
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

    async fn linked() -> (Self, Link) {
        let guest = Self::start(&[]);
        let link = guest.link(1).await.unwrap();
        (guest, link)
    }

    async fn link(&self, lease: u64) -> Result<Link, LinkError> {
        self.link_with(options(lease, Policy::None)).await
    }

    async fn link_with(&self, options: LinkOptions) -> Result<Link, LinkError> {
        let socket =
            eventually(async || UnixStream::connect(self.folder.path().join("socket")).await.ok())
                .await;
        Link::connect(socket, options).await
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

fn options(lease: u64, policy: Policy) -> LinkOptions {
    LinkOptions {
        hello: Hello { lease, env: Vec::new(), proxy: true },
        egress: Egress::new(policy),
        gateway: None,
    }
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

fn once(link: &Link, operation: &str) -> Option<OperationId> {
    Some(OperationId { operation: operation.to_owned(), boot: link.boot().to_owned() })
}

async fn outcome(
    link: &Link,
    request: Exec,
    op_id: Option<OperationId>,
) -> Result<Outcome, LinkError> {
    link.exec(request, op_id).await?.finish().await
}

fn stdout(outcome: &Outcome) -> &str {
    str::from_utf8(&outcome.stdout.head).unwrap()
}

/// The output of a command that must succeed.
async fn run(link: &Link, text: &str) -> String {
    let outcome = outcome(link, shell(text), None).await.unwrap();
    assert_eq!(outcome.exit_code, 0, "{text}: {}", outcome.stderr.head.escape_ascii());
    stdout(&outcome).to_owned()
}

async fn live_until(execution: &mut Execution, end: &str) -> String {
    let mut seen = String::new();
    while !seen.ends_with(end) {
        let ExecEvent::Output(_, bytes) = execution.next().await.unwrap() else {
            panic!("it ended after {seen:?}")
        };
        seen += str::from_utf8(&bytes).unwrap();
    }
    seen
}

#[track_caller]
fn fault<T>(result: Result<T, LinkError>, kind: FaultKind) -> String {
    match result.err() {
        Some(LinkError::Fault(fault)) if fault.kind == kind => fault.message,
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

/// Whether any of the processes whose ids are listed exists, even as a zombie.
fn any_alive(pids: &str) -> bool {
    assert!(!pids.trim().is_empty());
    pids.split_whitespace().any(|pid| PathBuf::from(format!("/proc/{pid}")).exists())
}
