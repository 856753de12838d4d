//! Commands and background processes.

use futures_util::FutureExt;
use outboard_guest::protocol::{
    DiskLimit, Exec, Log, MAX_FOUND_BYTES, MAX_KEPT_BYTES, OperationId, Outcome, Process, ReadLog,
    Reply, Request, Spawn,
};

use super::replies::{Replies, pick};
use super::{Link, Result, SMALL_REPLY, Tunnel};
use crate::machine::ExecEvent;

const PROCESS_LIST: usize = 4 << 20;
const LOG_REPLY: usize = MAX_FOUND_BYTES + 1024;

impl Link {
    /// Starts a command, or joins the one that `once` names.
    pub(crate) async fn exec(
        &self,
        request: Exec,
        op_id: Option<OperationId>,
    ) -> Result<Execution> {
        let limit = 2 * request.keep_bytes.min(MAX_KEPT_BYTES) as usize + SMALL_REPLY;
        let earlier_refusals = self.pipe.egress.refusal_count();
        Ok(Execution {
            replies: self.open(op_id, Request::Exec(request), limit).await?,
            earlier_refusals,
            disk_limit: None,
        })
    }

    /// Stops an operation, even one that has yet to arrive. It does not wait for the end.
    pub(crate) async fn interrupt(&self, operation: impl Into<String>) -> Result<()> {
        self.perform(None, Request::Interrupt { operation: operation.into() }).await
    }

    /// Whether any operation is running.
    pub(crate) async fn is_busy(&self) -> Result<bool> {
        self.ask(None, Request::Busy, SMALL_REPLY, pick!(Busy)).await
    }

    /// Whether any operation or process is running.
    pub(crate) async fn is_active(&self) -> Result<bool> {
        self.ask(None, Request::Active, SMALL_REPLY, pick!(Busy)).await
    }

    /// Lets the guest forget an operation.
    pub(crate) fn release(&self, operation: impl Into<String>) {
        let (link, request) = (self.clone(), Request::Release { operation: operation.into() });
        // Sent at once if there is room, so that it goes out ahead of a `close` that follows.
        let mut send = Box::pin(async move { drop(link.open(None, request, 0).await) });
        if send.as_mut().now_or_never().is_none() {
            self.pipe.runtime.spawn(send);
        }
    }

    pub(crate) async fn spawn(
        &self,
        request: Spawn,
        op_id: Option<OperationId>,
    ) -> Result<Process> {
        self.ask(op_id, Request::Spawn(request), SMALL_REPLY, pick!(Process)).await
    }

    pub(crate) async fn processes(&self) -> Result<Vec<Process>> {
        self.ask(None, Request::Processes { watch: false }, PROCESS_LIST, pick!(Processes)).await
    }

    /// The whole list, now and after every start and exit.
    pub(crate) async fn watch_processes(&self) -> Result<Feed<Vec<Process>>> {
        let replies =
            Some(self.open(None, Request::Processes { watch: true }, PROCESS_LIST).await?);
        Ok(Feed { replies, pick: pick!(Processes), is_last: |_| false })
    }

    /// Says that a process's exit has been recorded.
    pub(crate) async fn acknowledge(&self, process: impl Into<String>) -> Result<()> {
        self.perform(None, Request::Acknowledge { process: process.into() }).await
    }

    pub(crate) async fn log(&self, request: ReadLog) -> Result<Log> {
        self.ask(None, Request::Log(ReadLog { follow: false, ..request }), LOG_REPLY, pick!(Log))
            .await
    }

    /// Output as it comes, until the process has exited.
    pub(crate) async fn follow(&self, request: ReadLog) -> Result<Feed<Log>> {
        let replies = Some(
            self.open(None, Request::Log(ReadLog { follow: true, ..request }), LOG_REPLY).await?,
        );
        Ok(Feed { replies, pick: pick!(Log), is_last: Log::ended })
    }

    /// Drops a process's stdout before `offset`, which makes room in a lossless log.
    pub(crate) async fn trim(&self, process: impl Into<String>, offset: u64) -> Result<()> {
        self.perform(None, Request::Trim { process: process.into(), offset }).await
    }

    pub(crate) async fn input(
        &self,
        process: impl Into<String>,
        bytes: Vec<u8>,
        close: bool,
        op_id: Option<OperationId>,
    ) -> Result<()> {
        self.perform(op_id, Request::Input { process: process.into(), bytes, close }).await
    }

    /// Ends a process and all that it started, and waits for that.
    pub(crate) async fn stop(
        &self,
        process: impl Into<String>,
        op_id: Option<OperationId>,
    ) -> Result<Process> {
        self.ask(op_id, Request::Stop { process: process.into() }, SMALL_REPLY, pick!(Process))
            .await
    }
}

/// A running command. Dropping it stops the command, unless that has a [`OperationId`].
pub(crate) struct Execution {
    replies: Replies,
    earlier_refusals: u64,
    disk_limit: Option<DiskLimit>,
}

impl Execution {
    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<ExecEvent> {
        let egress = self.replies.pipe.egress.clone();
        loop {
            let pick = |reply| match reply {
                Reply::Output(channel, bytes) => Some(Some(ExecEvent::Output(channel, bytes))),
                Reply::DiskLimit(disk_limit) => {
                    self.disk_limit.replace(disk_limit).is_none().then_some(None)
                }
                Reply::Exited(outcome) => Some(Some(ExecEvent::Exited(Outcome {
                    refusals: egress.refusals_since(self.earlier_refusals),
                    disk_limit: self.disk_limit,
                    ..outcome
                }))),
                _ => None,
            };
            if let Some(event) = self.replies.expect(pick).await? {
                return Ok(event);
            }
        }
    }

    #[cfg(all(test, target_os = "linux"))]
    pub(crate) async fn finish(mut self) -> Result<Outcome> {
        loop {
            if let ExecEvent::Exited(outcome) = self.next().await? {
                return Ok(outcome);
            }
        }
    }

    /// The input of a command with `Stdin::Stream`. Only write to it; `shutdown` ends the input.
    pub(crate) fn stdin(&self) -> Tunnel {
        self.replies.tunnel()
    }
}

/// Replies that keep coming.
pub(crate) struct Feed<T> {
    replies: Option<Replies>,
    pick: fn(Reply) -> Option<T>,
    is_last: fn(&T) -> bool,
}

impl<T> Feed<T> {
    /// `None` after the last one. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Option<T>> {
        let Some(replies) = &mut self.replies else { return Ok(None) };
        let item = replies.expect(self.pick).await;
        self.replies.take_if(|_| item.as_ref().map_or(true, self.is_last));
        item.map(Some)
    }
}
