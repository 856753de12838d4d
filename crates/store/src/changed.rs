//! Which rows have been written, so that a list is read again only if it may differ.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Change;
use crate::job::{Job, Task};

/// Past this many ids, reading the lists again is cheaper than looking at each row.
const MAX_IDS: usize = 128;

/// The sessions and sandboxes that some writes touched.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChangedIds {
    pub sessions: BTreeSet<String>,
    pub sandboxes: BTreeSet<String>,
    /// Whether any row may have changed. Both sets are then empty.
    pub is_everything: bool,
}

impl ChangedIds {
    /// For writes of which nothing is known.
    pub fn everything() -> Self {
        Self { is_everything: true, ..Self::default() }
    }

    pub(crate) fn by(group: &[Job]) -> Self {
        let writes = group.iter().filter_map(|job| match &job.task {
            Task::Write(write) => Some(write),
            _ => None,
        });
        let mut changed = Self::default();
        for change in writes.flat_map(|write| &write.changes) {
            match change {
                Change::CreateSession(new) => changed.sessions.insert(new.id.clone()),
                Change::Append(new) => changed.sessions.insert(new.session.clone()),
                Change::EndTurn { session, .. }
                | Change::AddTotals { session, .. }
                | Change::InsertDelivery { session, .. }
                | Change::SetLabels { session, .. }
                | Change::SetStatus { session, .. }
                | Change::DeleteSession { session } => changed.sessions.insert(session.clone()),
                Change::CreateSandbox(row)
                | Change::SaveSandbox(row)
                | Change::TakeOverSandbox(row) => changed.sandboxes.insert(row.id.clone()),
                Change::DeleteSandbox { id } => changed.sandboxes.insert(id.clone()),
                _ => false,
            };
        }
        changed
    }

    fn is_empty(&self) -> bool {
        !self.is_everything && self.sessions.is_empty() && self.sandboxes.is_empty()
    }
}

/// Collects changed ids, in bounded memory, for one reader.
#[derive(Debug, Default)]
pub struct ChangeQueue {
    pending: Mutex<ChangedIds>,
    added: Notify,
}

impl ChangeQueue {
    /// Adds to what the next [`Self::take`] gives.
    pub fn add(&self, more: ChangedIds) {
        let mut pending = self.pending.lock();
        if more.is_empty() || pending.is_everything {
            return;
        }
        pending.sessions.extend(more.sessions);
        pending.sandboxes.extend(more.sandboxes);
        if more.is_everything || pending.sessions.len() + pending.sandboxes.len() > MAX_IDS {
            *pending = ChangedIds::everything();
        }
        self.added.notify_one();
    }

    /// Waits until something has changed. Dropping the future loses nothing.
    pub async fn take(&self) -> ChangedIds {
        loop {
            let pending = std::mem::take(&mut *self.pending.lock());
            if !pending.is_empty() {
                return pending;
            }
            self.added.notified().await;
        }
    }
}
