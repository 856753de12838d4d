//! Keeps why a session waits for its model where someone who arrives late can see it: in its row.

use std::future::pending;

use outboard_engine::{Entry, Input, Observation, Record, Status};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::runner::Runner;
use super::supervisor::Desk;
use crate::models::{Caller, CallerNews};
use crate::{ModelWait, Timestamp};

/// What a session's [`Caller`]s tell it.
pub(super) type Waits = (UnboundedSender<CallerNews>, UnboundedReceiver<CallerNews>);

impl Runner {
    pub(super) fn caller(&mut self) -> Caller {
        let budget = self.budget();
        let (news, _) = &**self.waits.get_or_insert_with(|| Box::new(mpsc::unbounded_channel()));
        Caller {
            backend: self.backend.clone(),
            root: self.seat.root.clone(),
            session: self.seat.id.clone(),
            retry_seconds: self.settings.retry_seconds(),
            budget,
            news: news.clone(),
            trouble_since: None.into(),
        }
    }

    pub(super) fn hear_caller(&mut self, desk: &Desk, news: CallerNews) {
        match news {
            CallerNews::Used(used, _until_counted) => self.feed(desk, Input::Observed(used)),
            CallerNews::Waits(Some(wait)) if self.engine.status() == Status::Running => {
                self.feed(desk, Input::Observed(wait))
            }
            CallerNews::Waits(_) => self.end_model_wait(),
        }
    }

    /// Takes all their news so far, so that a cost is journaled ahead of what it bought.
    pub(super) fn hear_callers(&mut self, desk: &Desk) {
        while let Some(news) = self.waits.as_mut().and_then(|waits| waits.1.try_recv().ok()) {
            self.hear_caller(desk, news);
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
        let since = wait.as_ref().map_or(Timestamp::from_unix_micros(at.0), |wait| wait.since);
        // Another harness can name any delay.
        let retry_at =
            delay_ms.map(|ms| Timestamp::from_unix_micros(at.0 + ms.min(u32::MAX.into()) * 1000));
        *wait = Some(ModelWait::new(since, attempts, retry_at, error.clone().into()));
    }
}

pub(super) async fn next_wait(waits: &mut Option<Box<Waits>>) -> Option<CallerNews> {
    match waits {
        Some(waits) => waits.1.recv().await,
        None => pending().await,
    }
}
