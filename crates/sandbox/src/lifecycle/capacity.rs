//! The cap on awake sandboxes.

use std::{pin::pin, sync::Arc};

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::{Instance, Manager};
use crate::{Error, Result};

impl Manager {
    /// A slot if one is free. A sandbox that is found running stays so without one.
    pub(super) fn free_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.slots.clone().try_acquire_owned().ok()
    }

    /// Queues for a slot, and puts idle sandboxes to sleep to free one.
    pub(super) async fn slot(&self, cancel: &CancellationToken) -> Result<OwnedSemaphorePermit> {
        if let Some(slot) = self.free_slot() {
            return Ok(slot);
        }
        let mut queued = pin!(self.slots.clone().acquire_owned());
        loop {
            tokio::select! {
                biased;
                slot = &mut queued => return slot.map_err(|_| Error::Detached),
                () = cancel.cancelled() => return Err(Error::Interrupted),
                () = self.evict_idle() => {}
            }
        }
    }

    async fn evict_idle(&self) {
        // Created first, so that a sandbox that falls idle during the search is not missed.
        let became_idle = self.became_idle.notified();
        if let Some(instance) = self.choose_idle() {
            let Err(error) = instance.sleep_if_stopping().await else { return };
            tracing::warn!(sandbox = instance.id, %error, "could not put the sandbox to sleep");
        }
        became_idle.await;
    }

    /// The sandboxes that this process has awake, and in which nothing runs or waits to be collected.
    pub(crate) fn idle_ids(&self) -> Vec<String> {
        let idle =
            self.instances().into_iter().filter(|it| it.status.lock().idle_since().is_some());
        idle.map(|it| it.id.clone()).collect()
    }

    /// Marks the sandbox that has been idle longest as stopping.
    fn choose_idle(&self) -> Option<Arc<Instance>> {
        let mut instances = self.instances();
        instances.sort_by_cached_key(|instance| instance.status.lock().idle_since());
        instances.into_iter().find(|instance| {
            let mut status = instance.status.lock();
            let is_idle = status.idle_since().is_some();
            status.run.as_mut().filter(|_| is_idle).map(|run| run.is_stopping = true).is_some()
        })
    }
}
