//! Keeps why a session waits for its model where someone who arrives late can see it: in its row.

use std::future::pending;

use outboard_engine::{Entry, Input, Observation, Record, Status, TurnError};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::runner::Runner;
use super::supervisor::Desk;
use crate::models::Caller;
use crate::{ModelWait, Problem, Timestamp};

/// What a session's [`Caller`]s tell it.
pub(super) type Waits =
    (UnboundedSender<Option<Observation>>, UnboundedReceiver<Option<Observation>>);

impl Runner {
    pub(super) fn caller(&mut self) -> Caller {
        let (waits, _) = &**self.waits.get_or_insert_with(|| Box::new(mpsc::unbounded_channel()));
        Caller {
            backend: self.backend.clone(),
            root: self.seat.root.clone(),
            session: self.seat.id.clone(),
            retry_seconds: self.settings.retry_seconds(),
            waits: waits.clone(),
            trouble_since: None.into(),
        }
    }

    pub(super) fn caller_waits(&mut self, desk: &Desk, wait: Option<Observation>) {
        match wait.filter(|_| self.engine.status() == Status::Running) {
            Some(wait) => self.feed(desk, Input::Observed(wait)),
            None => self.end_model_wait(),
        }
    }

    pub(super) fn end_model_wait(&mut self) {
        if self.summary.model_wait.take().is_some() {
            self.journal.touch();
        }
    }

    pub(super) fn follow_model_wait(&mut self, Record { at, entry, .. }: &Record) {
        let wait = &mut self.summary.model_wait;
        let (attempts, delay_ms, error) = match entry {
            Entry::Retrying { attempt, delay_ms, error, .. }
            | Entry::Observed(Observation::ModelRetrying { attempt, delay_ms, error }) => {
                (*attempt, Some(*delay_ms), error)
            }
            Entry::Held { error, .. } | Entry::Observed(Observation::ModelWaiting { error }) => {
                (wait.as_ref().map_or(0, |wait| wait.attempts), None, error)
            }
            Entry::Replied { .. }
            | Entry::Compacted(_)
            | Entry::CompactionFailed { .. }
            | Entry::TurnEnded { .. } => return *wait = None,
            _ => return,
        };
        let TurnError { code, message } = error.clone();
        *wait = Some(ModelWait {
            since: wait.as_ref().map_or(Timestamp(at.0), |wait| wait.since),
            attempts,
            // Another harness can name any delay.
            retry_at: delay_ms.map(|ms| Timestamp(at.0 + ms.min(u32::MAX.into()) * 1000)),
            error: Problem { code, message },
        });
    }
}

pub(super) async fn next_wait(waits: &mut Option<Box<Waits>>) -> Option<Observation> {
    match waits {
        Some(waits) => waits.1.recv().await.flatten(),
        None => pending().await,
    }
}
