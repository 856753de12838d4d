use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;

use super::Cell;
use crate::config::Resolved;
use crate::{
    Error, Kind, Observer, Provisioner, Records, Result, SandboxConfig, SandboxEvent,
    SandboxRecord,
    drivers::{self, Driver, Site},
    secrets::Secrets,
};

/// What all the sandboxes of one [`Sandboxes`](crate::Sandboxes) share.
pub(crate) struct Fleet {
    pub site: Arc<Site>,
    pub records: Arc<dyn Records>,
    pub observer: Option<Arc<dyn Observer>>,
    pub provisioner: Option<Arc<dyn Provisioner>>,
    pub port_url_template: Option<String>,
    pub keep_results: Duration,
    pub default_kind: Kind,
    /// The backend's own, which no sandbox is given but any may come across.
    pub secrets: Secrets,
    /// One permit for each sandbox that may be awake.
    pub slots: Arc<Semaphore>,
    /// The stopping of operations that their callers have dropped.
    pub stopping: TaskTracker,
    pub(super) became_idle: Notify,
    pub(super) cells: Mutex<HashMap<String, Weak<Cell>>>,
    pub(super) detached: AtomicBool,
    /// When recovery last looked for strays.
    pub(super) searched_at: Mutex<Option<Instant>>,
    /// Whether recovery has logged the unknown sandboxes of every kind.
    pub(super) has_reported_unknown: AtomicBool,
    drivers: Mutex<HashMap<Kind, Arc<dyn Driver>>>,
}

impl Fleet {
    pub(crate) fn new(site: Site, records: Arc<dyn Records>) -> Self {
        Self {
            site: Arc::new(site),
            records,
            observer: None,
            provisioner: None,
            port_url_template: None,
            keep_results: Duration::from_secs(600),
            default_kind: Kind::default(),
            secrets: Secrets::default(),
            slots: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            stopping: TaskTracker::new(),
            became_idle: Notify::new(),
            cells: Mutex::default(),
            detached: AtomicBool::new(false),
            searched_at: Mutex::default(),
            has_reported_unknown: AtomicBool::new(false),
            drivers: Mutex::default(),
        }
    }

    /// Like [`SandboxConfig::checked`], with this fleet's defaults.
    pub(crate) fn checked(&self, mut config: SandboxConfig) -> Result<SandboxConfig> {
        config.kind.get_or_insert(self.default_kind);
        let config = crate::config::checked(config)?;
        if config.kind == Some(Kind::Kubernetes) {
            self.site.kubernetes.image_for(&Resolved::new(&config))?;
        }
        Ok(config)
    }

    pub(crate) fn driver(&self, kind: Kind) -> Result<Arc<dyn Driver>> {
        let mut drivers = self.drivers.lock();
        if let Some(driver) = drivers.get(&kind) {
            return Ok(driver.clone());
        }
        Ok(drivers.entry(kind).or_insert(drivers::open(kind, &self.site)?).clone())
    }

    /// The one cell that stands for this sandbox in this process.
    pub(crate) fn cell(self: &Arc<Self>, record: &SandboxRecord) -> Arc<Cell> {
        let mut cells = self.cells.lock();
        let cell = cells.get(&record.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cell = Arc::new(Cell::new(self.clone(), record));
            cells.insert(record.id.clone(), Arc::downgrade(&cell));
            cell
        });
        drop(cells);
        cell.learn_secrets(&record.config.env);
        cell
    }

    /// That of a sandbox that is awake or has a handle.
    pub(crate) fn known_cell(&self, id: &str) -> Option<Arc<Cell>> {
        self.cells.lock().get(id)?.upgrade()
    }

    /// The sandboxes that are awake or have a handle.
    pub(crate) fn cells(&self) -> Vec<Arc<Cell>> {
        self.cells.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Whether the sandbox is that of the store of which this one is a copy.
    pub(super) fn is_foreign(&self, record: &SandboxRecord) -> bool {
        self.site.ownership().is_foreign(record)
    }

    pub(crate) fn check_attached(&self) -> Result<()> {
        if self.detached.load(Ordering::SeqCst) { Err(Error::Detached) } else { Ok(()) }
    }

    /// Returns whether the observer took the event.
    pub(super) async fn tell(&self, sandbox: &str, mut event: SandboxEvent) -> bool {
        let Some(observer) = &self.observer else { return true };
        if let SandboxEvent::Warning { message, .. } = &mut event {
            let cell = self.cells.lock().get(sandbox).and_then(Weak::upgrade);
            if let Some(cell) = cell {
                *message = cell.secrets.lock().mask(message).into_owned();
            }
        }
        let outcome = observer.observe(sandbox, event).await;
        outcome
            .inspect_err(|error| tracing::warn!(sandbox, %error, "the observer refused an event"))
            .is_ok()
    }
}
