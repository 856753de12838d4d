//! Lends a runner to the supervisor or the guide of its harness.

use std::future::pending;

use outboard_engine::{Engine, Input};
use tokio::sync::oneshot;

use super::runner::Runner;
use super::supervisor::Desk;
use crate::harness::{Host, News, Supervisor, fx};
use crate::models::Caller;
use crate::{DeltaKind, Error};

impl Runner {
    /// Does nothing in a native session.
    pub(super) fn relay(&mut self, desk: &Desk, news: Option<News>) {
        let Some(mut harness) = self.harness.take_if(|_| self.parked.is_none()) else { return };
        let host = &mut Lent(self, desk);
        news.into_iter().for_each(|news| harness.hear(host, news));
        harness.catch_up(host);
        self.harness = Some(harness);
    }

    /// Cuts off the harness's requests, and leaves its process for the next runner.
    pub(super) fn leave_harness(&mut self, desk: &Desk) {
        if let Some(mut harness) = self.harness.take() {
            harness.leave(&mut Lent(self, desk));
        }
    }

    /// Does nothing unless fx runs the session.
    pub(super) fn guide(&mut self, desk: &Desk, news: Option<fx::News>) {
        let Some(mut guide) = self.guide.take_if(|_| self.parked.is_none()) else { return };
        guide.catch_up(&mut Lent(self, desk), news);
        self.guide = Some(guide);
    }
}

pub(super) async fn next_of_guide(guide: &mut Option<Box<fx::Guide>>) -> fx::News {
    match guide {
        Some(guide) => guide.next().await,
        None => pending().await,
    }
}

pub(super) async fn next_news(harness: &mut Option<Box<Supervisor>>) -> News {
    match harness {
        Some(harness) => harness.next().await,
        None => pending().await,
    }
}

struct Lent<'a>(&'a mut Runner, &'a Desk);

impl Host for Lent<'_> {
    fn engine(&self) -> &Engine {
        &self.0.engine
    }

    fn feed(&mut self, input: Input) {
        self.0.feed(self.1, input);
    }

    fn show(&mut self, kind: DeltaKind, text: String) {
        self.0.step = self.0.engine.step() + 1;
        self.0.show(kind, None, text);
    }

    fn caller(&mut self) -> Caller {
        self.0.caller()
    }

    fn stored(&mut self) -> oneshot::Receiver<Result<(), Error>> {
        self.0.journal.gate()
    }
}
