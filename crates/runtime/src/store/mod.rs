//! The store, with what this process keeps beside it: summaries, counts and the followers of journals.

mod feeds;
mod follower;
mod old_forks;
mod page;
mod stats;
mod summary;

use std::sync::Arc;

use outboard_api::Error;
use outboard_store::{Change, Lease, LoadedSession, SessionRow, Status, Store, Write};
use parking_lot::Mutex;

pub use self::follower::{Follower, TurnOutcome};
pub use self::page::{PageLimits, PageMemory, half_the_cores, read_events};
pub use self::stats::Stats;
pub use self::summary::{Inheritance, Summary, title_from};
use self::{feeds::Feeds, old_forks::OldForks};
use crate::{Placement, from_store};

/// Where journals are written and read, and where what was written is published and counted.
pub struct SessionStore {
    pub rows: Arc<dyn Store>,
    pub placement: Arc<dyn Placement>,
    pub feeds: Feeds,
    pub stats: Mutex<Stats>,
    old_forks: OldForks,
}

impl SessionStore {
    pub fn new(rows: Arc<dyn Store>, placement: Arc<dyn Placement>) -> Arc<Self> {
        let (feeds, old_forks) = (Feeds::new(placement.clone()), OldForks::default());
        Arc::new(Self { rows, placement, feeds, stats: Mutex::default(), old_forks })
    }

    pub async fn load(&self, id: &str) -> Result<LoadedSession, Error> {
        let loaded = self.rows.load(id).await.map_err(from_store)?;
        loaded.ok_or_else(|| Error::not_found("session", id))
    }

    /// A session that is being deleted counts as missing.
    pub async fn session(&self, id: &str) -> Result<SessionRow, Error> {
        let row = self.rows.session(id).await.map_err(from_store)?;
        row.filter(|row| row.status != Status::Deleting)
            .ok_or_else(|| Error::not_found("session", id))
    }

    pub async fn settings(&self, root: &str) -> Result<String, Error> {
        let stored = self.rows.settings(root).await.map_err(from_store)?;
        stored.ok_or_else(|| Error::not_found("session", root))
    }

    /// Like [`Summary::parse`], but right about the usage of forks of any age.
    pub async fn summary(&self, row: &SessionRow) -> Result<Summary, Error> {
        let mut summary = Summary::parse(&row.summary);
        if summary.version == 0
            && row.parent.is_none()
            && let Some(fork) = Box::pin(self.old_forks.find(&*self.rows, row)).await?
        {
            summary.set_totals(&fork.own);
            summary.inherited = Some(fork.inherited);
        }
        Ok(summary)
    }

    /// With a lease, the write fails if that has been lost.
    pub async fn write(&self, lease: Option<Lease>, changes: Vec<Change>) -> Result<(), Error> {
        self.rows.write(Write { lease, changes }).await.map_err(from_store)
    }
}
