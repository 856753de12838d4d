//! Work on all sandboxes at once: at start-up, on a timer and at shutdown.

use std::time::{Duration, Instant};
use std::{fs, path::PathBuf, sync::Arc, sync::atomic::Ordering};

use futures_util::{StreamExt, future::join_all, stream};
use jiff::{SignedDuration, Timestamp};
use outboard_driver::Storage;

use super::{Instance, Manager};
use crate::record::Lifetime;
use crate::{Ability, Error, Kind, Result, SandboxRecord, Sandboxes, State, drivers::Registered};

const MAX_CONCURRENT: usize = 16;
/// How long a process has to claim a temporary sandbox that it has just recorded.
const TIME_TO_CLAIM: SignedDuration = SignedDuration::from_secs(60);
/// Orphans are rare, and looking for them asks a daemon or a service.
const SEARCH_EVERY: Duration = Duration::from_secs(300);
/// How long detaching waits for a sandbox that is starting or stopping.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2);

impl Sandboxes {
    /// Takes over from processes that have ended, and leaves the sandboxes of live ones alone.
    ///
    /// It adopts awake sandboxes and restores their port URLs, reports exits that were missed, finishes deletions,
    /// and removes temporary sandboxes. The first call logs the [unknown](Self::unknown) sandboxes, and keeps their files.
    /// A failure with one sandbox is logged, and the next call tries again. It may be called often.
    pub async fn recover(&self) -> Result<()> {
        let manager = &self.manager;
        for_each(manager.active().await?, async |record| {
            let instance = manager.instance(&record);
            match instance.is_abandoned(&record) {
                true => instance.delete_abandoned().await,
                false => instance.adopt().await,
            }
        })
        .await;
        {
            let mut searched_at = manager.searched_at.lock();
            if searched_at.is_some_and(|at| at.elapsed() < SEARCH_EVERY) {
                return Ok(());
            }
            *searched_at = Some(Instant::now());
        }
        for kind in manager.kinds_in_use().await {
            if let Err(error) = manager.stop_orphans(kind).await {
                tracing::warn!(%kind, %error, "could not look for orphaned sandboxes");
            }
        }
        // Once is enough, since a restore needs a restart, and this costs as much as there are sandboxes.
        if !manager.has_reported_unknown.load(Ordering::SeqCst) && manager.report_unknown().await? {
            manager.has_reported_unknown.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Removes expired sandboxes and the temporary ones of dead processes, and records as asleep those that have
    /// ended by themselves. It adopts none, so it suits short programs.
    pub async fn sweep(&self) -> Result<()> {
        for_each(self.manager.active().await?, async |record| {
            let instance = self.manager.instance(&record);
            if instance.is_abandoned(&record) {
                return instance.delete_abandoned().await;
            }
            // Its guest may outlive a killed owner for some time, and its work must not wait for that.
            instance.log_and_warn_of_git(instance.sweep_git().await).await;
            instance.shut_down_if_ended(&record).await
        })
        .await;
        self.expire().await.map(drop)
    }

    /// Deletes the sandboxes whose `delete_after_seconds` have passed, and returns their number.
    pub async fn expire(&self) -> Result<usize> {
        let (manager, now) = (&self.manager, Timestamp::now());
        Ok(for_each(manager.without_foreign(manager.records.due(now).await?), async |record| {
            let instance = manager.instance(&record);
            if record.lifetime == Lifetime::Kept && record.state == State::Asleep {
                instance.update_last_use().await?;
            }
            instance.delete_if(move |record| record.expires_at().is_some_and(|at| at <= now)).await
        })
        .await)
    }

    /// Puts to sleep all the sandboxes that this process has awake.
    pub async fn sleep_all(&self) -> Result<()> {
        let mut instances = self.manager.instances();
        instances.retain(|instance| instance.is_awake_or_waking());
        let outcomes = join_all(instances.iter().map(Instance::sleep)).await;
        outcomes.into_iter().filter(|outcome| !matches!(outcome, Err(Error::NotFound(_)))).collect()
    }

    /// Disconnects from all sandboxes permanently, and leaves their commands running for the next process to rejoin.
    pub async fn detach(&self) {
        let manager = &self.manager;
        manager.stopping.close();
        let _ = tokio::time::timeout(DETACH_TIMEOUT, manager.stopping.wait()).await;
        manager.detached.store(true, Ordering::SeqCst);
        manager.slots.close();
        join_all(manager.instances().into_iter().map(|instance| async move {
            instance.end_run().await;
            // An empty transition releases the claim.
            let releasing = instance.exclusively(|_| async { Ok(()) });
            let _ = tokio::time::timeout(DETACH_TIMEOUT, releasing).await;
        }))
        .await;
    }
}

impl Manager {
    /// The records that recovery has work to do for.
    async fn active(&self) -> Result<Vec<SandboxRecord>> {
        Ok(self.without_foreign(self.records.active().await?))
    }

    /// A deletion that has begun is finished, since it removes no more than the record of a foreign sandbox.
    fn without_foreign(&self, mut records: Vec<SandboxRecord>) -> Vec<SandboxRecord> {
        let is_safe = |it: &SandboxRecord| it.lifetime == Lifetime::Deleting || it.has_no_files();
        records.retain(|record| is_safe(record) || !self.is_foreign(record));
        records
    }

    /// The kinds that recovery searches: those in the data folder, the default one, and those that have been used.
    pub(super) async fn kinds_in_use(&self) -> Vec<Kind> {
        let mut kinds = Vec::new();
        for &Registered { kind, ref profile, .. } in self.drivers.iter() {
            if profile.storage == Storage::DataDir && profile.supports(Ability::Durability)
                || kind == self.options.default_kind
                || tokio::fs::try_exists(self.marker(kind)).await.unwrap_or(false)
            {
                kinds.push(kind);
            }
        }
        kinds
    }

    /// Remembers that this kind has been used here.
    pub(super) async fn mark_kind_used(&self, kind: Kind) {
        let marker = self.marker(kind);
        let writing = tokio::task::spawn_blocking(move || match marker.parent() {
            Some(folder) if !marker.exists() => {
                fs::create_dir_all(folder).and(fs::write(&marker, ""))
            }
            _ => Ok(()),
        });
        if let Ok(Err(error)) = writing.await {
            tracing::debug!(%kind, %error, "could not record the kind in the data folder");
        }
    }

    fn marker(&self, kind: Kind) -> PathBuf {
        self.context.data_dir.join("kinds").join(kind.as_str())
    }

    /// Stops the sandboxes that run although their records say otherwise.
    async fn stop_orphans(self: &Arc<Self>, kind: Kind) -> Result<()> {
        let running = self.driver(kind)?.running().await?;
        for_each(running, async |name| {
            let Some(record) = self.records.load(&name).await? else { return Ok(false) };
            let is_ours = record.name() == name && !self.is_foreign(&record);
            Ok(is_ours
                && !record.state.is_running()
                && self.instance(&record).stop_orphan().await?)
        })
        .await;
        Ok(())
    }
}

impl Instance {
    /// Disarms what sandboxes of killed processes have made in this one's `dir`, which it would take for the user's.
    pub(super) async fn sweep_overlapping(&self) -> Result<()> {
        let settings = self.settings();
        let Some(dir) = &settings.dir else { return Ok(()) };
        for record in self.manager.active().await? {
            let overlaps = |other: &PathBuf| other.starts_with(dir) || dir.starts_with(other);
            if record.id == self.id || !record.config.dir.as_ref().is_some_and(overlaps) {
                continue;
            }
            let other = self.manager.instance(&record);
            if !other.is_awake_or_waking() {
                self.warn_of_git(other.sweep_git_and_take_warnings().await).await;
                if let Err(error) = other.shut_down_if_ended(&record).await {
                    tracing::debug!(sandbox = record.id, %error, "could not recover a sandbox");
                }
            }
        }
        Ok(())
    }

    async fn adopt(self: &Arc<Self>) -> Result<bool> {
        if self.is_awake_or_waking() || self.load().await?.lifetime != Lifetime::Kept {
            return Ok(false);
        }
        self.transition(|this| async move {
            let is_running = this.reconnect().await?.is_some();
            if !is_running && this.record().await?.is_active() {
                this.end_processes(None).await?;
            }
            Ok(is_running)
        })
        .await
    }

    /// A guest whose owner is gone ends by itself, and leaves a record that says it is awake.
    async fn shut_down_if_ended(self: &Arc<Self>, record: &SandboxRecord) -> Result<bool> {
        // Asked before claiming, since even a short claim could make another process's claim fail.
        if !self.has_ended(record).await? {
            return Ok(false);
        }
        self.transition(|this| async move {
            let has_ended = this.has_ended(&this.record().await?).await?;
            if has_ended { this.shut_down().await.map(|()| true) } else { Ok(false) }
        })
        .await
    }

    async fn has_ended(&self, record: &SandboxRecord) -> Result<bool> {
        let is_unattached = record.state.is_running() && !self.is_awake_or_waking();
        Ok(is_unattached && !self.driver()?.is_running(&self.target(record)).await?)
    }

    /// Whether it is to be deleted, should its claim turn out to be free.
    fn is_abandoned(&self, record: &SandboxRecord) -> bool {
        let is_new = record.state == State::None
            && Timestamp::now().duration_since(record.changed_at) < TIME_TO_CLAIM;
        match record.lifetime {
            Lifetime::Kept => false,
            Lifetime::Temporary => !is_new && !self.is_temporary(),
            Lifetime::Deleting => true,
        }
    }

    async fn delete_abandoned(self: &Arc<Self>) -> Result<bool> {
        self.delete_if(|record| record.lifetime != Lifetime::Kept).await
    }

    async fn stop_orphan(self: &Arc<Self>) -> Result<bool> {
        self.transition(|this| async move {
            let record = this.record().await?;
            if record.state.is_running() {
                return Ok(false);
            }
            let mut target = this.target(&record);
            target.driver_data = None;
            this.as_owner(this.driver()?.sleep(&target)).await.map(|()| true)
        })
        .await
    }
}

/// Counts the items for which `work` did something. A failure is logged, and does not stop the others.
async fn for_each<T, F: Future<Output = Result<bool>>>(
    items: Vec<T>,
    work: impl Fn(T) -> F,
) -> usize {
    let tasks: Vec<F> = items.into_iter().map(work).collect();
    let (mut outcomes, mut count) = (stream::iter(tasks).buffer_unordered(MAX_CONCURRENT), 0);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(did_something) => count += usize::from(did_something),
            Err(Error::Owned(_) | Error::NotFound(_)) => {}
            Err(error) => tracing::warn!(%error, "could not recover a sandbox"),
        }
    }
    count
}
