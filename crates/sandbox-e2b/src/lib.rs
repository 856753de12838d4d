//! Outboard's driver for sandboxes in E2B's cloud. `docs/e2b.md` describes them.

mod account;
mod attach;
mod envd;
mod guest;
mod http;

use std::{sync::Arc, time::Duration};

use outboard_driver::{
    Ability, Cap, Connection, Context, Diagnosis, Driver, Error, Inspection, Kind, Listed, Profile,
    Result, SandboxConfig, Started, Storage, Target, async_trait,
};
use tokio::sync::OnceCell;

use self::account::{Account, Vm};

const CREATE_ATTEMPTS: u32 = 3;

/// The driver of the `e2b` kind.
pub struct E2b {
    context: Arc<Context>,
    account: OnceCell<Account>,
}

impl E2b {
    /// Touches nothing until it is used.
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, account: OnceCell::new() }
    }

    async fn account(&self) -> Result<&Account> {
        self.account.get_or_try_init(async || Account::new(&self.context)).await
    }

    /// E2B's id for the sandbox: the recorded one, else the one that has its label.
    async fn locate(&self, target: &Target) -> Result<Option<String>> {
        match recorded(target) {
            Some((vm, _)) => Ok(Some(vm.to_owned())),
            None => Ok(self.account().await?.find(&target.id).await?.pop().map(|vm| vm.id)),
        }
    }

    async fn resume(&self, vm: Option<String>) -> Result<Option<Vm>> {
        let Some(vm) = vm else { return Ok(None) };
        self.account().await?.resume(&vm).await
    }

    /// An older E2B ignores the idempotency key, so each attempt first looks for what an earlier one left.
    async fn create(&self, target: &Target) -> Result<Vm> {
        let account = self.account().await?;
        let adopt =
            async || self.resume(account.find(&target.id).await?.pop().map(|vm| vm.id)).await;
        if let Some(vm) = adopt().await? {
            return Ok(vm);
        }
        let (key, mut attempt) = (uuid::Uuid::new_v4().to_string(), 0);
        loop {
            attempt += 1;
            let error = match account.create(target, &key).await {
                Err(error @ Error::Disconnected(_)) => error,
                Err(error) if attempt > 1 => return Err(target.after_partial_start(error)),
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
        if !target.fresh || settings.cpus.is_none() && settings.memory_mb.is_none() {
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
fn recorded(target: &Target) -> Option<(&str, &str)> {
    target.driver_data.as_deref()?.split_once('/')
}

#[async_trait]
impl Driver for E2b {
    fn profile(&self) -> Profile {
        use Ability::*;
        Profile {
            abilities: [Profile::GUEST, &[Images, DirectNetwork, Privileges]].concat(),
            storage: Storage::Remote,
            // The default size is the template's.
            memory_mb: Cap::Fixed(None),
            cpus: Cap::Fixed(None),
            forks_rerun_setup: true,
            ..Profile::default()
        }
    }

    fn validate(&self, config: &SandboxConfig) -> Result<()> {
        if config.cpus.is_some_and(|cpus| cpus.fract() != 0.0) {
            let advice = "give a whole number";
            return Err(Error::unsupported(Kind::E2b, "a fraction as `cpus`", advice));
        }
        Ok(())
    }

    fn is_configured(&self) -> bool {
        self.context.variable("E2B_API_KEY").is_some()
    }

    async fn start(&self, target: &Target) -> Result<Started> {
        let vm = match target.fresh {
            true => self.create(target).await?,
            false => self.resume(self.locate(target).await?).await?.ok_or(Error::Lost)?,
        };
        let boot = async {
            self.check_size(&vm, target).await?;
            let envd = self.account().await?.envd(&vm)?;
            let boot = uuid::Uuid::new_v4().simple().to_string();
            envd.boot(&boot, target).await?;
            let exited = || Error::StartFailed("its guest exited at once".into());
            let connection = envd.connect().await?.ok_or_else(exited)?;
            Ok(Started { connection, driver_data: Some(format!("{}/{boot}", vm.id)), root: None })
        };
        boot.await.map_err(|error| target.after_partial_start(error))
    }

    /// A sandbox that E2B paused because it was not renewed resumes with its processes.
    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let Some(vm) = self.resume(self.locate(target).await?).await? else { return Ok(None) };
        self.account().await?.envd(&vm)?.connect().await
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        let account = self.account().await?;
        let Some(id) = self.locate(target).await? else { return Ok(()) };
        let Some(vm) = account.inspect(&id).await?.filter(|vm| !vm.is_paused()) else {
            return Ok(());
        };
        match account.envd(&vm)?.halt(recorded(target).map(|(_, boot)| boot)).await {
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
        if let Some((vm, _)) = recorded(target) {
            account.delete(vm).await?;
        }
        // A create whose answer was lost may have left another.
        for vm in account.find(&target.id).await? {
            account.delete(&vm.id).await?;
        }
        Ok(())
    }

    async fn running(&self) -> Result<Vec<String>> {
        self.account().await?.running().await
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        self.account().await?.all().await
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Inspection>> {
        let found = self.account().await?.find(&target.id).await?.pop();
        Ok(found.map(|vm| Inspection {
            is_running: !vm.is_paused(),
            may_be_unused: true,
            ..Inspection::default()
        }))
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        vec![match self.running().await.map(|running| running.len()) {
            Ok(count) => Diagnosis::good("E2B", format!("the key is accepted; {count} running")),
            Err(error) => Diagnosis::from_message("E2B", &error.to_string(), "try again later"),
        }]
    }

    fn renew_every(&self) -> Option<Duration> {
        account::lifetime(&self.context).ok().map(|lifetime| lifetime / 5)
    }

    async fn renew(&self, target: &Target) -> Result<()> {
        let Some(vm) = self.locate(target).await? else { return Ok(()) };
        self.account().await?.renew(&vm).await
    }
}
