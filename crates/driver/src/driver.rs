use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Diagnosis, Profile, Result, SandboxConfig, Settings, Target, machine::Machine};

/// Creates, stops and removes the sandboxes of one kind, and connects to their guests.
///
/// Calls that change one sandbox never overlap, and their futures are dropped only if another process takes it over.
/// Any call may follow a crash in the middle of another, so each must find the sandbox by [`Target::id`] alone.
///
/// Implement it under [`#[async_trait]`](async_trait). Any method that is added will have a default.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// Starts the guest and connects to it. No guest of this sandbox is running.
    ///
    /// Create the sandbox's files if [`Target::fresh`]. Otherwise use the existing ones, or fail with
    /// [`Error::Lost`](crate::Error::Lost) if they are gone. Outboard cleans up after a failure, with `destroy` for a
    /// fresh sandbox and `sleep` for any other.
    async fn start(&self, target: &Target) -> Result<Started>;

    /// Connects again to the running guest. Return `None` if none runs, and an error if that is not known.
    async fn connect(&self, target: &Target) -> Result<Option<Connection>>;

    /// Ends the guest and all its processes, and keeps the workspace and the home folder. Succeeds if none runs.
    async fn sleep(&self, target: &Target) -> Result<()>;

    /// Stops the sandbox and removes all of it, but never `dir` or `mounts`. Succeeds if nothing is there.
    async fn destroy(&self, target: &Target) -> Result<()>;

    /// Every sandbox that exists, awake or asleep, whichever store made it. One may be listed more than once.
    async fn list(&self) -> Result<Vec<Listed>>;

    /// What this kind can do. Outboard refuses the settings that it cannot honour.
    fn profile(&self) -> Profile {
        Profile::default()
    }

    /// Refuses values that the [profile](Self::profile) allows but this kind cannot honour. It must do no I/O.
    fn validate(&self, _config: &SandboxConfig) -> Result<()> {
        Ok(())
    }

    /// Refuses a new sandbox that could not start here. It may read local files, but must be quick.
    fn preflight(&self, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    /// Checks what this kind needs, for `Sandboxes::diagnose`.
    async fn diagnose(&self) -> Vec<Diagnosis> {
        Vec::new()
    }

    /// What exists of one sandbox, whichever store made it. It changes nothing, and may overlap other calls.
    ///
    /// It is called before each first start. Override it where [`list`](Self::list) is slow.
    async fn inspect(&self, target: &Target) -> Result<Option<Inspection>> {
        let parts = self.list().await?.into_iter().filter(|it| it.id == target.id);
        let is_running = parts.map(|it| it.is_running).max();
        Ok(is_running.map(|is_running| Inspection { is_running, ..Inspection::default() }))
    }

    /// Whether its guest may still be running. It changes nothing, and may overlap other calls.
    async fn is_running(&self, target: &Target) -> Result<bool> {
        Ok(self.inspect(target).await?.is_some_and(|it| it.is_running))
    }

    /// The ids of this store's running sandboxes. Override it where sleeping ones make [`list`](Self::list) slow.
    async fn running(&self) -> Result<Vec<String>> {
        let listed = self.list().await?.into_iter();
        Ok(listed.filter(|it| it.is_running && !it.has_other_label).map(|it| it.id).collect())
    }

    /// Changes the amounts of a running sandbox's caps. If it returns false, Outboard restarts the sandbox.
    async fn resize(&self, _target: &Target) -> Result<bool> {
        Ok(false)
    }

    /// Creates a workspace for a sandbox that is adopted without its record, and may have had a `dir` in its place.
    async fn create_workspace(&self, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// How often an awake sandbox needs [`renew`](Self::renew), if at all.
    fn renew_every(&self) -> Option<Duration> {
        None
    }

    /// Extends the life of a sandbox that its service would otherwise stop.
    async fn renew(&self, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// Whether the user has set this kind up, so that a search for unknown sandboxes covers it before its first use.
    fn is_configured(&self) -> bool {
        false
    }

    /// Identifies the daemon that holds the sandboxes, if there is one. Processes that get the same id share them.
    async fn daemon_id(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// A byte stream in both directions, such as a socket.
pub trait Pipe: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Pipe for T {}

/// A connection to a running sandbox.
pub enum Connection {
    /// Bytes to and from its guest.
    Pipe(Box<dyn Pipe>),
    /// For a kind that has no guest, and answers requests itself.
    Direct(Arc<dyn Machine>),
}

/// The result of [`Driver::start`]. Build it from [`Started::new`], since it may gain fields.
pub struct Started {
    /// The connection to the new guest.
    pub connection: Connection,
    /// Text that Outboard stores and passes back as [`Target::driver_data`], such as a machine's id.
    pub driver_data: Option<String>,
    /// Set it if a writable root file system can be lost while the workspace is kept. `setup` then runs again.
    pub root: Option<Root>,
}

impl Started {
    /// With nothing to store.
    pub fn new(connection: Connection) -> Self {
        Self { connection, driver_data: None, root: None }
    }
}

/// The root file system of a container.
#[derive(Clone, Debug)]
pub struct Root {
    /// Differs from that of any earlier one.
    pub id: String,
    /// Whether nothing has run on it before.
    pub is_unused: bool,
}

/// An item of [`Driver::list`]. End it with `..Default::default()`, since it may gain fields.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    /// The [`Target::id`] that it was created with.
    pub id: String,
    /// Whether its guest may be running.
    pub is_running: bool,
    /// Whether it was created with another [`Context::label`](crate::Context::label) than this store's.
    pub has_other_label: bool,
    /// The [`Target::location`] that it was created with, if the driver keeps that.
    pub location: Option<String>,
}

/// The result of [`Driver::inspect`]. End it with `..Default::default()`, since it may gain fields.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// Whether its guest may be running.
    pub is_running: bool,
    /// Whether it may be left from a start that failed, and so hold no work. Outboard may then replace it.
    pub may_be_unused: bool,
    /// When its guest last ended, if that is known.
    pub stopped_at: Option<SystemTime>,
    /// Stands in for [`Started::driver_data`] when the sandbox's record is lost.
    pub driver_data: Option<String>,
    /// Its `image`, if that is known.
    pub image: Option<String>,
    /// Its `dir`, if it has one.
    pub dir: Option<std::path::PathBuf>,
}
