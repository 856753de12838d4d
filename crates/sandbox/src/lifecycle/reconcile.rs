//! Repairing a record that a restore or a copy of its store has made wrong, before anything acts on it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use outboard_driver::{Inspection, Storage};

use super::Instance;
use crate::record::{Disk, Lifetime};
use crate::{Error, Result, SandboxEvent, State, last_use};

/// A driver may date the end of a boot a moment later than the record does.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(1);
/// A first start that began longer ago than this may have been followed by work.
const LONGEST_START: SignedDuration = SignedDuration::from_hours(1);

impl Instance {
    /// Updates a record that may be from a backup, and so miss later uses.
    pub(super) async fn reconcile(&self, has_moved: bool) -> Result<()> {
        if self.manager.is_foreign(&self.record().await?) {
            return Ok(());
        }
        self.take_last_use().await?;
        let (record, now) = (self.record().await?, Timestamp::now());
        let is_half_made = record.state.is_running() && record.disk < Disk::Ready;
        // Files in the data folder are restored along with their last use, and a `dir` is never removed.
        let is_elsewhere =
            self.profile().storage != Storage::DataDir && self.settings().dir.is_none();
        let may_be_outdated = has_moved || now.duration_since(record.changed_at) > LONGEST_START;
        if is_half_made && is_elsewhere && may_be_outdated && record.lifetime == Lifetime::Kept {
            tracing::warn!(sandbox = self.id, "the sandbox starts anew; any old files are kept");
            self.enter(State::None, |record| {
                record.rename();
                (record.disk, record.boot) = (Disk::Absent, None);
            })
            .await?;
        } else if has_moved && record.state == State::Asleep && record.expires_at().is_some() {
            self.update(|record| record.touch(now)).await?;
        }
        Ok(())
    }

    async fn take_last_use(&self) -> Result<()> {
        let record = self.record().await?;
        let last = last_use::read(&self.manager.context, record.name()).await;
        let Some(last) = last.filter(|last| last.changed_at > record.changed_at) else {
            return Ok(());
        };
        tracing::warn!(sandbox = self.id, "the sandbox was used after its record was stored");
        self.update(|record| record.take_state_of(&last)).await?;
        if last.state != record.state {
            self.notify(SandboxEvent::State(last.state)).await;
        }
        Ok(())
    }

    /// Refuses a sandbox that the original of this store may be using. One that has no files gets a name of its own.
    pub(super) async fn check_not_foreign(&self) -> Result<()> {
        let record = self.record().await?;
        if !self.manager.is_foreign(&record) {
            return Ok(());
        }
        if !record.has_no_files() && self.driver()?.inspect(&self.target(&record)).await?.is_some()
        {
            return Err(Error::Foreign(self.id.clone()));
        }
        self.update(|record| {
            record.rename();
            self.manager.ownership().mark(record);
        })
        .await
    }

    /// Makes a foreign sandbox this store's.
    pub(super) async fn take_over(self: &Arc<Self>) -> Result<()> {
        self.exclusively(|this| async move {
            this.manager.check_not_detached()?;
            this.own().await?;
            this.manager.mark_kind_used(this.settings().kind).await;
            let was_foreign = this.manager.is_foreign(&this.record().await?);
            this.update(|record| this.manager.ownership().mark(record)).await?;
            this.reconcile(was_foreign).await?;
            this.reclaim_files().await.map(drop)
        })
        .await
    }

    /// Keeps the files of a sandbox whose record says that it has none, and returns whether there were any.
    ///
    /// A start is recorded before it makes anything, and is undone before that is recorded. So they are from after a
    /// backup, unless a host has carried out a request late, and then nothing has run on them.
    pub(super) async fn reclaim_files(&self) -> Result<bool> {
        let record = self.record().await?;
        if !record.has_no_files() || record.lifetime != Lifetime::Kept {
            return Ok(false);
        }
        let (driver, target) = (self.driver()?, self.target(&record));
        let was_never_started = record.changed_at == record.created_at;
        let found = driver.inspect(&target).await?;
        let Some(found) = found.filter(|found| !found.may_be_unused || was_never_started) else {
            return Ok(false);
        };
        tracing::warn!(sandbox = self.id, "the sandbox has files that its record did not know of");
        self.as_owner(driver.sleep(&target)).await?;
        self.enter(State::Asleep, |record| {
            (record.disk, record.driver_data) = (Disk::Ready, found.driver_data);
            record.unreported_loss = false;
        })
        .await?;
        Ok(true)
    }

    /// Counts the time to expiry from the last use that the driver knows of.
    pub(super) async fn update_last_use(self: &Arc<Self>) -> Result<()> {
        self.transition(|this| async move {
            let record = this.record().await?;
            if record.state != State::Asleep {
                return Ok(());
            }
            let now = Timestamp::now();
            let found = this.driver()?.inspect(&this.target(&record)).await?;
            let last_use = |it: Inspection| {
                if it.is_running { Some(now) } else { it.stopped_at?.try_into().ok() }
            };
            match found.and_then(last_use) {
                Some(at) if at.duration_since(record.changed_at) > CLOCK_SLACK => {
                    this.update(|record| record.changed_at = at.min(now)).await
                }
                _ => Ok(()),
            }
        })
        .await
    }
}
