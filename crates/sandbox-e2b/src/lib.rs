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

const CREATE_ATTEMPTS: u32 = 3;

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

    /// An older E2B ignores the idempotency key, so each attempt first looks for what an earlier one left.
    async fn create(&self, target: &Target) -> Result<Vm> {
        let account = self.account().await?;
        let adopt = async || self.resume(account.find(&target.id).await?.pop()).await;
        if let Some(vm) = adopt().await? {
            return Ok(vm);
        }
        let (key, mut attempt) = (uuid::Uuid::new_v4().to_string(), 0);
        loop {
            attempt += 1;
            let error = match account.create(target, &key).await {
                Err(error @ Error::Disconnected(_)) => error,
                Err(error) if attempt > 1 => return Err(target.midway(error)),
                created => return created,
            };
            tokio::time::sleep(Duration::from_millis(100 << attempt)).await;
            match adopt().await {
                Ok(Some(vm)) => return Ok(vm),
                Ok(None) if attempt < CREATE_ATTEMPTS => {}
                _ => {
                    let why = format!("E2B did not confirm the new sandbox; try again ({error})");
                    return Err(Error::StartFailed(why));
                }
            }
        }
    }

    /// An older E2B ignores the sizes of a create.
    async fn check_size(&self, vm: &Vm, target: &Target) -> Result<()> {
        let settings = &target.settings;
        if settings.cpus.is_none() && settings.memory_mb.is_none() {
            return Ok(());
        }
        match self.account().await?.inspect(&vm.id).await? {
            Some(vm) if !vm.has_size_of(settings) => Err(Error::StartFailed(
                "this E2B gave it the template's size; leave out `cpus` and `memory_mb`".into(),
            )),
            _ => Ok(()),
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
            let vm = self.create(target).await?;
            self.check_size(&vm, target).await.map_err(|error| target.midway(error))?;
            vm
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
