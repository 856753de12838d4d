//! The background task of an awake sandbox: it reconnects, records processes, and puts it to sleep when idle.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use outboard_driver::machine::Machine;
use outboard_guest::protocol::Request;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::Instance;
use crate::{Error, Result};

const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const BUSY_POLL_INTERVAL: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

impl Instance {
    /// The task is aborted when the run ends, so it makes every change in a separate task.
    pub(super) fn supervise(self: &Arc<Self>) -> AbortOnDropHandle<()> {
        let this = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let watching = async { tokio::join!(this.stay_connected(), this.watch_git()) };
            tokio::join!(watching, this.sleep_when_idle(), this.renew());
        }))
    }

    async fn stay_connected(self: &Arc<Self>) {
        let mut backoff = MIN_BACKOFF;
        loop {
            let began = Instant::now();
            let outcome = match self.running().await {
                Ok(Some(machine)) => self.watch(machine).await,
                Ok(None) => return,
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                tracing::debug!(sandbox = self.id, %error, "lost the connection to the sandbox");
            }
            let was_stable = began.elapsed() > MAX_BACKOFF;
            backoff = if was_stable { MIN_BACKOFF } else { MAX_BACKOFF.min(backoff * 2) };
            sleep(backoff).await;
        }
    }

    /// Records processes until the pipe closes, or an exit has to be reported again.
    async fn watch(self: &Arc<Self>, machine: Arc<dyn Machine>) -> Result<()> {
        let lists = machine.clone().subscribe(&Request::Processes { watch: true }).await?;
        let mut lists = lists.take_until(machine.closed());
        while let Some(list) = lists.next().await {
            if !self.update_processes(&machine, list?).await? {
                break;
            }
        }
        Ok(())
    }

    async fn sleep_when_idle(self: &Arc<Self>) {
        loop {
            let now = Instant::now();
            let is_due = self.status.lock().sleeps_at(self).is_some_and(|at| at <= now);
            while is_due && self.runs_unawaited_operation().await {
                sleep(BUSY_POLL_INTERVAL).await;
                self.reset_idle_timer(&mut self.status.lock());
            }
            let at = {
                let mut status = self.status.lock();
                let at = status.sleeps_at(self);
                if let Some(run) = status.run.as_mut().filter(|_| at.is_some_and(|at| at <= now)) {
                    run.is_stopping = true;
                }
                at
            };
            match at {
                None => self.changed.notified().await,
                Some(at) if at > now => drop(timeout_at(at, self.changed.notified()).await),
                Some(_) => {
                    if let Err(error) = self.sleep_if_stopping().await {
                        tracing::warn!(sandbox = self.id, %error, "could not put the sandbox to sleep");
                        sleep(MAX_BACKOFF).await;
                    }
                }
            }
        }
    }

    /// Asks the guest, whose answer counts only until `max_awake_seconds` is up.
    async fn runs_unawaited_operation(&self) -> bool {
        let machine = {
            let status = self.status.lock();
            let run = status.run.as_ref().filter(|run| !run.uncollected.is_empty());
            run.filter(|run| Instant::now() < run.awake_deadline).map(|run| run.machine.clone())
        };
        let Some(machine) = machine else { return false };
        let answer = tokio::time::timeout(REPLY_TIMEOUT, machine.ask(&Request::Busy)).await;
        matches!(answer, Ok(Ok(true) | Err(Error::Disconnected(_))))
    }

    async fn renew(&self) {
        let Ok(driver) = self.driver() else { return };
        let Some(period) = driver.renew_every() else { return };
        loop {
            sleep(period).await;
            let _transition = self.transition_lock.lock().await;
            let renewing = async { driver.renew(&self.target(&self.record().await?)).await };
            if let Err(error) = self.as_owner(renewing).await {
                tracing::warn!(sandbox = self.id, %error, "could not extend the sandbox's life");
            }
        }
    }
}
