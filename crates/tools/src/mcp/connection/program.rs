//! A server that is a child process.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Failure, Result, Settings};
use crate::text::readable;

/// How much of the end of stderr is kept.
const TAIL: usize = 4096;
const DRAIN: Duration = Duration::from_millis(200);

/// Dropping it kills the program and its children.
pub(super) struct Program {
    kill: watch::Sender<bool>,
    exit: watch::Receiver<Option<String>>,
}

/// Launchers such as `npx` leave the work to a child.
struct ProcessGroup(Child, Option<Pid>);

impl Program {
    pub(super) fn start(
        command: &Path,
        settings: &Settings,
    ) -> Result<(Self, ChildStdout, ChildStdin)> {
        // Not this process's folder: an agent may write there, and `npx` and `python -m` load code from it.
        let folder = settings.cwd.as_deref().unwrap_or(Path::new("/"));
        let mut program = Command::new(command);
        program.args(&settings.args).env_clear().envs(&settings.env).current_dir(folder);
        program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = program.process_group(0).spawn().map_err(|cause| {
            Failure::Unreachable(format!(
                "cannot be started: {cause}; check its `command` {command:?} and `cwd` {folder:?}"
            ))
        })?;
        let pipes = child.stdout.take().zip(child.stdin.take()).zip(child.stderr.take());
        let ((output, input), stderr) = pipes.expect("all three are piped above");
        let id = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let ((kill, killed), (exited, exit)) = (watch::channel(false), watch::channel(None));
        let group = ProcessGroup(child, id);
        tokio::spawn(
            async move { exited.send_replace(Some(group.supervise(stderr, killed).await)) },
        );
        Ok((Self { kill, exit }, output, input))
    }

    /// How it ended, if it does so soon.
    pub(super) async fn exit(&self, wait: Duration) -> Option<String> {
        let mut exit = self.exit.clone();
        timeout(wait, exit.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    pub(super) async fn stop(&self, wait: Duration) {
        if self.exit(wait).await.is_none() {
            self.kill.send_replace(true);
            self.exit(wait).await;
        }
    }
}

impl ProcessGroup {
    async fn supervise(
        mut self,
        mut stderr: ChildStderr,
        mut killed: watch::Receiver<bool>,
    ) -> String {
        let mut tail = Vec::new();
        let read_errors = async {
            keep_tail(&mut stderr, &mut tail).await;
            std::future::pending().await
        };
        tokio::select! {
            _ = self.0.wait() => {}
            _ = killed.changed() => {}
            () = read_errors => {}
        }
        self.kill();
        let status = self.0.wait().await;
        let _ = timeout(DRAIN, keep_tail(&mut stderr, &mut tail)).await;
        let status = status.map_or_else(|cause| cause.to_string(), |status| status.to_string());
        // A line that lost its start may begin with the end of a credential.
        let (is_cut, tail) = (tail.len() == TAIL, readable(&tail));
        let whole = tail.lines().skip(is_cut.into());
        match whole.filter(|line| !line.trim().is_empty()).last() {
            Some(line) => format!("ended ({status}), having printed: {}", line.trim()),
            None => format!("ended ({status})"),
        }
    }

    fn kill(&mut self) {
        if let Some(group) = self.1.take() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn keep_tail(stderr: &mut ChildStderr, tail: &mut Vec<u8>) {
    let mut piece = vec![0; TAIL];
    while let Ok(size @ 1..) = stderr.read(&mut piece).await {
        tail.extend(&piece[..size]);
        tail.drain(..tail.len().saturating_sub(TAIL));
    }
}
