//! The cap on awake sandboxes.

use std::{pin::pin, sync::Arc};

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::{Cell, Fleet};
use crate::{Error, Result};

impl Fleet {
    /// A slot if one is free. A sandbox that is found running stays so without one.
    pub(super) fn free_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.slots.clone().try_acquire_owned().ok()
    }

    /// Waits in line for a slot, putting idle sandboxes to sleep to make room.
    pub(super) async fn slot(&self, patience: &CancellationToken) -> Result<OwnedSemaphorePermit> {
        if let Some(slot) = self.free_slot() {
            return Ok(slot);
        }
        let mut in_line = pin!(self.slots.clone().acquire_owned());
        loop {
            tokio::select! {
                biased;
                slot = &mut in_line => return slot.map_err(|_| Error::Detached),
                () = patience.cancelled() => return Err(Error::Interrupted),
                () = self.make_room() => {}
            }
        }
    }

    async fn make_room(&self) {
        // Made first, so that a sandbox that falls idle during the search is not missed.
        let became_idle = self.became_idle.notified();
        if let Some(cell) = self.choose_idle() {
            let Err(error) = cell.leave().await else { return };
            tracing::warn!(sandbox = cell.id, %error, "could not put the sandbox to sleep");
        }
        became_idle.await;
    }

    /// The sandboxes that this process has awake, and in which nothing runs or waits to be collected.
    pub(crate) fn idle_ids(&self) -> Vec<String> {
        let idle =
            self.cells().into_iter().filter(|cell| cell.status.lock().idle_since().is_some());
        idle.map(|cell| cell.id.clone()).collect()
    }

    /// Marks the sandbox that has been idle longest as leaving.
    fn choose_idle(&self) -> Option<Arc<Cell>> {
        let mut idle: Vec<_> = self
            .cells()
            .into_iter()
            .filter_map(|cell| Some(({ cell.status.lock().idle_since() }?, cell.clone())))
            .collect();
        idle.sort_by_key(|(since, _)| *since);
        idle.into_iter().map(|(_, cell)| cell).find(|cell| {
            let mut status = cell.status.lock();
            let is_idle = status.idle_since().is_some();
            status.run.as_mut().filter(|_| is_idle).map(|run| run.leaving = true).is_some()
        })
    }
}
