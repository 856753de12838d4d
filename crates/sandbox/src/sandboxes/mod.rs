//! Many sandboxes, as a service keeps them.

mod builder;

use std::{fmt, path::Path, sync::Arc};

pub use self::builder::SandboxesBuilder;
use crate::config::Resolved;
use crate::{
    Diagnosis, Error, Kind, Pool, Result, Sandbox, SandboxConfig, SandboxInfo, SandboxRecord,
    UnknownFilter, UnknownSandboxes, lifecycle::Fleet, record::Lifetime,
};

/// The sandboxes of one data folder. Opening it is instant, and cloning it is cheap.
///
/// A long-running program calls [`recover`](Self::recover) when it starts, [`expire`](Self::expire) now and then,
/// and [`detach`](Self::detach) or [`sleep_all`](Self::sleep_all) when it ends.
#[derive(Clone)]
pub struct Sandboxes {
    pub(crate) fleet: Arc<Fleet>,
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

    /// [Validates](SandboxConfig::validate) settings, and fills in the default kind and the real paths of host folders.
    ///
    /// It also refuses now the host folders or missing image that a start would refuse, and a local `browser` whose
    /// programs are missing.
    pub fn checked(&self, config: SandboxConfig) -> Result<SandboxConfig> {
        let config = self.fleet.checked(config)?;
        if config.dir.is_some() || !config.mounts.is_empty() {
            crate::drivers::host_folders::check(&self.fleet.site, &Resolved::new(&config))?;
        }
        self.check_browser(&config)?;
        Ok(config)
    }

    /// The kind of sandboxes that name none.
    pub fn default_kind(&self) -> Kind {
        self.fleet.default_kind
    }

    /// An image is known only once it runs, but a local sandbox has what the host has.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn check_browser(&self, config: &SandboxConfig) -> Result<()> {
        #[cfg(target_os = "linux")]
        if config.browser == Some(true) && config.kind == Some(Kind::Local) {
            return crate::drivers::check_local_browser(&self.fleet.site, &Resolved::new(config));
        }
        Ok(())
    }

    /// Records a sandbox that is kept until it is deleted. Nothing starts until it is used.
    pub async fn create(&self, config: SandboxConfig) -> Result<Sandbox> {
        let mut record = SandboxRecord::new(self.fleet.checked(config)?);
        self.check_browser(record.config())?;
        self.fleet.site.ownership().mark(&mut record);
        self.fleet.records.insert(&record).await?;
        Ok(self.open(&record))
    }

    /// A sandbox that is deleted when its last handle is dropped, unless it is [kept](Sandbox::keep).
    ///
    /// Wrong settings are reported at its first use.
    pub fn temporary(&self, config: SandboxConfig) -> Sandbox {
        Sandbox::temporary(&self.fleet, config, serde_json::Value::Null)
    }

    /// Starts `size` sandboxes now, so that taking one is instant.
    pub fn pool(&self, config: SandboxConfig, size: usize) -> Result<Pool> {
        Pool::start(self.clone(), config, size)
    }

    /// The sandbox with this id, also if another process made it.
    pub async fn get(&self, id: &str) -> Result<Sandbox> {
        let record = self
            .fleet
            .records
            .load(id)
            .await?
            .filter(|record| record.lifetime != Lifetime::Deleting);
        Ok(self.open(&record.ok_or_else(|| Error::NotFound(id.to_owned()))?))
    }

    pub(crate) fn open(&self, record: &SandboxRecord) -> Sandbox {
        Sandbox::of(self.fleet.cell(record))
    }

    /// Up to `limit` sandboxes whose ids follow `after`, oldest first.
    pub async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<SandboxInfo>> {
        let (mut found, mut after) = (Vec::new(), after.map(str::to_owned));
        while found.len() < limit {
            let wanted = limit - found.len();
            let page = self.fleet.records.list(after.as_deref(), wanted).await?;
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
        match self.fleet.records.load(id).await? {
            Some(record) => self.fleet.cell(&record).delete().await,
            None => Ok(()),
        }
    }

    /// The sandboxes that this store neither uses nor deletes: those that it has no record of, as after a restore,
    /// and those from before it was copied or moved.
    pub async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes> {
        self.fleet.unknown(filter).await
    }

    /// Makes an [unknown](Self::unknown) sandbox this store's. No other store may use it from now on.
    ///
    /// One that had no record is put to sleep, has no `env`, and is kept until it is deleted.
    pub async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<Sandbox> {
        Ok(self.open(&self.fleet.adopt(id, filter).await?))
    }

    /// Deletes a sandbox that this store has no record of, with its files.
    pub async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<()> {
        self.fleet.delete_unknown(id, filter).await
    }

    /// Takes over from processes that have ended, and leaves the sandboxes of live ones alone.
    ///
    /// It adopts awake sandboxes and restores their port URLs, reports exits that were missed, finishes deletions,
    /// and removes temporary sandboxes. The first call logs the [unknown](Self::unknown) sandboxes, and keeps their files.
    /// Trouble with one sandbox is logged, and the next call tries again. It may be called often.
    pub async fn recover(&self) -> Result<()> {
        self.fleet.recover().await
    }

    /// Removes expired sandboxes and the temporary ones of dead processes, and records as asleep those that have
    /// ended by themselves. It adopts none, so it suits short programs.
    pub async fn sweep(&self) -> Result<()> {
        self.fleet.sweep().await
    }

    /// Deletes the sandboxes whose `delete_after_seconds` have passed, and returns their number.
    pub async fn expire(&self) -> Result<usize> {
        self.fleet.expire().await
    }

    /// Lets go of all sandboxes for good, and leaves their commands running for the next process to rejoin.
    pub async fn detach(&self) {
        self.fleet.detach().await;
    }

    /// Puts to sleep all the sandboxes that this process has awake.
    pub async fn sleep_all(&self) -> Result<()> {
        self.fleet.sleep_all().await
    }

    /// How many sandboxes this process has awake.
    pub fn awake_count(&self) -> usize {
        self.fleet.cells().iter().filter(|cell| cell.is_awake()).count()
    }

    /// Checks what sandboxes of this kind need, and says how to fix what is missing.
    pub async fn diagnose(&self, kind: Kind) -> Vec<Diagnosis> {
        match self.fleet.driver(kind) {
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
            .field("data_dir", &self.fleet.site.data_dir)
            .finish_non_exhaustive()
    }
}
