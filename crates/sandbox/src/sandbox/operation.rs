//! Carrying an operation across cut pipes.

use outboard_guest::protocol::{ANONYMOUS, OperationId};

use super::Sandbox;
use crate::{
    Error, Result,
    lifecycle::{Hold, Reason, Writing},
    machine::Live,
};

/// A guest that keeps dropping the pipe must not keep its caller for ever.
const MAX_REJOINS: u32 = 32;
const MAX_REPEATS: u32 = 3;

/// An operation that writes. It has a name, so sending it again never runs it again.
///
/// If the caller did not give the name, nobody else can collect the result: dropping this stops the operation.
pub(super) struct Operation {
    sandbox: Sandbox,
    pub machine: Live,
    pub op_id: OperationId,
    rejoins: u32,
    is_over: bool,
    writing: Option<Writing>,
    _hold: Hold,
}

impl Sandbox {
    /// Wakes the sandbox and keeps it awake.
    pub(super) async fn enter(&self) -> Result<(Live, Hold)> {
        let hold = self.cell.hold(Reason::Call);
        let machine = match &self.preparing {
            Some(boot) => self.machine_of(boot).await?,
            None => self.cell.wake().await?,
        };
        Ok((machine, hold))
    }

    /// Runs an operation that changes nothing, so that it can be repeated on any boot.
    pub(super) async fn read<T, F: Future<Output = Result<T>>>(
        &self,
        send: impl Fn(Live) -> F,
    ) -> Result<T> {
        if self.cell.git.as_ref().is_some_and(|watch| watch.may_show_more()) {
            self.check_git().await?;
        }
        let mut repeats = 0;
        loop {
            let (machine, _hold) = self.enter().await?;
            match send(machine).await {
                Err(Error::Disconnected(_)) if repeats < MAX_REPEATS => repeats += 1,
                outcome => return outcome.map_err(|error| self.name_in(error)),
            }
        }
    }

    /// Like `read`, but it neither starts the sandbox nor keeps it awake.
    pub(super) async fn if_running<T, F>(&self, send: impl Fn(Live) -> F) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let mut repeats = 0;
        loop {
            let Some(machine) = self.cell.running().await? else { return Ok(None) };
            match send(machine).await {
                Err(Error::Disconnected(_)) if repeats < MAX_REPEATS => repeats += 1,
                outcome => return outcome.map(Some).map_err(|error| self.name_in(error)),
            }
        }
    }

    pub(super) async fn begin(&self) -> Result<Operation> {
        let (machine, hold) = match &self.op_id {
            Some(op_id) => {
                let hold = self.cell.hold(Reason::Call);
                if self.preparing.is_none() {
                    self.cell.check_git_if_idle().await?;
                }
                (self.machine_of(&op_id.boot).await?, hold)
            }
            None => {
                self.check_git().await?;
                self.enter().await?
            }
        };
        let writing = self.cell.begin_writing().await?;
        let mut operation = self.begin_on(machine, hold);
        operation.writing = writing;
        Ok(operation)
    }

    /// Makes sure that the boot which is used next protects all of git's settings and hooks in `dir`.
    pub(super) async fn check_git(&self) -> Result<()> {
        if self.cell.git.is_none() || self.preparing.is_some() {
            return Ok(());
        }
        Box::pin(self.cell.check_git()).await
    }

    pub(super) fn begin_on(&self, machine: Live, hold: Hold) -> Operation {
        let op_id = match &self.op_id {
            Some(op_id) => {
                self.cell.expect_result(&op_id.operation);
                OperationId::clone(op_id)
            }
            None => OperationId {
                operation: format!("{ANONYMOUS}{}", uuid::Uuid::new_v4().simple()),
                boot: machine.welcome().boot.clone(),
            },
        };
        Operation {
            sandbox: self.clone(),
            machine,
            op_id,
            rejoins: 0,
            is_over: false,
            writing: None,
            _hold: hold,
        }
    }

    async fn machine_of(&self, boot: &str) -> Result<Live> {
        self.cell
            .running()
            .await?
            .filter(|machine| machine.welcome().boot == boot)
            .ok_or(Error::OutcomeUnknown)
    }

    fn name_in(&self, error: Error) -> Error {
        match error {
            Error::Owned(_) => Error::Owned(self.id().to_owned()),
            error => error,
        }
    }
}

impl Operation {
    pub(super) async fn run<T, F: Future<Output = Result<T>>>(
        &mut self,
        send: impl Fn(Live, OperationId) -> F,
    ) -> Result<T> {
        loop {
            match send(self.machine.clone(), self.op_id.clone()).await {
                Err(Error::Disconnected(cause)) => self.reconnect(cause).await?,
                outcome => return self.finish(outcome).await,
            }
        }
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

    /// Takes the guest's last word on the operation.
    pub(super) async fn finish<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.is_over = !matches!(outcome, Err(Error::Disconnected(_)));
        if let Some(writing) = self.writing.take_if(|_| self.is_over) {
            Box::pin(self.sandbox.cell.end_writing(writing)).await;
        }
        outcome.map_err(|error| self.sandbox.name_in(error))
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
            let sandbox = Sandbox::of(self.sandbox.cell.clone());
            let operation = std::mem::take(&mut self.op_id.operation);
            runtime.spawn(self.sandbox.cell.fleet.stopping.track_future(async move {
                sandbox.interrupt(&operation).await;
                sandbox.release(&operation);
            }));
        }
    }
}
