//! Following a command that is still running.

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};

use crate::test_env::{Exited, in_time};

pub(crate) struct Running {
    pub child: Child,
    progress: BufReader<ChildStderr>,
    stderr: String,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self {
            progress: BufReader::new(child.stderr.take().unwrap()),
            child,
            stderr: String::new(),
        }
    }

    /// Waits for the next line of stderr that has `words`.
    pub(crate) async fn expect(&mut self, words: &str) {
        loop {
            let start = self.stderr.len();
            let size = in_time(self.progress.read_line(&mut self.stderr)).await.unwrap();
            assert!(size > 0, "no {words:?} in {}", self.stderr);
            if self.stderr[start..].contains(words) {
                return;
            }
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send(&self.child, signal);
    }

    pub(crate) async fn end(mut self) -> Exited {
        let rest = in_time(self.progress.read_to_string(&mut self.stderr));
        let (ran, _) = tokio::join!(Exited::of(self.child), rest);
        Exited { stderr: self.stderr, ..ran }
    }

    pub(crate) async fn kill(self) {
        self.signal(Signal::KILL);
        assert_eq!(self.end().await.code, None);
    }
}

pub(crate) fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}
