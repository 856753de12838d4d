//! Many sandboxes, as a service keeps them.

mod builder;

use std::{fmt, path::Path, sync::Arc};

use outboard_driver::Profile;

use crate::lifecycle::Manager;
use crate::record::Lifetime;
use crate::{
    Diagnosis, Error, Kind, Pool, Result, Sandbox, SandboxConfig, SandboxInfo, SandboxRecord,
    host_folders,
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
        let record = self.manager.records.load(id).await?;
        let record = record.filter(|record| record.lifetime != Lifetime::Deleting);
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
            let shown = page.iter().filter(|record| record.lifetime != Lifetime::Deleting);
            found.extend(shown.map(SandboxRecord::info));
            if page.len() < wanted {
                break;
            }
            after = page.last().map(|record| record.id.clone());
        }
        Ok(found)
    }

    /// Deletes the sandbox with this id, or finishes deleting it. Succeeds if there is none.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let Some(record) = self.manager.records.load(id).await? else { return Ok(()) };
        self.open(&record).delete().await
    }

    /// How many sandboxes this process has awake.
    pub fn awake_count(&self) -> usize {
        self.manager.instances().iter().filter(|instance| instance.is_awake()).count()
    }

    /// Checks what sandboxes of this kind need, and says how to fix what is missing.
    pub async fn diagnose(&self, kind: Kind) -> Vec<Diagnosis> {
        let error = match self.manager.drivers.check_known(kind).and(self.manager.driver(kind)) {
            Ok(driver) => return driver.diagnose().await,
            Err(error) => error.to_string(),
        };
        vec![Diagnosis::broken(kind.as_str(), error, "fix that, or use another kind")]
    }
}

impl fmt::Debug for Sandboxes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let data_dir = &self.manager.context.data_dir;
        f.debug_struct("Sandboxes").field("data_dir", data_dir).finish_non_exhaustive()
    }
}
