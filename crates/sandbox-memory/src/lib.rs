//! Files and a shell interpreter in this process's memory. `docs/memory.md` describes them.

mod archive;
mod boot;
mod credentials;
mod disk;
mod ledger;
mod search;
mod shell;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Connection, Diagnosis, Driver, Found, Listed, Site, Started, Target};
use crate::{Error, Progress, Result, machine::Machine};
use boot::Boot;
use disk::Disk;

/// A sandbox outlives the driver that made it, as those of other kinds do. It ends with the process.
static SANDBOXES: Mutex<BTreeMap<String, Slot>> = Mutex::new(BTreeMap::new());

pub(super) struct Memory {
    site: Arc<Site>,
}

struct Slot {
    site: String,
    location: String,
    disk: Disk,
    boot: Option<Arc<Boot>>,
}

impl Memory {
    pub(super) fn new(site: &Arc<Site>) -> Self {
        Self { site: site.clone() }
    }
}

#[async_trait]
impl Driver for Memory {
    async fn start(
        &self,
        target: &Target,
        _progress: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Started> {
        let disk = if target.fresh {
            Disk::new(target.settings.memory_mb)
        } else {
            SANDBOXES.lock().get(&target.id).ok_or(Error::Lost)?.disk.clone()
        };
        let boot = Arc::new(Boot::new(disk.clone()));
        let (site, location) = (self.site.label.clone(), self.site.location().to_owned());
        let slot = Slot { site, location, disk, boot: Some(boot.clone()) };
        SANDBOXES.lock().insert(target.id.clone(), slot);
        Ok(Started {
            root: None,
            instance: Some(boot.welcome().boot.clone()),
            connection: Connection::Direct(boot),
        })
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let boot = SANDBOXES.lock().get(&target.id).and_then(|slot| slot.boot.clone());
        Ok(boot.map(|boot| Connection::Direct(boot)))
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        let is_named = |boot: &mut Arc<Boot>| {
            target.instance.as_ref().is_none_or(|name| *name == boot.welcome().boot)
        };
        let boot =
            SANDBOXES.lock().get_mut(&target.id).and_then(|slot| slot.boot.take_if(is_named));
        let Some(boot) = boot else { return Ok(()) };
        boot.shutdown().await
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let slot = SANDBOXES.lock().remove(&target.id);
        let Some(boot) = slot.and_then(|slot| slot.boot) else { return Ok(()) };
        boot.shutdown().await
    }

    async fn running(&self) -> Result<Vec<String>> {
        let sandboxes = SANDBOXES.lock();
        let running = sandboxes
            .iter()
            .filter(|(_, slot)| slot.site == self.site.label && slot.boot.is_some());
        Ok(running.map(|(id, _)| id.clone()).collect())
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let listed = |(name, slot): (&String, &Slot)| Listed {
            name: name.clone(),
            location: Some(slot.location.clone()),
            has_site_label: slot.site == self.site.label,
            is_running: slot.boot.is_some(),
        };
        Ok(SANDBOXES.lock().iter().map(listed).collect())
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Found>> {
        let is_running = SANDBOXES.lock().get(&target.id).map(|slot| slot.boot.is_some());
        Ok(is_running.map(|is_running| Found { is_running, has_run: true, ..Found::default() }))
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        vec![Diagnosis::good("in-memory shell", "built in")]
    }
}
