//! Many sandboxes, as a service keeps them.

mod builder;

use std::{fmt, path::Path, sync::Arc};

use outboard_driver::Profile;

use crate::lifecycle::Manager;
use crate::record::Lifetime;
use crate::{
    Diagnosis, Error, Kind, Pool, Result, Sandbox, SandboxConfig, SandboxInfo, SandboxRecord,
    UnknownFilter, UnknownSandboxes, host_folders,
};

pub use self::builder::SandboxesBuilder;

/// The sandboxes of one data folder. Opening it is instant, and cloning it is cheap.
///
/// A long-running program calls [`recover`](Self::recover) when it starts, [`expire`](Self::expire) now and then,
/// and [`detach`](Self::detach) or [`sleep_all`](Self::sleep_all) when it ends.
#[derive(Clone)]
pub struct Sandboxes {
    pub(crate) manager: Arc<Manager>,
}

impl Sandboxes {
    /// Keeps records and local sandboxes' files in this folder, which is made when it is first needed.
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        Self::builder(data_dir).build()
    }

    /// Like [`new`](Self::new), with more settings.
    pub fn builder(data_dir: impl AsRef<Path>) -> SandboxesBuilder {
        SandboxesBuilder::new(data_dir.as_ref())
    }

    /// Checks each value, and that the kind can honour it. Reads nothing from the disk.
    pub fn validate(&self, config: &SandboxConfig) -> Result<()> {
        let kind = config.kind.unwrap_or(self.default_kind());
        self.manager.drivers.validate(&config.clone().kind(kind))
    }

    /// [Validates](Self::validate) settings, and fills in the default kind and the real paths of host folders.
    ///
    /// It also refuses now what a start would refuse, such as a host folder that must stay hidden or a missing image.
    pub fn checked(&self, config: SandboxConfig) -> Result<SandboxConfig> {
        let config = self.manager.checked(config)?;
        host_folders::check(&self.manager.context, &self.manager.settings(&config)).map(|()| config)
    }

    /// The kind of sandboxes that name none.
    pub fn default_kind(&self) -> Kind {
        self.manager.options.default_kind
    }

    /// What sandboxes of this kind can do. It is the default profile if the kind has no driver.
    pub fn profile(&self, kind: Kind) -> &Profile {
        self.manager.drivers.profile(kind)
    }

    /// Records a sandbox that is kept until it is deleted. Nothing starts until it is used.
    pub async fn create(&self, config: SandboxConfig) -> Result<Sandbox> {
        let mut record = SandboxRecord::new(self.manager.checked(config)?);
        self.manager.ownership().mark(&mut record);
        self.manager.records.insert(&record).await?;
        Ok(self.open(&record))
    }

    /// A sandbox that is deleted when its last handle is dropped, unless it is [kept](Sandbox::keep).
    ///
    /// Wrong settings are reported at its first use.
    pub fn temporary(&self, config: SandboxConfig) -> Sandbox {
        Sandbox::temporary(&self.manager, config, serde_json::Value::Null)
    }

    /// Starts `size` sandboxes now, so that taking one is instant.
    pub fn pool(&self, config: SandboxConfig, size: usize) -> Result<Pool> {
        Pool::start(self.clone(), config, size)
    }

    /// The sandbox with this id, also if another process made it.
    pub async fn get(&self, id: &str) -> Result<Sandbox> {
        // A temporary sandbox has no stored record until its first use.
        if let Some(instance) = self.manager.existing_instance(id).filter(|it| it.is_temporary()) {
            return instance.load().await.map(|_| Sandbox::of(instance));
        }
        let record = self
            .manager
            .records
            .load(id)
            .await?
            .filter(|record| record.lifetime != Lifetime::Deleting);
        Ok(self.open(&record.ok_or_else(|| Error::NotFound(id.to_owned()))?))
    }

    pub(crate) fn open(&self, record: &SandboxRecord) -> Sandbox {
        Sandbox::of(self.manager.instance(record))
    }

    /// Up to `limit` sandboxes whose ids follow `after`, oldest first.
    pub async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<SandboxInfo>> {
        let (mut found, mut after) = (Vec::new(), after.map(str::to_owned));
        while found.len() < limit {
            let wanted = limit - found.len();
            let page = self.manager.records.list(after.as_deref(), wanted).await?;
            found.extend(
                page.iter()
                    .filter(|record| record.lifetime != Lifetime::Deleting)
                    .map(SandboxRecord::info),
            );
            if page.len() < wanted {
                break;
            }
            after = page.last().map(|record| record.id.clone());
        }
        Ok(found)
    }

    /// Deletes the sandbox with this id, or finishes deleting it. Succeeds if there is none.
    pub async fn delete(&self, id: &str) -> Result<()> {
        match self.manager.records.load(id).await? {
            Some(record) => self.manager.instance(&record).delete().await,
            None => Ok(()),
        }
    }

    /// The sandboxes that this store neither uses nor deletes: those that it has no record of, as after a restore,
    /// and those from before it was copied or moved.
    pub async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes> {
        self.manager.unknown(filter).await
    }

    /// Makes an [unknown](Self::unknown) sandbox this store's. No other store may use it from now on.
    ///
    /// One that had no record is put to sleep, has no `env`, and is kept until it is deleted.
    pub async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<Sandbox> {
        Ok(self.open(&self.manager.adopt(id, filter).await?))
    }

    /// Deletes a sandbox that this store has no record of, with its files.
    pub async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<()> {
        self.manager.delete_unknown(id, filter).await
    }

    /// Takes over from processes that have ended, and leaves the sandboxes of live ones alone.
    ///
    /// It adopts awake sandboxes and restores their port URLs, reports exits that were missed, finishes deletions,
    /// and removes temporary sandboxes. The first call logs the [unknown](Self::unknown) sandboxes, and keeps their files.
    /// A failure with one sandbox is logged, and the next call tries again. It may be called often.
    pub async fn recover(&self) -> Result<()> {
        self.manager.recover().await
    }

    /// Removes expired sandboxes and the temporary ones of dead processes, and records as asleep those that have
    /// ended by themselves. It adopts none, so it suits short programs.
    pub async fn sweep(&self) -> Result<()> {
        self.manager.sweep().await
    }

    /// Deletes the sandboxes whose `delete_after_seconds` have passed, and returns their number.
    pub async fn expire(&self) -> Result<usize> {
        self.manager.expire().await
    }

    /// Disconnects from all sandboxes permanently, and leaves their commands running for the next process to rejoin.
    pub async fn detach(&self) {
        self.manager.detach().await;
    }

    /// Puts to sleep all the sandboxes that this process has awake.
    pub async fn sleep_all(&self) -> Result<()> {
        self.manager.sleep_all().await
    }

    /// How many sandboxes this process has awake.
    pub fn awake_count(&self) -> usize {
        self.manager.instances().iter().filter(|instance| instance.is_awake()).count()
    }

    /// Checks what sandboxes of this kind need, and says how to fix what is missing.
    pub async fn diagnose(&self, kind: Kind) -> Vec<Diagnosis> {
        match self.manager.driver(kind) {
            Ok(driver) => driver.diagnose().await,
            Err(error) => vec![Diagnosis::broken(
                kind.as_str(),
                error.to_string(),
                "fix that, or use another kind",
            )],
        }
    }
}

impl fmt::Debug for Sandboxes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandboxes")
            .field("data_dir", &self.manager.context.data_dir)
            .finish_non_exhaustive()
    }
}
