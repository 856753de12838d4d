//! One module for each kind of sandbox.

#[cfg(any(feature = "docker", feature = "kubernetes"))]
mod container;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "e2b")]
mod e2b;
pub(crate) mod host_folders;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(target_os = "linux")]
mod local;
#[cfg(feature = "memory")]
mod memory;
#[cfg(any(feature = "docker", feature = "e2b", feature = "kubernetes"))]
mod remote;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWrite};

#[cfg(target_os = "linux")]
pub(crate) use self::local::check_browser as check_local_browser;
use crate::{
    Diagnosis, Error, Kind, KubernetesSettings, Progress, Result, SandboxConfig,
    config::Resolved,
    location::{COPY_NAME, Database, Ownership},
    machine::Machine,
};

/// Makes sandboxes of one kind, and opens byte pipes to their guests. It knows nothing of commands or files.
///
/// Calls for one sandbox never overlap, and their futures are dropped only if the sandbox is taken over. Any call
/// may follow a crash in the middle of any other, so each finds its way from the sandbox's id when there is no `instance`.
#[async_trait]
pub(crate) trait Driver: Send + Sync + 'static {
    /// Boots a guest and opens a pipe to it. No guest of this sandbox is running.
    ///
    /// It creates the disk if `target.fresh`. Otherwise it wakes it, or fails with [`Error::Lost`] if it is gone.
    /// After a failure the caller runs `destroy` (if fresh) or `sleep`, so it need not clean up.
    async fn start(
        &self,
        target: &Target,
        progress: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Started>;

    /// Opens another pipe to the running guest. `None` means that none runs; an error, that there is no telling.
    async fn connect(&self, target: &Target) -> Result<Option<Connection>>;

    /// Ends the guest and all its processes, and keeps the workspace and home folder. Succeeds if none runs.
    async fn sleep(&self, target: &Target) -> Result<()>;

    /// Removes every trace of the sandbox, never touching `dir` or `mounts`. Succeeds if there is none.
    async fn destroy(&self, target: &Target) -> Result<()>;

    /// Gives a running sandbox new amounts for the caps that it started with. False if that takes a restart.
    async fn resize(&self, _target: &Target) -> Result<bool> {
        Ok(false)
    }

    /// The ids of the running sandboxes that bear this site's label. Its cost must not grow with those asleep.
    async fn running(&self) -> Result<Vec<String>>;

    /// Every sandbox of any store, awake or asleep. One may be listed more than once.
    async fn list(&self) -> Result<Vec<Listed>>;

    /// What there is of the sandbox, whichever store made it. This disturbs nothing.
    async fn inspect(&self, target: &Target) -> Result<Option<Found>>;

    /// Makes what a sandbox that is adopted without its `dir` would otherwise miss.
    async fn provide_workspace(&self, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// Whether its guest may still run. This disturbs nothing, so it needs no claim and may overlap other calls.
    async fn is_running(&self, target: &Target) -> Result<bool> {
        Ok(self.inspect(target).await?.is_some_and(|found| found.is_running))
    }

    /// Checks what this kind needs.
    async fn diagnose(&self) -> Vec<Diagnosis>;

    /// Names the daemon that holds this kind's sandboxes, where each machine may have its own.
    async fn daemon_id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// How often an awake sandbox needs `renew`.
    fn renew_every(&self) -> Option<Duration> {
        None
    }

    /// Extends the life of a sandbox that would otherwise be stopped by its host.
    async fn renew(&self, _target: &Target) -> Result<()> {
        Ok(())
    }
}

/// Whether [`open`] has a driver for this kind.
pub(crate) fn is_built_in(kind: Kind) -> bool {
    let built = [
        (Kind::Local, cfg!(target_os = "linux")),
        (Kind::Docker, cfg!(feature = "docker")),
        (Kind::E2b, cfg!(feature = "e2b")),
        (Kind::Kubernetes, cfg!(feature = "kubernetes")),
        (Kind::Memory, cfg!(feature = "memory")),
    ];
    built.contains(&(kind, true))
}

/// Makes the driver of a kind. This is instant: a driver touches nothing until it is used.
pub(crate) fn open(kind: Kind, site: &Arc<Site>) -> Result<Arc<dyn Driver>> {
    match kind {
        #[cfg(feature = "docker")]
        Kind::Docker => Ok(Arc::new(docker::Docker::new(site))),
        #[cfg(target_os = "linux")]
        Kind::Local => Ok(Arc::new(local::Local::new(site))),
        #[cfg(feature = "e2b")]
        Kind::E2b => Ok(Arc::new(e2b::E2b::new(site))),
        #[cfg(feature = "kubernetes")]
        Kind::Kubernetes => Ok(Arc::new(kubernetes::Kubernetes::new(site))),
        #[cfg(feature = "memory")]
        Kind::Memory => Ok(Arc::new(memory::Memory::new(site))),
        #[allow(unreachable_patterns)]
        _ => Err(Error::Unavailable(not_built_in(kind))),
    }
}

pub(crate) fn not_built_in(kind: Kind) -> String {
    format!("this build has no {kind} sandboxes; choose another `kind`")
}

/// Sixteen hex digits, which fit in any name or label.
pub(crate) fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What the sandboxes of one store share.
pub(crate) struct Site {
    /// An absolute path, which may not exist yet. A driver keeps its files in `sandboxes/` beneath it.
    pub data_dir: PathBuf,
    /// Marks this store's sandboxes among others on the same daemon, account or cluster.
    pub label: String,
    /// Host paths that no sandbox may see, the data folder among them.
    pub hidden: Vec<PathBuf>,
    /// Values that take the place of this process's environment variables.
    pub variables: BTreeMap<String, String>,
    pub kubernetes: KubernetesSettings,
    pub database: Option<Database>,
    pub ownership: OnceLock<Ownership>,
}

impl Site {
    /// The first call makes the data folder.
    pub(crate) fn ownership(&self) -> &Ownership {
        self.ownership.get_or_init(|| {
            let copy_name = self.variable(COPY_NAME);
            Ownership::of(&self.data_dir, self.database.as_ref(), copy_name.as_deref())
        })
    }

    /// Marks this store's sandboxes among those of its copies, which have the same `label`.
    pub(crate) fn location(&self) -> &str {
        &self.ownership().location.store
    }

    /// A variable such as `DOCKER_HOST`. An empty one counts as unset.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        self.variables
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok())
            .filter(|value| !value.is_empty())
    }
}

/// The sandbox that a call is about.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// `sbx_` and 32 hexadecimal digits. That is the sandbox's id, unless a copy of its store has renamed it.
    pub id: String,
    /// For one that has no record, these are the kind's defaults.
    pub settings: Resolved,
    /// The mounts in and around its `dir`. Only `start` is given them.
    pub layout: Option<Arc<host_folders::git::Layout>>,
    /// Whether it has no disk yet.
    pub fresh: bool,
    /// What the last `start` returned. Where that names one boot, `sleep` must spare any other.
    pub instance: Option<String>,
    /// The caller's lease, by which a driver can tell what a later owner has made.
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    pub lease: u64,
}

impl Target {
    pub(crate) fn unrecorded(kind: Kind, name: &str) -> Self {
        Self {
            id: name.to_owned(),
            settings: Resolved::new(&SandboxConfig::new().kind(kind)),
            layout: None,
            fresh: false,
            instance: None,
            lease: u64::MAX,
        }
    }

    /// For a start that may have made something. `Unavailable` would say that nothing is left to remove.
    #[cfg(any(feature = "docker", feature = "e2b", feature = "kubernetes"))]
    fn midway(&self, error: crate::Error) -> crate::Error {
        match error {
            crate::Error::Unavailable(why) if self.fresh => crate::Error::StartFailed(why),
            error => error,
        }
    }

    /// A new sandbox without a record, for a check.
    #[cfg(any(target_os = "linux", feature = "kubernetes"))]
    fn trial(settings: Resolved) -> Self {
        Self {
            id: crate::record::new_id(),
            settings,
            layout: None,
            fresh: true,
            instance: None,
            lease: 0,
        }
    }
}

/// A sandbox as its labels describe it.
pub(crate) struct Listed {
    /// The `id` of its [`Target`].
    pub name: String,
    /// That of the store that made it. One of format 1 has none.
    pub location: Option<String>,
    pub has_site_label: bool,
    pub is_running: bool,
}

/// What a driver can tell of a sandbox without its record.
#[derive(Default)]
pub(crate) struct Found {
    pub is_running: bool,
    /// Whether a guest is known to have run on its disk.
    pub has_run: bool,
    pub stopped_at: Option<jiff::Timestamp>,
    pub instance: Option<String>,
    /// The settings that it shows.
    pub config: SandboxConfig,
}

/// A guest that has been booted.
pub(crate) struct Started {
    pub connection: Connection,
    /// Whatever the driver wants stored and handed back, such as a pid or a container's id.
    pub instance: Option<String>,
    /// Given by kinds in which a writable root can be lost while the workspace is kept.
    pub root: Option<Root>,
}

/// The root file system of a container.
pub(crate) struct Root {
    pub id: String,
    /// Whether nothing has run on it before.
    pub is_unused: bool,
}

/// A way into a running sandbox.
pub(crate) enum Connection {
    /// Bytes to and from its guest.
    Pipe(Box<dyn Pipe>),
    /// The operations themselves, for a kind that has no guest.
    #[cfg_attr(not(feature = "memory"), allow(dead_code, reason = "only that kind has none"))]
    Direct(Arc<dyn Machine>),
}

pub(crate) trait Pipe: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Pipe for T {}
