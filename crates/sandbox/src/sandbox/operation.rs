//! Sending requests, and sending them again after a broken connection.

use std::sync::Arc;

use outboard_driver::machine::{FromReply, Machine};
use outboard_guest::protocol::{ANONYMOUS, OperationId, Request};
use tokio::io::AsyncRead;

use super::Sandbox;
use crate::lifecycle::{Hold, Reason, WriteGuard};
use crate::{Error, Result};

/// A guest that keeps dropping the connection must not block its caller for ever.
const MAX_REJOINS: u32 = 32;
const MAX_RETRIES: u32 = 3;

/// An operation that writes. It has a name, so sending it again never runs it again.
///
/// If the caller did not give the name, nobody else can collect the result: dropping this stops the operation.
pub(super) struct Operation {
    sandbox: Sandbox,
    pub machine: Arc<dyn Machine>,
    pub op_id: OperationId,
    rejoins: u32,
    is_over: bool,
    writing: Option<WriteGuard>,
    _hold: Hold,
}

impl Sandbox {
    /// Wakes the sandbox and keeps it awake.
    pub(super) async fn enter(&self) -> Result<(Arc<dyn Machine>, Hold)> {
        let hold = self.instance.hold(Reason::Call);
        let machine = match &self.preparing {
            Some(boot) => self.machine_of(boot).await?,
            None => self.instance.wake().await?,
        };
        Ok((machine, hold))
    }

    /// Sends a request that changes nothing.
    pub(super) async fn query<T: FromReply>(&self, request: Request) -> Result<T> {
        let request = &request;
        self.read(|machine| async move { machine.ask(request).await }).await
    }

    /// Like `query`, but it neither starts the sandbox nor keeps it awake.
    pub(super) async fn query_if_running<T: FromReply>(
        &self,
        request: Request,
    ) -> Result<Option<T>> {
        let request = &request;
        self.if_running(|machine| async move { machine.ask(request).await }).await
    }

    /// Sends a request that writes, as an [`Operation`].
    pub(super) async fn mutate<T: FromReply>(&self, request: Request) -> Result<T> {
        self.begin().await?.call(&request).await
    }

    /// Runs an operation that changes nothing, so that it can be repeated on any boot.
    pub(super) async fn read<T, F: Future<Output = Result<T>>>(
        &self,
        send: impl Fn(Arc<dyn Machine>) -> F,
    ) -> Result<T> {
        if self.instance.git.as_ref().is_some_and(|watch| watch.may_show_more()) {
            self.check_git().await?;
        }
        let mut retries = 0;
        loop {
            let (machine, _hold) = self.enter().await?;
            match send(machine).await {
                Err(Error::Disconnected(_)) if retries < MAX_RETRIES => retries += 1,
                outcome => return outcome.map_err(|error| self.with_id(error)),
            }
        }
    }

    /// Like `read`, but it neither starts the sandbox nor keeps it awake.
    pub(super) async fn if_running<T, F: Future<Output = Result<T>>>(
        &self,
        send: impl Fn(Arc<dyn Machine>) -> F,
    ) -> Result<Option<T>> {
        let mut retries = 0;
        loop {
            let Some(machine) = self.instance.running().await? else { return Ok(None) };
            match send(machine).await {
                Err(Error::Disconnected(_)) if retries < MAX_RETRIES => retries += 1,
                outcome => return outcome.map(Some).map_err(|error| self.with_id(error)),
            }
        }
    }

    pub(super) async fn begin(&self) -> Result<Operation> {
        let (machine, hold) = match &self.op_id {
            Some(op_id) => {
                let hold = self.instance.hold(Reason::Call);
                if self.preparing.is_none() {
                    self.instance.check_git_if_idle().await?;
                }
                (self.machine_of(&op_id.boot).await?, hold)
            }
            None => {
                self.check_git().await?;
                self.enter().await?
            }
        };
        let writing = self.instance.begin_writing().await?;
        Ok(self.begin_on(machine, hold, writing))
    }

    /// Makes sure that the boot which is used next protects all of git's settings and hooks in `dir`.
    pub(super) async fn check_git(&self) -> Result<()> {
        if self.instance.git.is_none() || self.preparing.is_some() {
            return Ok(());
        }
        Box::pin(self.instance.check_git()).await
    }

    pub(super) fn begin_on(
        &self,
        machine: Arc<dyn Machine>,
        _hold: Hold,
        writing: Option<WriteGuard>,
    ) -> Operation {
        let op_id = match &self.op_id {
            Some(op_id) => {
                self.instance.expect_result(&op_id.operation);
                OperationId::clone(op_id)
            }
            None => OperationId {
                operation: format!("{ANONYMOUS}{}", uuid::Uuid::new_v4().simple()),
                boot: machine.welcome().boot.clone(),
            },
        };
        let sandbox = self.clone();
        Operation { sandbox, machine, op_id, rejoins: 0, is_over: false, writing, _hold }
    }

    async fn machine_of(&self, boot: &str) -> Result<Arc<dyn Machine>> {
        let machine = self.instance.running().await?;
        machine.filter(|machine| machine.welcome().boot == boot).ok_or(Error::OutcomeUnknown)
    }

    fn with_id(&self, error: Error) -> Error {
        match error {
            Error::Owned(_) => Error::Owned(self.id().to_owned()),
            error => error,
        }
    }
}

impl Operation {
    pub(super) async fn call<T: FromReply>(&mut self, request: &Request) -> Result<T> {
        let reply = loop {
            match self.machine.call(request, Some(&self.op_id)).await {
                Err(Error::Disconnected(cause)) => self.reconnect(cause).await?,
                reply => break reply,
            }
        };
        self.finish(reply.and_then(|it| self.machine.content_of(it))).await
    }

    /// Sends it once, since `content` cannot be read again.
    pub(super) async fn upload<T: FromReply>(
        &mut self,
        request: &Request,
        content: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<T> {
        let reply = self.machine.upload(request, Some(&self.op_id), content).await;
        self.finish(reply.and_then(|it| self.machine.content_of(it))).await
    }

    /// Finds the same boot again, after which the operation can be sent once more.
    pub(super) async fn reconnect(&mut self, cause: String) -> Result<()> {
        self.rejoins += 1;
        if self.rejoins > MAX_REJOINS {
            return Err(Error::Disconnected(cause));
        }
        // Its streams may fail a moment before the pipe counts as closed.
        self.machine.close();
        self.machine =
            self.sandbox.machine_of(&self.op_id.boot).await.map_err(|error| match error {
                Error::Unavailable(cause) => {
                    Error::Disconnected(format!("{cause}; the operation may still be running"))
                }
                error => error,
            })?;
        Ok(())
    }

    /// Ends the operation, unless the connection broke and it may still be running.
    pub(super) async fn finish<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.is_over = !matches!(outcome, Err(Error::Disconnected(_)));
        if let Some(writing) = self.writing.take_if(|_| self.is_over) {
            Box::pin(self.sandbox.instance.end_writing(writing)).await;
        }
        outcome.map_err(|error| self.sandbox.with_id(error))
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.sandbox.op_id.is_some() {
            return;
        }
        if self.is_over {
            return self.machine.release(&self.op_id.operation);
        }
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let sandbox = Sandbox::of(self.sandbox.instance.clone());
            let operation = std::mem::take(&mut self.op_id.operation);
            runtime.spawn(self.sandbox.instance.manager.stopping.track_future(async move {
                sandbox.interrupt(&operation).await;
                sandbox.release(&operation);
            }));
        }
    }
}

pub(super) fn unresponsive() -> Error {
    Error::Failed("the sandbox has stopped answering; put it to sleep to start it afresh".into())
}
