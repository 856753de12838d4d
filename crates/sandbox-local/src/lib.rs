//! Outboard's driver for sandboxes made of Linux namespaces on this machine.

#![cfg(target_os = "linux")]

mod browser;
mod caps;
mod cgroups;
mod diagnose;
mod folder;
mod launch;
mod remove;
mod system;
mod systemd;
mod toolchains;
mod view;

use std::{io, sync::Arc};

use outboard_driver::host::if_present;
use outboard_driver::{
    Ability, Cap, Connection, Context, Diagnosis, Driver, Error, Inspection, Listed, Profile,
    Result, SandboxConfig, Settings, Started, Storage, Target, async_trait,
};
use tokio::net::UnixStream;

use self::folder::Folder;

/// The driver of the `local` kind.
pub struct Local {
    context: Arc<Context>,
}

impl Local {
    /// Touches nothing until it is used.
    pub fn new(context: Arc<Context>) -> Self {
        Self { context }
    }

    /// Runs blocking work on the sandbox's folder, off the runtime's threads.
    async fn with_folder<T: Send + 'static>(
        &self,
        target: &Target,
        work: impl FnOnce(&Context, &Target, &Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (context, target) = (self.context.clone(), target.clone());
        blocking(move || work(&context, &target, &Folder::of(&context, &target.id))).await?
    }
}

#[async_trait]
impl Driver for Local {
    fn profile(&self) -> Profile {
        Profile {
            abilities: [Profile::GUEST, &[Ability::HostFolders, Ability::Toolchains]].concat(),
            storage: Storage::DataDir,
            memory_mb: Cap::Adjustable,
            cpus: Cap::Adjustable,
            pids: Cap::Adjustable,
            disk_mb: Cap::Adjustable,
            ..Profile::default()
        }
    }

    fn preflight(&self, settings: &Settings) -> Result<()> {
        if settings.browser { browser::check(&self.context, settings) } else { Ok(()) }
    }

    async fn start(&self, target: &Target) -> Result<Started> {
        pipe(self.with_folder(target, launch::launch).await?).map(Started::new)
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        self.with_folder(target, |_, _, folder| folder.connect()).await?.map(pipe).transpose()
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        self.with_folder(target, |_, _, folder| folder.stop()).await
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        self.with_folder(target, |_, _, folder| folder.destroy()).await
    }

    async fn resize(&self, target: &Target) -> Result<bool> {
        self.with_folder(target, |_, target, folder| caps::Caps::choose(target, folder)?.resize())
            .await
    }

    async fn running(&self) -> Result<Vec<String>> {
        let context = self.context.clone();
        blocking(move || folder::awake(&context)).await?
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let context = self.context.clone();
        blocking(move || folder::list(&context)).await?
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Inspection>> {
        self.with_folder(target, |_, _, folder| folder.inspect()).await
    }

    async fn create_workspace(&self, target: &Target) -> Result<()> {
        self.with_folder(target, |_, _, folder| folder.create_workspace()).await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        let context = self.context.clone();
        let settings = Settings::new(&SandboxConfig::local(), &self.profile());
        blocking(move || diagnose::diagnose(&context, settings)).await.unwrap_or_else(|error| {
            vec![Diagnosis::broken("local sandbox", error.to_string(), "run the check again")]
        })
    }
}

fn pipe(socket: std::os::unix::net::UnixStream) -> Result<Connection> {
    let socket = socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket));
    Ok(Connection::Pipe(Box::new(socket.or_fail("connect to the sandbox")?)))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).or_fail("manage the sandbox")
}

/// Turns the failure of a system call into "could not WHAT: CAUSE".
trait OrFail<T> {
    fn or_fail(self, what: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> OrFail<T> for Result<T, E> {
    fn or_fail(self, what: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("could not {what}: {}", error.into())))
    }
}

/// `None` if the host does not support the call. A transient failure, such as a lack of descriptors, stays an error.
fn if_supported<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use rustix::io::Errno as E;
    const TRANSIENT: [E; 7] = [E::MFILE, E::NFILE, E::NOMEM, E::AGAIN, E::INTR, E::NOSPC, E::IO];
    match result {
        Err(error) if E::from_io_error(&error).is_some_and(|it| TRANSIENT.contains(&it)) => {
            Err(error)
        }
        result => Ok(result.ok()),
    }
}
