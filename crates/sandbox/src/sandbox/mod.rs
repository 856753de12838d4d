//! The handle through which a sandbox is used.

mod entries;
mod exec;
mod files;
mod fork;
pub(crate) mod hosting;
mod operation;
mod output;
mod ports;
mod process;
mod process_output;
mod search;
pub(crate) mod secrets;
mod standalone;
mod temporary;
mod worktree;

use std::{collections::BTreeMap, fmt, sync::Arc};

use outboard_guest::protocol::{OperationId, Request, Welcome};

use crate::lifecycle::{Hold, Instance, Reason};
use crate::{Ability, Error, Kind, Result, SandboxInfo, SandboxUpdate};

pub use entries::{Edited, Line, LineRange, Lines, Match, Saved};
pub use exec::Exec;
pub use files::{Edit, FileReader};
pub use ports::PortStream;
pub use process::{Process, Spawn};
pub use process_output::OutputStream;
pub use search::{Glob, Grep};

/// A computer to run commands on. It starts when it is first used, sleeps when idle, and wakes with its files.
///
/// Clones are cheap and lead to the same sandbox. Relative paths start at the [workspace](Self::workspace).
#[derive(Clone)]
pub struct Sandbox {
    pub(crate) instance: Arc<Instance>,
    /// The name of the one writing operation that this handle makes.
    op_id: Option<Arc<OperationId>>,
    /// The boot that this handle is making ready, and so must not wait for.
    preparing: Option<Arc<str>>,
    _scope: Option<Arc<temporary::Scope>>,
}

/// Keeps a sandbox from falling asleep by itself, until it is dropped.
#[must_use = "the sandbox is only kept awake while this is held"]
pub struct Awake {
    boot: String,
    gateway_port: u16,
    _hold: Hold,
}

impl Sandbox {
    pub(crate) fn of(instance: Arc<Instance>) -> Self {
        Self { instance, op_id: None, preparing: None, _scope: None }
    }

    pub(crate) fn preparing(instance: Arc<Instance>, boot: String) -> Self {
        Self { preparing: Some(boot.into()), ..Self::of(instance) }
    }

    /// The id by which it is found again.
    pub fn id(&self) -> &str {
        &self.instance.id
    }

    /// Where it runs.
    pub fn kind(&self) -> Kind {
        self.instance.settings().kind
    }

    /// Whether it can do that. What it cannot do fails with [`Error::Unsupported`].
    pub fn supports(&self, ability: Ability) -> bool {
        self.instance.profile().supports(ability)
    }

    /// The path at which commands start.
    pub fn workspace(&self) -> &str {
        &self.instance.workspace
    }

    /// The path of the home folder, which outlives sleep as the workspace does.
    pub async fn home(&self) -> Result<String> {
        Ok(self.enter().await?.0.welcome().home.clone())
    }

    /// Its state and settings. Never starts it.
    pub async fn info(&self) -> Result<SandboxInfo> {
        Ok(self.instance.load().await?.info())
    }

    /// Sets variables of `env`, or removes them with `None`, for commands that start from now on. Never starts it.
    pub async fn set_env(&self, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        let mut update = SandboxUpdate::default();
        update.env = Some(changes);
        self.update(update).await
    }

    /// Changes `git_writable`. Never starts the sandbox, but one that is awake restarts before its next operation.
    pub async fn set_git_writable(&self, is_writable: bool) -> Result<()> {
        self.update(SandboxUpdate::default().git_writable(is_writable)).await
    }

    /// Changes its settings: all of these or none. Never starts it.
    ///
    /// Where `memory_mb`, `pids` or `cpus` cannot be changed in place, it restarts once no command runs.
    pub async fn update(&self, update: SandboxUpdate) -> Result<()> {
        self.instance.reconfigure(update).await
    }

    /// Ends all its commands and processes now, and keeps the workspace and the home folder.
    pub async fn sleep(&self) -> Result<()> {
        self.instance.sleep().await
    }

    /// Removes it and its files, but never a `dir`. Succeeds if it is gone already.
    pub async fn delete(&self) -> Result<()> {
        self.instance.delete().await
    }

    /// Starts it if need be, and keeps it awake. Callers share one wake, which goes on if they are dropped.
    pub async fn wake(&self) -> Result<Awake> {
        self.check_git().await?;
        let (machine, hold) = self.enter().await?;
        Ok(Awake::new(machine.welcome(), hold))
    }

    /// Begins to wake it in the background, because it will be needed soon. If that fails, the next use gets the error.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn wake_early(&self) {
        self.instance.wake_early();
    }

    /// Keeps it awake if it is awake now. Never starts it.
    pub fn if_awake(&self) -> Option<Awake> {
        self.instance.ready()?;
        // Asked again under the hold, which alone keeps the answer true.
        let hold = self.instance.hold(Reason::Call);
        Some(Awake::new(self.instance.ready()?.welcome(), hold))
    }

    /// A handle for one writing operation that must never run twice, even if this process is killed.
    ///
    /// Store `operation` and the [boot](Awake::boot) first. Sent again with the same two, by any process, the
    /// operation is joined or its result collected. If that boot is over, it fails with [`Error::OutcomeUnknown`] and
    /// starts nothing. Dropping its future leaves it running. [Release](Self::release) it when the result is safe.
    #[must_use]
    pub fn once(&self, operation: &str, boot: &str) -> Self {
        let op_id = OperationId { operation: operation.to_owned(), boot: boot.to_owned() };
        Self { op_id: Some(Arc::new(op_id)), ..self.clone() }
    }

    /// Stops a [named](Self::once) operation, even one that has yet to arrive: TERM, then KILL within 2 s.
    ///
    /// Whoever has joined it gets the output so far, marked as interrupted.
    pub async fn interrupt(&self, operation: &str) {
        let request = Request::Interrupt { operation: operation.to_owned() };
        if let Err(error) = self.query_if_running::<()>(request).await {
            tracing::debug!(sandbox = self.id(), operation, %error, "could not interrupt an operation");
        }
    }

    /// Lets the sandbox forget a [named](Self::once) operation's result. Until then that keeps it awake.
    pub fn release(&self, operation: &str) {
        self.instance.release(operation);
    }

    fn require(&self, ability: Ability, what: &str) -> Result<()> {
        if self.supports(ability) {
            return Ok(());
        }
        Err(Error::unsupported(self.kind(), what, "use another `kind`, such as local or docker"))
    }
}

impl Awake {
    fn new(welcome: &Welcome, hold: Hold) -> Self {
        Self { boot: welcome.boot.clone(), gateway_port: welcome.gateway_port, _hold: hold }
    }

    /// Names this run of the sandbox. It changes with each wake.
    pub fn boot(&self) -> &str {
        &self.boot
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, kind) = (self.id(), self.kind());
        f.debug_struct("Sandbox").field("id", &id).field("kind", &kind).finish_non_exhaustive()
    }
}

impl fmt::Debug for Awake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Awake").field("boot", &self.boot).finish_non_exhaustive()
    }
}
