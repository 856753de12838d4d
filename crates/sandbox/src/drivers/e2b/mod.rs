//! Sandboxes in E2B's cloud. `docs/e2b.md` describes them.

mod account;
mod envd;
mod guest;
mod http;
mod pipe;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::{Connection, Diagnosis, Driver, Found, Listed, Site, Started, Target};
use crate::{Error, Progress, Result};
use account::{Account, Vm};
use guest::Guest;

pub(super) struct E2b {
    site: Arc<Site>,
    account: OnceCell<Account>,
}

impl E2b {
    pub(super) fn new(site: &Arc<Site>) -> Self {
        Self { site: site.clone(), account: OnceCell::new() }
    }

    async fn account(&self) -> Result<&Account> {
        self.account.get_or_try_init(async || Account::new(&self.site)).await
    }

    /// E2B's id for the sandbox: the recorded one, else the one that bears its label.
    async fn locate(&self, target: &Target) -> Result<Option<String>> {
        match instance(target) {
            Some((vm, _)) => Ok(Some(vm.to_owned())),
            None => Ok(self.account().await?.find(&target.id).await?.pop()),
        }
    }

    async fn resume(&self, vm: Option<String>) -> Result<Option<Vm>> {
        let Some(vm) = vm else { return Ok(None) };
        self.account().await?.resume(&vm).await
    }

    /// A create cannot be made idempotent, so it is sent once, and only after looking for what an earlier one left.
    async fn create(&self, target: &Target) -> Result<Vm> {
        let account = self.account().await?;
        let adopt = async || self.resume(account.find(&target.id).await?.pop()).await;
        if let Some(vm) = adopt().await? {
            return Ok(vm);
        }
        match account.create(target).await {
            Err(error @ Error::Disconnected(_)) => adopt().await.ok().flatten().ok_or_else(|| {
                Error::StartFailed(format!(
                    "E2B did not confirm the new sandbox; try again ({error})"
                ))
            }),
            created => created,
        }
    }
}

/// What `start` recorded: E2B's id, and a name for that boot of the guest.
fn instance(target: &Target) -> Option<(&str, &str)> {
    target.instance.as_deref()?.split_once('/')
}

#[async_trait]
impl Driver for E2b {
    async fn start(
        &self,
        target: &Target,
        _progress: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Started> {
        let vm = if target.fresh {
            self.create(target).await?
        } else {
            self.resume(self.locate(target).await?).await?.ok_or(Error::Lost)?
        };
        let guest = Guest::new(self.account().await?.envd(&vm)?);
        let boot = uuid::Uuid::new_v4().simple().to_string();
        guest.boot(&boot, target).await.map_err(|error| target.midway(error))?;
        let pipe = guest
            .connect()
            .await
            .map_err(|error| target.midway(error))?
            .ok_or_else(|| Error::StartFailed("its guest exited at once".into()))?;
        Ok(Started {
            connection: Connection::Pipe(Box::new(pipe)),
            instance: Some(format!("{}/{boot}", vm.id)),
            root: None,
        })
    }

    /// A sandbox that E2B paused, for want of renewal, goes on where it was.
    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let Some(vm) = self.resume(self.locate(target).await?).await? else { return Ok(None) };
        let pipe = Guest::new(self.account().await?.envd(&vm)?).connect().await?;
        Ok(pipe.map(|pipe| Connection::Pipe(Box::new(pipe))))
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        let account = self.account().await?;
        let Some(id) = self.locate(target).await? else { return Ok(()) };
        let Some(vm) = account.inspect(&id).await?.filter(|vm| !vm.is_paused()) else {
            return Ok(());
        };
        match Guest::new(account.envd(&vm)?).halt(instance(target).map(|(_, boot)| boot)).await {
            Ok(false) => return Ok(()),
            Ok(true) => {}
            // The pause freezes what is left, and the next boot ends it.
            Err(error) => {
                tracing::warn!(sandbox = target.id, %error, "pausing a sandbox whose guest did not stop")
            }
        }
        account.pause(&id).await
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let account = self.account().await?;
        if let Some((vm, _)) = instance(target) {
            account.delete(vm).await?;
        }
        // A create whose answer was lost may have left another.
        for vm in account.find(&target.id).await? {
            account.delete(&vm).await?;
        }
        Ok(())
    }

    async fn running(&self) -> Result<Vec<String>> {
        self.account().await?.running().await
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        self.account().await?.all().await
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Found>> {
        let found = self.account().await?.bearing(&target.id).await?.pop();
        Ok(found.map(|vm| Found { is_running: !vm.is_paused(), ..Found::default() }))
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        vec![match self.running().await {
            Ok(running) => {
                Diagnosis::good("E2B", format!("the key is accepted; {} running", running.len()))
            }
            Err(error) => Diagnosis::from_message("E2B", &error.to_string(), "try again later"),
        }]
    }

    fn renew_every(&self) -> Option<Duration> {
        account::lifetime(&self.site).ok().map(|lifetime| lifetime / 5)
    }

    async fn renew(&self, target: &Target) -> Result<()> {
        let Some(vm) = self.locate(target).await? else { return Ok(()) };
        self.account().await?.renew(&vm).await
    }
}
