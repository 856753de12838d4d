//! The task that attends to an awake sandbox.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::Cell;
use crate::{Error, Result, machine::Live};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

impl Cell {
    /// The task is aborted with the run, so all that it changes, it changes in tasks of their own.
    pub(super) fn supervise(self: &Arc<Self>) -> AbortOnDropHandle<()> {
        let cell = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::join!(
                cell.stay_connected(),
                cell.sleep_when_idle(),
                cell.renew(),
                cell.watch_git()
            );
        }))
    }

    async fn stay_connected(self: &Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let outcome = match self.running().await {
                Ok(Some(machine)) => self.watch(machine).await,
                Ok(None) => return,
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                tracing::debug!(sandbox = self.id, %error, "lost touch with the sandbox");
            }
            pause = if began.elapsed() > LONGEST_PAUSE {
                FIRST_PAUSE
            } else {
                LONGEST_PAUSE.min(pause * 2)
            };
            sleep(pause).await;
        }
    }

    /// Records processes until the pipe closes, or an exit has to be offered again.
    async fn watch(self: &Arc<Self>, machine: Live) -> Result<()> {
        let mut lists = machine.watch_processes().await?.take_until(Box::pin(machine.closed()));
        while let Some(list) = lists.next().await {
            if !self.note_processes(&machine, list?).await? {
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
                sleep(ASK_EVERY).await;
                self.note_use(&mut self.status.lock());
            }
            let at = {
                let mut status = self.status.lock();
                let at = status.sleeps_at(self);
                if let Some(run) = status.run.as_mut().filter(|_| at.is_some_and(|at| at <= now)) {
                    run.leaving = true;
                    None
                } else {
                    Some(at)
                }
            };
            match at {
                Some(Some(at)) => {
                    tokio::select! { () = sleep_until(at) => {}, () = self.changed.notified() => {} }
                }
                Some(None) => self.changed.notified().await,
                None => {
                    if let Err(error) = self.leave().await {
                        tracing::warn!(sandbox = self.id, %error, "could not put the sandbox to sleep");
                        sleep(LONGEST_PAUSE).await;
                    }
                }
            }
        }
    }

    /// Only the guest knows. It is believed until `max_awake_seconds` is up.
    async fn runs_unawaited_operation(&self) -> bool {
        let machine = {
            let status = self.status.lock();
            let run = status.run.as_ref().filter(|run| !run.uncollected.is_empty());
            run.filter(|run| Instant::now() < run.overdue).map(|run| run.machine.clone())
        };
        let Some(machine) = machine else { return false };
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, machine.is_busy()).await;
        matches!(answer, Ok(Ok(true) | Err(Error::Disconnected(_))))
    }

    async fn renew(&self) {
        let Ok(driver) = self.driver() else { return };
        let Some(period) = driver.renew_every() else { return };
        loop {
            sleep(period).await;
            let _turn = self.turn.lock().await;
            if let Err(error) =
                async { self.as_owner(driver.renew(&self.target(&self.record().await?))).await }
                    .await
            {
                tracing::warn!(sandbox = self.id, %error, "could not extend the sandbox's life");
            }
        }
    }
}
