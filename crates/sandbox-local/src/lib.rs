//! Sandboxes made of Linux namespaces on this machine.

mod browser;
mod caps;
mod cgroups;
mod diagnose;
mod folder;
mod found;
mod git_lfs;
mod launch;
mod remove;
mod system;
mod systemd;
mod toolchains;
mod view;

use std::{io, sync::Arc};

use async_trait::async_trait;
use tokio::net::UnixStream;

use super::{Connection, Diagnosis, Driver, Found, Listed, Site, Started, Target};
use crate::{Error, Progress, Result};
pub(crate) use browser::check as check_browser;
use folder::Folder;

pub(super) struct Local {
    site: Arc<Site>,
}

impl Local {
    pub(super) fn new(site: &Arc<Site>) -> Self {
        Self { site: site.clone() }
    }

    /// Runs the work, which is all system calls that may block, off the runtime's threads.
    async fn with_folder<T: Send + 'static>(
        &self,
        target: &Target,
        work: impl FnOnce(&Site, &Target, &Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (site, target) = (self.site.clone(), target.clone());
        blocking(move || work(&site, &target, &Folder::of(&site, &target.id))).await?
    }
}

#[async_trait]
impl Driver for Local {
    async fn start(
        &self,
        target: &Target,
        _: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Started> {
        let socket = self.with_folder(target, launch::launch).await?;
        Ok(Started { connection: pipe(socket)?, instance: None, root: None })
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
        let site = self.site.clone();
        blocking(move || folder::awake(&site)).await?
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let site = self.site.clone();
        blocking(move || found::list(&site)).await?
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Found>> {
        self.with_folder(target, |_, _, folder| found::inspect(folder)).await
    }

    async fn provide_workspace(&self, target: &Target) -> Result<()> {
        self.with_folder(target, |_, _, folder| found::provide_workspace(folder)).await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        let site = self.site.clone();
        blocking(move || diagnose::diagnose(&site)).await.unwrap_or_else(|error| {
            vec![Diagnosis::broken("local sandbox", error.to_string(), "run the check again")]
        })
    }
}

fn pipe(socket: std::os::unix::net::UnixStream) -> Result<Connection> {
    let socket = socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket));
    Ok(Connection::Pipe(Box::new(socket.doing("connect to the sandbox")?)))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).doing("manage the sandbox")
}

/// Says what a failed system call was for.
trait Doing<T> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("could not {what}: {}", error.into())))
    }
}

/// Keeps apart a failure that may pass, such as a lack of descriptors, from one that says what the host lacks.
fn if_possible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use rustix::io::Errno as E;
    match result {
        Err(error) => match E::from_io_error(&error) {
            Some(E::MFILE | E::NFILE | E::NOMEM | E::AGAIN | E::INTR | E::NOSPC | E::IO) => {
                Err(error)
            }
            _ => Ok(None),
        },
        Ok(value) => Ok(Some(value)),
    }
}

/// Turns "no such file" into `None`.
fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
