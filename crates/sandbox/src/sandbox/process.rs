use futures_util::future::BoxFuture;
use outboard_guest::protocol::{self, Command, Leftovers, Request};

use super::{Sandbox, exec::check_command, operation::Operation};
use crate::lifecycle::Reason;
use crate::record::ProcessRecord;
use crate::{Ability, Error, FileProblem, ProcessInfo, Result};

/// A background process that starts when this is awaited.
#[must_use = "the process only starts when this is awaited"]
pub struct Spawn {
    sandbox: Sandbox,
    pub(super) request: protocol::Spawn,
}

/// A background process, running or past. Dropping this leaves it running, and no method starts the sandbox.
#[derive(Clone, Debug)]
pub struct Process {
    pub(super) sandbox: Sandbox,
    id: String,
}

impl Sandbox {
    /// Starts a command in the background. It keeps the sandbox awake, and outlives this process.
    pub fn spawn(&self, command: impl Into<String>) -> Spawn {
        Spawn { sandbox: self.clone(), request: protocol::Spawn::new(Command::shell(command)) }
    }

    /// The background process with this id.
    pub fn process(&self, id: impl Into<String>) -> Process {
        Process { sandbox: self.clone(), id: id.into() }
    }

    /// Its running processes and its last 100 past ones, oldest first. Never starts the sandbox.
    pub async fn processes(&self) -> Result<Vec<ProcessInfo>> {
        Ok(self.process_records().await?.into_iter().map(|process| process.info).collect())
    }

    /// The command lines of the first ten programs that commands have left running, as with `&` or `nohup`.
    /// A sleep or a deletion ends them. Never starts the sandbox.
    pub async fn daemons(&self) -> Result<Vec<String>> {
        let found = self.if_running(|machine| async move {
            let boot = machine.welcome().boot.clone();
            machine.ask::<Leftovers>(&Request::Leftovers { boot }).await
        });
        Ok(found.await?.unwrap_or_default().daemons)
    }

    async fn process_records(&self) -> Result<Vec<ProcessRecord>> {
        let refresh = self.if_running(|machine| async move {
            let list = machine.ask(&Request::Processes { watch: false }).await?;
            self.instance.update_processes(&machine, list).await
        });
        match refresh.await {
            // The owner keeps the record current.
            Ok(_) | Err(Error::Owned(_)) => Ok(self.instance.load().await?.processes),
            Err(error) => Err(error),
        }
    }
}

impl Spawn {
    /// Starts it in this folder instead of the workspace.
    pub fn cwd(mut self, folder: impl Into<String>) -> Self {
        self.request.command.cwd = Some(folder.into());
        self
    }

    /// Adds a variable for this process.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.command.env.push((name.into(), value.into()));
        self
    }

    /// A label that the [observer](crate::Observer) gets with its start and its exit.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.request.owner = Some(owner.into());
        self
    }

    /// Whether it keeps the sandbox awake. Default: true.
    pub fn keeps_awake(mut self, keeps_awake: bool) -> Self {
        self.request.keeps_awake = keeps_awake;
        self
    }

    async fn run(self) -> Result<Process> {
        let (sandbox, request) = (&self.sandbox, &self.request);
        sandbox.require(Ability::Processes, "background processes")?;
        check_command(&request.command)?;
        let mut operation = sandbox.begin().await?;
        if let Some(owner) = &request.owner {
            sandbox.instance.add_owner(owner.clone()).await?;
        }
        let process: protocol::Process = operation.call(&Request::Spawn(self.request)).await?;
        let id = process.id.clone();
        // It runs, so the caller must get its id; the supervisor tries the record again.
        let recorded = sandbox.instance.update_processes(&operation.machine, vec![process]).await;
        if let Err(error) = recorded {
            tracing::warn!(sandbox = sandbox.id(), %error, "could not record a process");
        }
        Ok(Sandbox { op_id: None, ..self.sandbox }.process(id))
    }
}

impl IntoFuture for Spawn {
    type Output = Result<Process>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl Process {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its command, and whether it still runs.
    pub async fn info(&self) -> Result<ProcessInfo> {
        Ok(self.record().await?.info)
    }

    /// Waits until it has ended.
    pub async fn wait(&self) -> Result<ProcessInfo> {
        let mut outputs = self.follow(self.tail(0).await?.total);
        while outputs.next().await.transpose()?.is_some() {}
        self.info().await
    }

    /// Writes to its standard input.
    pub async fn input(&self, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.send(bytes.into(), false).await
    }

    /// Closes its standard input.
    pub async fn close_input(&self) -> Result<()> {
        self.send(Vec::new(), true).await
    }

    /// Ends it and its children: TERM, then KILL within 2 s. Succeeds if it has ended already.
    pub async fn stop(&self) -> Result<ProcessInfo> {
        if let Some(mut operation) = self.begin().await? {
            let request = Request::Stop { process: self.id.clone() };
            known(operation.call::<protocol::Process>(&request).await)?;
        }
        self.info().await
    }

    async fn send(&self, bytes: Vec<u8>, close: bool) -> Result<()> {
        let request = Request::Input { process: self.id.clone(), bytes, close };
        let is_accepted = match self.begin().await? {
            Some(mut operation) => known(operation.call::<()>(&request).await)?.is_some(),
            None if self.sandbox.op_id.is_some() => return Err(Error::OutcomeUnknown),
            None => false,
        };
        if is_accepted {
            return Ok(());
        }
        let id = self.info().await?.id;
        Err(Error::Invalid(format!("process {id} has ended, so it takes no input")))
    }

    /// `None` if the sandbox is not running.
    async fn begin(&self) -> Result<Option<Operation>> {
        self.sandbox.require(Ability::Processes, "background processes")?;
        let hold = self.sandbox.instance.hold(Reason::Call);
        let machine = self.sandbox.instance.running().await?;
        Ok(machine.map(|machine| self.sandbox.begin_on(machine, hold, None)))
    }

    pub(super) async fn record(&self) -> Result<ProcessRecord> {
        let found =
            self.sandbox.process_records().await?.into_iter().find(|it| it.info.id == self.id);
        found.ok_or_else(|| Error::ProcessNotFound(self.id.clone()))
    }
}

/// `None` if this boot does not know the process, though the record may.
pub(super) fn known<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::File { problem: FileProblem::NotFound, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
