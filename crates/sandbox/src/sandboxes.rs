use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::{
    Diagnosis, Error, Kind, KubernetesSettings, Observer, Pool, Records, Result, Sandbox,
    SandboxConfig, SandboxInfo, SandboxRecord, drivers::Site, lifecycle::Fleet, record::Lifetime,
    records::FileRecords,
};

/// The sandboxes of one data folder or store. Opening it is instant, and cloning it is cheap.
///
/// A long-running program calls [`recover`](Self::recover) when it starts, [`expire`](Self::expire) now and then,
/// and [`detach`](Self::detach) or [`sleep_all`](Self::sleep_all) when it ends.
#[derive(Clone)]
pub struct Sandboxes {
    pub(crate) fleet: Arc<Fleet>,
}

/// Fills a new sandbox before its `setup` command and its first use.
#[async_trait]
pub trait Provisioner: Send + Sync + 'static {
    /// Runs until it has succeeded once, each time on a fresh disk. `seed` is that of the sandbox's record.
    ///
    /// Use the handle given here: any other waits for this to return.
    async fn provision(
        &self,
        sandbox: &Sandbox,
        seed: &serde_json::Value,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

impl Sandboxes {
    /// Keeps records and local sandboxes' files in this folder, which is made when it is first needed.
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        Self::builder(data_dir).build()
    }

    /// Like [`new`](Self::new), with more settings.
    pub fn builder(data_dir: impl AsRef<Path>) -> SandboxesBuilder {
        SandboxesBuilder {
            data_dir: absolute(data_dir.as_ref()),
            records: None,
            label: None,
            observer: None,
            provisioner: None,
            max_awake: None,
            keep_results: None,
            port_url_template: None,
            hidden: Vec::new(),
            variables: BTreeMap::new(),
            kubernetes: KubernetesSettings::default(),
            default_kind: Kind::default(),
        }
    }

    /// Like [`SandboxConfig::checked`], and refuses now the host folders or missing image that a start would refuse,
    /// and a local `browser` whose programs are missing.
    pub fn checked(&self, config: SandboxConfig) -> Result<SandboxConfig> {
        let config = self.fleet.checked(config)?;
        if config.dir.is_some() || !config.mounts.is_empty() {
            crate::drivers::host_folders::check(&self.fleet.site, &config.resolve())?;
        }
        self.check_browser(&config)?;
        Ok(config)
    }

    /// The kind of sandboxes that name none.
    pub fn default_kind(&self) -> Kind {
        self.fleet.default_kind
    }

    /// An image is known only once it runs, but a local sandbox has what the host has.
    fn check_browser(&self, config: &SandboxConfig) -> Result<()> {
        #[cfg(target_os = "linux")]
        if config.browser == Some(true) && config.kind == Some(Kind::Local) {
            return crate::drivers::check_local_browser(&self.fleet.site, &config.resolve());
        }
        Ok(())
    }

    /// Records a sandbox that is kept until it is deleted. Nothing starts until it is used.
    pub async fn create(&self, config: SandboxConfig) -> Result<Sandbox> {
        let record = SandboxRecord::new(self.fleet.checked(config)?);
        self.check_browser(record.config())?;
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

    /// The sandbox of a record that the caller has stored itself. This reads nothing.
    pub fn open(&self, record: &SandboxRecord) -> Sandbox {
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

    /// Takes over from processes that have ended, and leaves the sandboxes of live ones alone.
    ///
    /// It adopts awake sandboxes and restores their port URLs, reports exits that were missed, finishes deletions,
    /// and removes temporary sandboxes and strays. Trouble with one sandbox is logged, and the next call tries again.
    /// It may be called often: it looks for strays at most every five minutes.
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

    /// Names the daemon that holds this kind's sandboxes, if it has one. Processes that get the same name
    /// reach the same sandboxes.
    pub async fn daemon_id(&self, kind: Kind) -> Result<Option<String>> {
        self.fleet.driver(kind)?.daemon_id().await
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

/// Settings for [`Sandboxes`].
#[must_use]
pub struct SandboxesBuilder {
    data_dir: PathBuf,
    records: Option<Arc<dyn Records>>,
    label: Option<String>,
    observer: Option<Arc<dyn Observer>>,
    provisioner: Option<Arc<dyn Provisioner>>,
    max_awake: Option<usize>,
    keep_results: Option<Duration>,
    port_url_template: Option<String>,
    hidden: Vec<PathBuf>,
    variables: BTreeMap<String, String>,
    kubernetes: KubernetesSettings,
    default_kind: Kind,
}

impl SandboxesBuilder {
    /// Keeps records here instead of in files.
    pub fn records(self, records: Arc<dyn Records>) -> Self {
        Self { records: Some(records), ..self }
    }

    /// Marks these sandboxes among others on the same daemon or account. Default: a digest of the data folder's path.
    ///
    /// Recovery removes whatever bears the label and has no record, so no two stores may share one.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Reports changes of state and background processes.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Fills each new sandbox.
    pub fn provisioner(self, provisioner: Arc<dyn Provisioner>) -> Self {
        Self { provisioner: Some(provisioner), ..self }
    }

    /// Caps the number of awake sandboxes: idle ones sleep to make room, and further ones wait. 0 is no cap.
    pub fn max_awake(self, max_awake: usize) -> Self {
        Self { max_awake: Some(max_awake).filter(|&cap| cap > 0), ..self }
    }

    /// How long an [unreleased](Sandbox::release) result keeps an otherwise idle sandbox awake. Default: 10 minutes.
    pub fn keep_results_for(self, time: Duration) -> Self {
        Self { keep_results: Some(time.min(Duration::from_secs(u32::MAX.into()))), ..self }
    }

    /// The form of port URLs, with `{host}`, `{port}`, `{sandbox}` and `{sandbox_port}`.
    /// Default: `http://{host}:{port}`.
    pub fn port_url_template(self, template: impl Into<String>) -> Self {
        Self { port_url_template: Some(template.into()), ..self }
    }

    /// Host paths that no sandbox may see, besides the data folder.
    pub fn hide(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.hidden.extend(paths.into_iter().map(|path| absolute(path.as_ref())));
        self
    }

    /// Uses this value instead of the process's own for a variable such as `DOCKER_HOST` or `E2B_API_KEY`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// The kind of sandboxes that name none.
    pub fn default_kind(self, default_kind: Kind) -> Self {
        Self { default_kind, ..self }
    }

    /// Where and how Kubernetes sandboxes run. Wrong settings are reported when one starts.
    pub fn kubernetes(self, kubernetes: KubernetesSettings) -> Self {
        Self { kubernetes, ..self }
    }

    /// Touches neither the disk nor the network.
    pub fn build(mut self) -> Sandboxes {
        let label = self.label.unwrap_or_else(|| {
            let digest = Sha256::digest(self.data_dir.as_os_str().as_encoded_bytes());
            digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
        });
        let records = self
            .records
            .unwrap_or_else(|| Arc::new(FileRecords::new(self.data_dir.join("records"))));
        self.hidden.push(self.data_dir.clone());
        let site = Site {
            data_dir: self.data_dir,
            label,
            hidden: self.hidden,
            variables: self.variables,
            kubernetes: self.kubernetes,
        };
        let mut fleet = Fleet::new(site, records);
        (fleet.observer, fleet.provisioner) = (self.observer, self.provisioner);
        fleet.default_kind = self.default_kind;
        fleet.port_url_template = self.port_url_template;
        fleet.keep_results = self.keep_results.unwrap_or(fleet.keep_results);
        if let Some(cap) = self.max_awake {
            fleet.slots = Arc::new(Semaphore::new(cap.min(Semaphore::MAX_PERMITS)));
        }
        Sandboxes { fleet: Arc::new(fleet) }
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
