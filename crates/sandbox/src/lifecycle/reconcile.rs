//! Mending a record that a restore or a copy of its store has made wrong, before anything acts on it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Cell;
use crate::{
    Error, Kind, Result, SandboxEvent, State, last_use,
    record::{Disk, Lifetime},
};

/// A host notes the end of a boot a moment after we have.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(1);
/// A first start that began longer ago than this may have been followed by work.
const LONGEST_START: SignedDuration = SignedDuration::from_hours(1);

impl Cell {
    /// Allows for the uses that came after the backup which the record may be from.
    pub(super) async fn catch_up(&self, has_moved: bool) -> Result<()> {
        if self.fleet.is_foreign(&self.record().await?) {
            return Ok(());
        }
        self.take_last_use().await?;
        let (record, now) = (self.record().await?, Timestamp::now());
        let is_half_made = record.state.is_running() && record.disk < Disk::Ready;
        // Files in the data folder come with their notes, and a `dir` is never removed.
        let is_elsewhere = !matches!(self.settings().kind, Kind::Local | Kind::Memory)
            && self.settings().dir.is_none();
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
        let last = last_use::read(&self.fleet.site, record.name()).await;
        let Some(last) = last.filter(|last| last.changed_at > record.changed_at) else {
            return Ok(());
        };
        tracing::warn!(sandbox = self.id, "the sandbox was used after its record was stored");
        self.update(|record| record.take_state_of(&last)).await?;
        if last.state != record.state {
            self.fleet.tell(&self.id, SandboxEvent::State(last.state)).await;
        }
        Ok(())
    }

    /// Refuses a sandbox that the original of this store may be using. One that has no files gets a name of its own.
    pub(super) async fn check_not_foreign(&self) -> Result<()> {
        let record = self.record().await?;
        if !self.fleet.is_foreign(&record) {
            return Ok(());
        }
        if !record.is_unmade() && self.driver()?.inspect(&self.target(&record)).await?.is_some() {
            return Err(Error::Foreign(self.id.clone()));
        }
        self.update(|record| {
            record.rename();
            self.fleet.site.ownership().mark(record);
        })
        .await
    }

    /// Makes a foreign sandbox this store's.
    pub(super) async fn take_over(self: &Arc<Self>) -> Result<()> {
        self.exclusively(|cell| async move {
            cell.fleet.check_attached()?;
            cell.own().await?;
            cell.fleet.note_kind(cell.settings().kind).await;
            let was_foreign = cell.fleet.is_foreign(&cell.record().await?);
            cell.update(|record| cell.fleet.site.ownership().mark(record)).await?;
            cell.catch_up(was_foreign).await?;
            cell.reclaim_files().await.map(drop)
        })
        .await
    }

    /// Keeps the files of a sandbox whose record says that it has none, and returns whether there were any.
    ///
    /// A start is recorded before it makes anything, and is undone before that is recorded. So they are from after a
    /// backup, unless a host has carried out a request late, and then nothing has run on them.
    pub(super) async fn reclaim_files(&self) -> Result<bool> {
        let record = self.record().await?;
        if !record.is_unmade() || record.lifetime != Lifetime::Kept {
            return Ok(false);
        }
        let (driver, target) = (self.driver()?, self.target(&record));
        let was_never_started = record.changed_at == record.created_at;
        let found = driver.inspect(&target).await?;
        let Some(found) = found.filter(|found| found.has_run || was_never_started) else {
            return Ok(false);
        };
        tracing::warn!(sandbox = self.id, "the sandbox has files that its record did not know of");
        self.as_owner(driver.sleep(&target)).await?;
        self.enter(State::Asleep, |record| {
            (record.disk, record.instance) = (Disk::Ready, found.instance);
            record.untold_loss = false;
        })
        .await?;
        Ok(true)
    }

    /// Counts the time to expiry from the last use that the sandbox's host knows of.
    pub(super) async fn note_later_use(self: &Arc<Self>) -> Result<()> {
        self.transition(|cell| async move {
            let record = cell.record().await?;
            if record.state != State::Asleep {
                return Ok(());
            }
            let now = Timestamp::now();
            let found = cell.driver()?.inspect(&cell.target(&record)).await?;
            match found.and_then(|it| if it.is_running { Some(now) } else { it.stopped_at }) {
                Some(at) if at.duration_since(record.changed_at) > CLOCK_SLACK => {
                    cell.update(|record| record.changed_at = at.min(now)).await
                }
                _ => Ok(()),
            }
        })
        .await
    }
}
