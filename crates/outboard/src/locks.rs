//! Locks by name, which exist only while someone holds or wants them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

type Queues = Arc<Mutex<HashMap<String, Weak<AsyncMutex<()>>>>>;

#[derive(Default)]
pub(crate) struct Locks(Queues);

pub(crate) struct Lock {
    queues: Queues,
    name: String,
    held: Option<OwnedMutexGuard<()>>,
}

impl Locks {
    pub(crate) fn is_taken(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    pub(crate) async fn take(&self, name: String) -> Lock {
        let mut lock = Lock { queues: self.0.clone(), name, held: None };
        let queue = {
            let mut queues = self.0.lock();
            let slot = queues.entry(lock.name.clone()).or_default();
            let queue = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&queue);
            queue
        };
        lock.held = Some(queue.lock_owned().await);
        lock
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.held = None;
        let mut queues = self.queues.lock();
        if queues.get(&self.name).is_some_and(|queue| queue.strong_count() == 0) {
            queues.remove(&self.name);
        }
    }
}
