//! Outboard's driver for sandboxes that are files and a shell interpreter in this process's memory. `docs/memory.md` describes them.

mod archive;
mod disk;
mod machine;
mod operations;
mod search;
mod shell;

use std::{collections::BTreeMap, sync::Arc};

use outboard_driver::{
    Cap, Connection, Context, Diagnosis, Driver, Error, Inspection, Listed, Profile, Result,
    Started, Storage, Target, async_trait,
};
use parking_lot::Mutex;

use self::{disk::Disk, machine::Boot};

static SANDBOXES: Mutex<BTreeMap<String, Stored>> = Mutex::new(BTreeMap::new());

/// The driver of the `memory` kind.
pub struct Memory {
    context: Arc<Context>,
}

struct Stored {
    label: String,
    location: String,
    disk: Disk,
    boot: Option<Arc<Boot>>,
}

impl Memory {
    /// All drivers in a process share their sandboxes, as those of other kinds share a daemon.
    pub fn new(context: Arc<Context>) -> Self {
        Self { context }
    }
}

#[async_trait]
impl Driver for Memory {
    fn profile(&self) -> Profile {
        Profile {
            abilities: Vec::new(),
            storage: Storage::DataDir,
            memory_mb: Cap::Fixed(Some(512)),
            ..Profile::default()
        }
    }

    async fn start(&self, target: &Target) -> Result<Started> {
        let disk = if target.fresh {
            Disk::new(target.settings.memory_mb)
        } else {
            SANDBOXES.lock().get(&target.id).ok_or(Error::Lost)?.disk.clone()
        };
        let boot = Arc::new(Boot::new(disk.clone()));
        let (label, location) = (self.context.label.clone(), target.location.clone());
        let stored = Stored { label, location, disk, boot: Some(boot.clone()) };
        SANDBOXES.lock().insert(target.id.clone(), stored);
        let driver_data = Some(boot.id().to_owned());
        Ok(Started { driver_data, ..Started::new(Connection::Direct(boot)) })
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let boot = SANDBOXES.lock().get(&target.id).and_then(|stored| stored.boot.clone());
        Ok(boot.map(|boot| Connection::Direct(boot)))
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        let is_named =
            |boot: &mut Arc<Boot>| target.driver_data.as_ref().is_none_or(|id| id == boot.id());
        let boot = SANDBOXES.lock().get_mut(&target.id).and_then(|it| it.boot.take_if(is_named));
        boot.inspect(|boot| boot.shut_down());
        Ok(())
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let stored = SANDBOXES.lock().remove(&target.id);
        stored.and_then(|it| it.boot).inspect(|boot| boot.shut_down());
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let listed = |(id, stored): (&String, &Stored)| Listed {
            id: id.clone(),
            is_running: stored.boot.is_some(),
            has_other_label: stored.label != self.context.label,
            location: Some(stored.location.clone()),
        };
        Ok(SANDBOXES.lock().iter().map(listed).collect())
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Inspection>> {
        let is_running = SANDBOXES.lock().get(&target.id).map(|it| it.boot.is_some());
        Ok(is_running.map(|is_running| Inspection { is_running, ..Inspection::default() }))
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        vec![Diagnosis::good("in-memory shell", "built in")]
    }
}
