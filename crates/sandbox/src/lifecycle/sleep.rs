//! Putting a sandbox to sleep, and deleting it.

use std::{sync::Arc, time::Duration};

use super::Cell;
use crate::{
    Error, Result, State, drivers, last_use,
    record::{Disk, Lifetime},
};

/// How long a guest may take to end its processes before its driver does.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

impl Cell {
    /// Sleeps now, whatever runs.
    pub(crate) async fn sleep(self: &Arc<Self>) -> Result<()> {
        if !self.is_attended() && !self.load().await?.state.is_running() {
            return Ok(());
        }
        self.status.lock().patience.cancel();
        self.transition(|cell| async move {
            match cell.attach().await? {
                Some(_) => cell.stop().await,
                None => Ok(()),
            }
        })
        .await
    }

    /// Sleeps if the run is still `leaving` when its turn comes; a caller that got in first has cleared that.
    pub(super) async fn leave(self: &Arc<Self>) -> Result<()> {
        self.transition(|cell| async move {
            let is_leaving = cell.status.lock().run.as_ref().is_some_and(|run| run.leaving);
            if is_leaving { cell.stop().await } else { Ok(()) }
        })
        .await
    }

    pub(super) async fn stop(&self) -> Result<()> {
        let Some(machine) = self.set_leaving(true) else { return Ok(()) };
        // The write fails if another process has taken over or the store is away. The sandbox then runs on.
        if let Err(error) = self.preserve_processes(&machine).await {
            self.set_leaving(false);
            return Err(error);
        }
        self.fleet.check_attached()?;
        self.end_boot(&machine).await?;
        if let Ok(Err(Error::Owned(_))) =
            tokio::time::timeout(SHUTDOWN_TIMEOUT, machine.shutdown()).await
        {
            return Err(Error::Owned(self.id.clone()));
        }
        self.wind_down().await
    }

    fn set_leaving(&self, leaving: bool) -> Option<crate::machine::Live> {
        self.status.lock().run.as_mut().map(|run| {
            run.leaving = leaving;
            run.machine.clone()
        })
    }

    /// Ends whatever runs. A disk that never became ready holds nothing of the user's, so it goes too.
    pub(super) async fn wind_down(&self) -> Result<()> {
        // The slot is free only when the sandbox is down.
        let _slot = self.end_run().await;
        let record = self.record().await?;
        let (driver, target) = (self.driver()?, self.target(&record));
        let is_kept = record.disk == Disk::Ready;
        let ending = if is_kept { driver.sleep(&target) } else { driver.destroy(&target) };
        match self.as_owner(ending).await {
            // The next wake finds that out, and tells its caller.
            Ok(()) | Err(Error::Lost) => {}
            Err(error) => return Err(error),
        }
        self.finish_git(false).await;
        self.end_processes(Some(if is_kept { State::Asleep } else { State::None })).await
    }

    /// Deletes the sandbox. Once this has begun it is finished, if not now then by recovery or expiry.
    pub(crate) async fn delete(self: &Arc<Self>) -> Result<()> {
        self.delete_if(|_| true).await.map(drop)
    }

    /// Asks `is_due` as the owner, since the record may have changed after the caller read it.
    pub(super) async fn delete_if(
        self: &Arc<Self>,
        is_due: impl FnOnce(&crate::SandboxRecord) -> bool + Send + 'static,
    ) -> Result<bool> {
        if self.forget_if_unused() {
            return Ok(true);
        }
        self.status.lock().patience.cancel();
        self.exclusively(|cell| async move {
            match cell.own().await {
                Err(Error::NotFound(_)) => return Ok(false),
                outcome => outcome?,
            }
            let record = cell.record().await?;
            if !is_due(&record) {
                // Or this copy of the record is that of a lease that has been taken.
                return cell.as_owner(async { Ok(false) }).await;
            }
            cell.update(|record| record.lifetime = Lifetime::Deleting).await?;
            let _slot = cell.end_run().await;
            cell.status.lock().temporary = false;
            if !cell.fleet.is_foreign(&record) {
                if !record.is_unmade() {
                    cell.as_owner(cell.driver()?.destroy(&cell.target(&record))).await?;
                }
                cell.finish_git(true).await;
                last_use::remove(&cell.fleet.site, record.name()).await;
            } else if !record.is_unmade() {
                tracing::warn!(
                    sandbox = cell.id,
                    "only the record is deleted, since the files are those of this store's original"
                );
            }
            let lease = {
                let mut claim = cell.claim.lock().await;
                let claim = cell.owned(&mut claim)?;
                cell.report_all_ended(&mut claim.record).await;
                claim.lease
            };
            cell.fleet.records.remove(&cell.id, lease).await.map(|()| true)
        })
        .await
    }

    /// Deletes a temporary sandbox of which nothing has been stored yet.
    pub(crate) fn forget_if_unused(&self) -> bool {
        let Ok(_turn) = self.turn.try_lock() else { return false };
        let mut status = self.status.lock();
        let Some(unstored) = &mut status.unstored else { return false };
        *unstored = Err(self.not_found());
        true
    }

    /// Deletes the sandbox without the locks, tasks and connections of a runtime that is shutting down.
    pub(crate) async fn delete_unaided(&self) -> Result<()> {
        let records = &self.fleet.records;
        let lease = match records.claim(&self.id).await {
            Err(Error::NotFound(_)) => return Ok(()),
            outcome => outcome?,
        };
        let outcome = async {
            let Some(record) = records.load(&self.id).await? else { return Ok(()) };
            drivers::open(self.settings().kind, &self.fleet.site)?
                .destroy(&drivers::Target { lease, ..self.target(&record) })
                .await?;
            self.git.iter().for_each(|watch| watch.finish_blocking(&self.id));
            records.remove(&self.id, lease).await
        };
        let outcome = outcome.await;
        records.release(&self.id, lease);
        outcome
    }
}
