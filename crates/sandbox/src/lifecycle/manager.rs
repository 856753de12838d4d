use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use outboard_driver::{Context, Driver, Storage, Target};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;

use super::Instance;
use crate::drivers::{Drivers, Factory};
use crate::location::{COPY_NAME, Database, Ownership};
use crate::{Error, Kind, Observer, Provisioner, Records, Result, SandboxConfig, SandboxRecord};
use crate::{records::FileRecords, secrets::Secrets};

/// What a [`SandboxesBuilder`](crate::SandboxesBuilder) collects.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub records: Option<Arc<dyn Records>>,
    pub database: Option<Database>,
    pub observer: Option<Arc<dyn Observer>>,
    pub provisioner: Option<Arc<dyn Provisioner>>,
    pub port_url_template: Option<String>,
    pub keep_results: Option<Duration>,
    /// 0 is no cap.
    pub max_awake: usize,
    pub default_kind: Kind,
    /// The backend's own, which no sandbox is given but any may come across.
    pub secrets: Secrets,
}

/// What all the sandboxes of one [`Sandboxes`](crate::Sandboxes) share.
pub(crate) struct Manager {
    pub options: Options,
    pub context: Arc<Context>,
    pub drivers: Drivers,
    pub records: Arc<dyn Records>,
    /// One permit for each sandbox that may be awake.
    pub slots: Arc<Semaphore>,
    /// The tasks that stop operations whose callers have dropped them.
    pub stopping: TaskTracker,
    pub(super) became_idle: Notify,
    pub(super) instances: Mutex<HashMap<String, Weak<Instance>>>,
    pub(super) detached: AtomicBool,
    /// When recovery last looked for orphans.
    pub(super) searched_at: Mutex<Option<Instant>>,
    /// Whether recovery has logged the unknown sandboxes of every kind.
    pub(super) has_reported_unknown: AtomicBool,
    ownership: OnceLock<Ownership>,
}

impl Manager {
    pub(crate) fn new(context: Context, factories: Vec<(Kind, Factory)>, options: Options) -> Self {
        let context = Arc::new(context);
        let in_files = || Arc::new(FileRecords::new(context.data_dir.join("records"))) as _;
        let slots = if options.max_awake == 0 { usize::MAX } else { options.max_awake };
        Self {
            drivers: Drivers::new(&context, factories),
            records: options.records.clone().unwrap_or_else(in_files),
            slots: Arc::new(Semaphore::new(slots.min(Semaphore::MAX_PERMITS))),
            context,
            options,
            stopping: TaskTracker::new(),
            became_idle: Notify::new(),
            instances: Mutex::default(),
            detached: AtomicBool::new(false),
            searched_at: Mutex::default(),
            has_reported_unknown: AtomicBool::new(false),
            ownership: OnceLock::new(),
        }
    }

    pub(crate) fn driver(&self, kind: Kind) -> Result<&dyn Driver> {
        Ok(&*self.drivers.get(kind)?.driver)
    }

    /// The first call creates the data folder.
    pub(crate) fn ownership(&self) -> &Ownership {
        self.ownership.get_or_init(|| {
            Ownership::new(
                &self.context.data_dir,
                self.options.database.as_ref(),
                self.context.variable(COPY_NAME).as_deref(),
                self.drivers.kinds_in(Storage::DataDir),
            )
        })
    }

    /// The target for a sandbox that has no record.
    pub(super) fn unrecorded(&self, kind: Kind, id: &str) -> Target {
        Target::new(id, self.settings(&SandboxConfig::new().kind(kind)))
    }

    /// The one instance that stands for this sandbox in this process.
    pub(crate) fn instance(self: &Arc<Self>, record: &SandboxRecord) -> Arc<Instance> {
        let mut instances = self.instances.lock();
        let instance = instances.get(&record.id).and_then(Weak::upgrade);
        let instance = instance.unwrap_or_else(|| Arc::new(Instance::new(self.clone(), record)));
        instances.insert(record.id.clone(), Arc::downgrade(&instance));
        drop(instances);
        instance.add_secrets(&record.config.env);
        instance
    }

    /// `None` unless the sandbox is awake or has a handle.
    pub(crate) fn existing_instance(&self, id: &str) -> Option<Arc<Instance>> {
        self.instances.lock().get(id)?.upgrade()
    }

    /// The sandboxes that are awake or have a handle.
    pub(crate) fn instances(&self) -> Vec<Arc<Instance>> {
        self.instances.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Whether the sandbox belongs to the store of which this one is a copy.
    pub(super) fn is_foreign(&self, record: &SandboxRecord) -> bool {
        self.ownership().is_foreign(record)
    }

    pub(crate) fn check_not_detached(&self) -> Result<()> {
        if self.detached.load(Ordering::SeqCst) { Err(Error::Detached) } else { Ok(()) }
    }
}
