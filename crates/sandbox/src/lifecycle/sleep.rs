//! Putting a sandbox to sleep, and deleting it.

use std::{sync::Arc, time::Duration};

use outboard_driver::machine::Machine;
use outboard_guest::protocol::Request;

use super::Instance;
use crate::record::{Disk, Lifetime};
use crate::{Error, Result, SandboxRecord, State, last_use};

/// How long a guest may take to end its processes before its driver does.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

impl Instance {
    /// Sleeps now, whatever runs.
    pub(crate) async fn sleep(self: &Arc<Self>) -> Result<()> {
        if !self.is_awake_or_waking() && !self.load().await?.state.is_running() {
            return Ok(());
        }
        self.status.lock().cancel_wait.cancel();
        self.transition(|this| async move {
            match this.reconnect().await? {
                Some(_) => this.stop().await,
                None => Ok(()),
            }
        })
        .await
    }

    /// Sleeps unless a caller got the transition lock first, and cleared `is_stopping`.
    pub(super) async fn sleep_if_stopping(self: &Arc<Self>) -> Result<()> {
        self.transition(|this| async move {
            let is_stopping = this.status.lock().run.as_ref().is_some_and(|run| run.is_stopping);
            if is_stopping { this.stop().await } else { Ok(()) }
        })
        .await
    }

    pub(super) async fn stop(&self) -> Result<()> {
        let Some(machine) = self.set_stopping(true) else { return Ok(()) };
        // The write fails if another process has taken over or the store is unreachable. The sandbox then runs on.
        if let Err(error) = self.preserve_processes(&*machine).await {
            self.set_stopping(false);
            return Err(error);
        }
        self.manager.check_not_detached()?;
        self.end_boot(&*machine).await?;
        let request = Request::Shutdown { boot: machine.welcome().boot.clone() };
        let reply = tokio::time::timeout(SHUTDOWN_TIMEOUT, machine.call(&request, None)).await;
        if let Ok(Err(Error::Owned(_))) = reply {
            return Err(Error::Owned(self.id.clone()));
        }
        self.shut_down().await
    }

    pub(super) fn set_stopping(&self, is_stopping: bool) -> Option<Arc<dyn Machine>> {
        self.status.lock().run.as_mut().map(|run| {
            run.is_stopping = is_stopping;
            run.machine.clone()
        })
    }

    /// Ends whatever runs. A disk that never became ready holds nothing of the user's, so it is removed too.
    pub(super) async fn shut_down(&self) -> Result<()> {
        // The slot is free only when the sandbox is down.
        let _slot = self.end_run().await;
        let record = self.record().await?;
        let (driver, target) = (self.driver()?, self.target(&record));
        let is_kept = record.disk == Disk::Ready;
        let ending = if is_kept { driver.sleep(&target) } else { driver.destroy(&target) };
        match self.as_owner(ending).await {
            // The next wake finds the loss, and reports it.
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
        is_due: impl FnOnce(&SandboxRecord) -> bool + Send + 'static,
    ) -> Result<bool> {
        if self.forget_if_unused() {
            return Ok(true);
        }
        self.status.lock().cancel_wait.cancel();
        self.exclusively(|this| async move {
            match this.own().await {
                Err(Error::NotFound(_)) => return Ok(false),
                outcome => outcome?,
            }
            let record = this.record().await?;
            if !is_due(&record) {
                // Confirms the lease, since this copy of the record is stale if that has been lost.
                return this.as_owner(async { Ok(false) }).await;
            }
            this.update(|record| record.lifetime = Lifetime::Deleting).await?;
            let _slot = this.end_run().await;
            this.status.lock().temporary = false;
            if !this.manager.is_foreign(&record) {
                if !record.has_no_files() {
                    this.as_owner(this.driver()?.destroy(&this.target(&record))).await?;
                }
                this.finish_git(true).await;
                last_use::remove(&this.manager.context, record.name()).await;
            } else if !record.has_no_files() {
                tracing::warn!(
                    sandbox = this.id,
                    "only the record is deleted, since the files are those of this store's original"
                );
            }
            let mut claim = this.claimed().await?;
            this.report_all_ended(&mut claim.record).await;
            this.manager.records.remove(&this.id, claim.lease).await.map(|()| true)
        })
        .await
    }

    /// Deletes a temporary sandbox of which nothing has been stored yet.
    pub(crate) fn forget_if_unused(&self) -> bool {
        let Ok(_transition) = self.transition_lock.try_lock() else { return false };
        let mut status = self.status.lock();
        let Some(unstored) = &mut status.unstored else { return false };
        *unstored = Err(self.not_found());
        true
    }

    /// Deletes the sandbox without the locks, tasks and connections of a runtime that is shutting down.
    pub(crate) async fn delete_on_new_runtime(&self) -> Result<()> {
        let records = &self.manager.records;
        let lease = match records.claim(&self.id).await {
            Err(Error::NotFound(_)) => return Ok(()),
            outcome => outcome?,
        };
        let outcome = async {
            let Some(record) = records.load(&self.id).await? else { return Ok(()) };
            let factory = &self.manager.drivers.get(record.kind())?.factory;
            let mut target = self.target(&record);
            target.lease = lease;
            factory(self.manager.context.clone()).destroy(&target).await?;
            self.git.iter().for_each(|watch| watch.finish_blocking(&self.id));
            records.remove(&self.id, lease).await
        };
        let outcome = outcome.await;
        records.release(&self.id, lease);
        outcome
    }
}
