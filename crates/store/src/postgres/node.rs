//! The state that all connections of one node share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::record::Record;
use crate::{ChangeQueue, Error, Result};

/// How long a call waits for a database that answers no heartbeat.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// How long it waits for one that is only slow.
const MAX_CALL_TIME: Duration = Duration::from_secs(30);

/// For how long its disk counts as full after a write that did not fit.
const FULL_FOR: Duration = Duration::from_secs(10);

pub(super) struct Node {
    pub(super) id: i64,
    pub(super) endpoint: Endpoint,
    /// Where this store's nodes notify each other.
    pub(super) channel: String,
    /// The address at which it serves HTTP, and the places that it reaches.
    pub(super) registration: Mutex<(Option<String>, Vec<String>)>,
    /// Set while a batch that was reported as failed may yet be stored.
    pub(super) in_doubt: AtomicBool,
    pub(super) own_writes: Arc<ChangeQueue>,
    last_beat: Mutex<Instant>,
    /// When the database last said that its disk is full.
    full_at: Mutex<Option<Instant>>,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint, store: &str) -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let store: String = store.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        Self {
            // Not from a sequence, which would repeat itself after a restore. Never 0, which marks a free lease.
            id: ((high ^ low) >> 1 | 1).cast_signed(),
            endpoint,
            channel: format!("outboard_{store}"),
            registration: Mutex::default(),
            in_doubt: AtomicBool::new(false),
            own_writes: Arc::default(),
            last_beat: Mutex::new(Instant::now()),
            full_at: Mutex::default(),
        }
    }

    /// This node as the SQL type `caller`.
    pub(super) fn caller(&self) -> Record<'static> {
        let (address, places) = self.registration.lock().clone();
        Record::default()
            .with("id", self.id)
            .with("address", address.map(String::into_bytes))
            .with("places", places.into_iter().map(String::into_bytes).collect::<Vec<_>>())
    }

    pub(super) fn record_beat(&self) {
        *self.last_beat.lock() = Instant::now();
    }

    /// Whether the heartbeat has gone unanswered for long.
    pub(super) fn is_disconnected(&self) -> bool {
        self.last_beat.lock().elapsed() > CALL_TIMEOUT
    }

    pub(super) fn record_disk_full(&self) {
        *self.full_at.lock() = Some(Instant::now());
    }

    /// The heartbeat is a write, but one that needs no more disk space.
    pub(super) fn check(&self) -> Result<()> {
        if self.is_disconnected() {
            Err(Error::Database("PostgreSQL does not answer, or takes no writes".into()))
        } else if self.full_at.lock().is_some_and(|at| at.elapsed() < FULL_FOR) {
            Err(Error::Database("PostgreSQL's disk is full".into()))
        } else {
            Ok(())
        }
    }

    /// The deadline of a call that began at `start`. Each successful heartbeat extends it.
    pub(super) fn deadline(&self, start: Instant) -> Instant {
        (start.max(*self.last_beat.lock()) + CALL_TIMEOUT).min(start + MAX_CALL_TIME)
    }

    /// What `work` gives, unless the deadline comes first.
    pub(super) async fn with_deadline<T>(
        &self,
        start: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        while Instant::now() < self.deadline(start) {
            if let Ok(done) = tokio::time::timeout_at(self.deadline(start), &mut work).await {
                return Some(done);
            }
        }
        None
    }
}
