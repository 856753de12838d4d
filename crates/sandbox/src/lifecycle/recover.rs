//! Work on all sandboxes at once: at start-up, on a timer and at shutdown.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use jiff::{SignedDuration, Timestamp};

use super::{Cell, Fleet};
use crate::{
    Error, Kind, Result, SandboxRecord, State,
    drivers::{self, Target},
    record::Lifetime,
};

const AT_ONCE: usize = 16;
/// How long a process has to claim a temporary sandbox that it has just recorded.
const TIME_TO_CLAIM: SignedDuration = SignedDuration::from_secs(60);
/// Strays are rare, and looking for them asks a daemon or a service.
const SEARCH_EVERY: Duration = Duration::from_secs(300);
/// How long detaching waits for a sandbox that is starting or stopping.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2);

impl Fleet {
    pub(crate) async fn recover(self: &Arc<Self>) -> Result<()> {
        for_each(self.active().await?, async |record| {
            if self.is_abandoned(&record) {
                self.cell(&record).delete_abandoned().await
            } else {
                self.cell(&record).adopt().await
            }
        })
        .await;
        {
            let mut searched_at = self.searched_at.lock();
            if searched_at.is_some_and(|at| at.elapsed() < SEARCH_EVERY) {
                return Ok(());
            }
            *searched_at = Some(Instant::now());
        }
        for kind in self.kinds_in_use().await {
            if let Err(error) = self.stop_strays(kind).await {
                tracing::warn!(%kind, %error, "could not look for stray sandboxes");
            }
        }
        // Once is enough, since a restore needs a restart, and this costs as much as there are sandboxes.
        if !self.has_reported_unknown.load(Ordering::SeqCst) && self.report_unknown().await? {
            self.has_reported_unknown.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// The records that recovery has work to do for.
    async fn active(&self) -> Result<Vec<SandboxRecord>> {
        Ok(self.without_foreign(self.records.active().await?))
    }

    /// A deletion that has begun is finished, since it removes no more than the record of a foreign sandbox.
    fn without_foreign(&self, mut records: Vec<SandboxRecord>) -> Vec<SandboxRecord> {
        records.retain(|record| {
            record.lifetime == Lifetime::Deleting || record.is_unmade() || !self.is_foreign(record)
        });
        records
    }

    /// Removes what dead processes have left, and adopts nothing.
    pub(crate) async fn sweep(self: &Arc<Self>) -> Result<()> {
        for_each(self.active().await?, async |record| {
            if self.is_abandoned(&record) {
                self.cell(&record).delete_abandoned().await
            } else {
                let cell = self.cell(&record);
                // Its guest may outlive a killed owner for some time, and its work must not wait for that.
                cell.log_and_warn_of_git(cell.sweep_git().await).await;
                cell.wind_down_if_ended(&record).await
            }
        })
        .await;
        self.expire().await.map(drop)
    }

    pub(crate) async fn expire(self: &Arc<Self>) -> Result<usize> {
        let now = Timestamp::now();
        let is_due = move |record: &SandboxRecord| record.expires_at().is_some_and(|at| at <= now);
        Ok(for_each(self.without_foreign(self.records.due(now).await?), async |record| {
            let cell = self.cell(&record);
            if record.lifetime == Lifetime::Kept && record.state == State::Asleep {
                cell.note_later_use().await?;
            }
            cell.delete_if(is_due).await
        })
        .await)
    }

    pub(crate) async fn sleep_all(&self) -> Result<()> {
        let mut cells = self.cells();
        cells.retain(|cell| cell.is_attended());
        let outcomes = join_all(cells.iter().map(Cell::sleep)).await;
        outcomes.into_iter().filter(|outcome| !matches!(outcome, Err(Error::NotFound(_)))).collect()
    }

    pub(crate) async fn detach(&self) {
        self.stopping.close();
        let _ = tokio::time::timeout(DETACH_TIMEOUT, self.stopping.wait()).await;
        self.detached.store(true, Ordering::SeqCst);
        self.slots.close();
        join_all(self.cells().into_iter().map(|cell| async move {
            cell.end_run().await;
            // Taking a turn is what ends the claim.
            let _ =
                tokio::time::timeout(DETACH_TIMEOUT, cell.exclusively(|_| async { Ok(()) })).await;
        }))
        .await;
    }

    /// Recovery asks no other daemon or service for strays.
    pub(super) async fn kinds_in_use(&self) -> Vec<Kind> {
        let mut kinds = Vec::new();
        for &kind in Kind::ALL.iter().filter(|kind| drivers::is_built_in(**kind)) {
            if [Kind::Local, self.default_kind].contains(&kind)
                || tokio::fs::try_exists(self.marker(kind)).await.unwrap_or(false)
            {
                kinds.push(kind);
            }
        }
        kinds
    }

    /// Remembers that this kind has been used here.
    pub(super) async fn note_kind(&self, kind: Kind) {
        let marker = self.marker(kind);
        let noting = tokio::task::spawn_blocking(move || match marker.parent() {
            Some(folder) if !marker.exists() => {
                std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&marker, ""))
            }
            _ => Ok(()),
        });
        if let Ok(Err(error)) = noting.await {
            tracing::debug!(%kind, %error, "could not note the kind in the data folder");
        }
    }

    fn marker(&self, kind: Kind) -> PathBuf {
        self.site.data_dir.join("kinds").join(kind.as_str())
    }

    /// Whether it is to be deleted, should its claim turn out to be free.
    fn is_abandoned(self: &Arc<Self>, record: &SandboxRecord) -> bool {
        let is_new = record.state == State::None
            && Timestamp::now().duration_since(record.changed_at) < TIME_TO_CLAIM;
        match record.lifetime {
            Lifetime::Kept => false,
            Lifetime::Temporary => !is_new && !self.cell(record).is_temporary(),
            Lifetime::Deleting => true,
        }
    }

    /// Stops the sandboxes that run although their records say otherwise.
    async fn stop_strays(self: &Arc<Self>, kind: Kind) -> Result<()> {
        let running = self.driver(kind)?.running().await?;
        for_each(running, async |name| match self.records.load(&name).await? {
            Some(record)
                if !record.state.is_running()
                    && record.name() == name
                    && !self.is_foreign(&record) =>
            {
                self.cell(&record).stop_stray().await
            }
            _ => Ok(false),
        })
        .await;
        Ok(())
    }
}

impl Cell {
    /// Disarms what sandboxes of killed processes have made in this one's `dir`, which it would take for the user's.
    pub(super) async fn sweep_neighbours(&self) -> Result<()> {
        let settings = self.settings();
        let Some(dir) = &settings.dir else { return Ok(()) };
        for record in self.fleet.active().await? {
            let overlaps = |other: &PathBuf| other.starts_with(dir) || dir.starts_with(other);
            if record.id == self.id || !record.config.dir.as_ref().is_some_and(overlaps) {
                continue;
            }
            let other = self.fleet.cell(&record);
            if !other.is_attended() {
                self.warn_of_git(other.sweep_git_and_take_warnings().await).await;
                if let Err(error) = other.wind_down_if_ended(&record).await {
                    tracing::debug!(sandbox = record.id, %error, "could not attend to a sandbox");
                }
            }
        }
        Ok(())
    }

    async fn adopt(self: &Arc<Self>) -> Result<bool> {
        if self.is_attended() || self.load().await?.lifetime != Lifetime::Kept {
            return Ok(false);
        }
        self.transition(|cell| async move {
            let is_running = cell.attach().await?.is_some();
            if !is_running && cell.record().await?.is_active() {
                cell.end_processes(None).await?;
            }
            Ok(is_running)
        })
        .await
    }

    /// A guest whose owner is gone ends by itself, and leaves a record that says it is awake.
    async fn wind_down_if_ended(self: &Arc<Self>, record: &SandboxRecord) -> Result<bool> {
        // Asked before claiming, since even a short claim could turn another process away.
        if !record.state.is_running()
            || self.is_attended()
            || self.driver()?.is_running(&self.target(record)).await?
        {
            return Ok(false);
        }
        self.transition(|cell| async move {
            let record = cell.record().await?;
            if !record.state.is_running()
                || cell.is_attended()
                || cell.driver()?.is_running(&cell.target(&record)).await?
            {
                return Ok(false);
            }
            cell.wind_down().await.map(|()| true)
        })
        .await
    }

    async fn delete_abandoned(self: &Arc<Self>) -> Result<bool> {
        self.delete_if(|record| record.lifetime != Lifetime::Kept).await
    }

    async fn stop_stray(self: &Arc<Self>) -> Result<bool> {
        self.transition(|cell| async move {
            let record = cell.record().await?;
            if record.state.is_running() {
                return Ok(false);
            }
            let target = Target { instance: None, ..cell.target(&record) };
            cell.as_owner(cell.driver()?.sleep(&target)).await.map(|()| true)
        })
        .await
    }
}

/// Counts the items for which `work` did something. One sandbox's trouble is logged, and stops no other.
async fn for_each<T, F: Future<Output = Result<bool>>>(
    items: Vec<T>,
    work: impl FnMut(T) -> F,
) -> usize {
    let tasks: Vec<F> = items.into_iter().map(work).collect();
    let outcomes: Vec<_> = stream::iter(tasks).buffer_unordered(AT_ONCE).collect().await;
    let did_something = |outcome: &Result<bool>| match outcome {
        Ok(done) => *done,
        Err(Error::Owned(_) | Error::NotFound(_)) => false,
        Err(error) => {
            tracing::warn!(%error, "could not attend to a sandbox");
            false
        }
    };
    outcomes.iter().filter(|outcome| did_something(outcome)).count()
}
