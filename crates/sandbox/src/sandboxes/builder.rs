use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::Semaphore;

use crate::{
    Kind, KubernetesSettings, Observer, Provisioner, Records, Sandboxes,
    drivers::{Site, digest},
    lifecycle::Fleet,
    location::Database,
    records::FileRecords,
    secrets::Secrets,
};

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
    pub(crate) secrets: Secrets,
    pub(crate) database: Option<Database>,
}

impl SandboxesBuilder {
    pub(super) fn new(data_dir: &Path) -> Self {
        Self {
            data_dir: absolute(data_dir),
            records: None,
            database: None,
            label: None,
            observer: None,
            provisioner: None,
            max_awake: None,
            keep_results: None,
            port_url_template: None,
            hidden: Vec::new(),
            secrets: Secrets::default(),
            variables: BTreeMap::new(),
            kubernetes: KubernetesSettings::default(),
            default_kind: Kind::default(),
        }
    }

    pub(crate) fn records(self, records: Arc<dyn Records>) -> Self {
        Self { records: Some(records), ..self }
    }

    /// Marks these sandboxes among others on the same daemon or account. Default: a digest of the data folder's path.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Reports changes of state and background processes.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub(crate) fn provisioner(self, provisioner: Arc<dyn Provisioner>) -> Self {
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

    /// Keeps a file or folder of the host out of every sandbox. The data folder always is.
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        self.hidden.push(absolute(&path));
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
        let label =
            self.label.unwrap_or_else(|| digest(self.data_dir.as_os_str().as_encoded_bytes()));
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
            database: self.database,
            ownership: Default::default(),
        };
        let mut fleet = Fleet::new(site, records);
        (fleet.observer, fleet.provisioner) = (self.observer, self.provisioner);
        (fleet.default_kind, fleet.secrets) = (self.default_kind, self.secrets);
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
