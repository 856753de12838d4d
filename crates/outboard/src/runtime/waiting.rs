//! Lets a session leave memory while all that it waits for is subagents that wait for an answer.
//!
//! One order makes that safe across crashes: a subagent says that it waits only after it has stored
//! so, and stores anything else only after its parent has stored that it no longer does.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use outboard_engine::{self as engine, Input, Observation};
use outboard_store::Status;

use super::Mail;
use super::runner::Runner;
use super::supervisor::Desk;
use crate::backend::Backend;
use crate::{Error, ErrorKind};

impl Runner {
    pub(super) fn status(&self) -> Status {
        match self.engine.status() {
            _ if self.parked.is_some() => Status::Failed,
            engine::Status::Idle => Status::Idle,
            engine::Status::Waiting => Status::Waiting,
            engine::Status::Running if self.has_only_waiting_subagents() => Status::Waiting,
            engine::Status::Running => Status::Running,
        }
    }

    /// Comes before each write.
    pub(super) async fn keep_parent_ahead(&mut self) -> Result<(), Error> {
        let Some(parent) = &self.seat.parent else { return Ok(()) };
        // A parent waits for the first turn alone.
        let waits = self.engine.turn() == 1 && self.status() == Status::Waiting;
        if waits != self.summary.holds_parent {
            if !waits {
                self.backend.rouse_parent(parent, &self.seat.id).await?;
            }
            self.summary.holds_parent = waits;
            self.journal.touch();
        }
        Ok(())
    }

    /// Comes before the runner leaves, with nothing left to store.
    pub(super) fn come_to_rest(&self) {
        match &self.seat.parent {
            // A parent that is loaded later resumes its subagents, and hears this then.
            Some(parent) if self.summary.holds_parent => {
                self.backend.runners.tell(parent, Mail::SubagentWaits(self.seat.id.clone()));
            }
            Some(_) => {}
            None => {
                let is_needed = !self.summary.waiting_subagents.is_empty();
                self.backend.trees.keep_functions(&self.seat.id, is_needed.then_some(&self.tree));
            }
        }
    }

    pub(super) fn subagent_waits(&mut self, desk: &Desk, child: String) {
        let mut calls = self.calls.open.iter();
        let Some((&call, open)) = calls.find(|(call, _)| self.child_of(**call) == child) else {
            return;
        };
        open.has_waited.cancel();
        if self.summary.waiting_subagents.insert(child.clone()) {
            self.feed(desk, Input::Observed(Observation::SubagentWaiting { call, child }));
        }
    }

    /// It goes on with a call that is still open, and so does the turn's clock.
    pub(super) fn subagent_resumes(&mut self, desk: &Desk, child: &str) {
        let call = self.calls.open.keys().copied().find(|call| self.child_of(*call) == child);
        if let Some(call) = call.filter(|_| self.summary.waiting_subagents.contains(child)) {
            self.feed(desk, Input::Observed(Observation::SubagentResumed { call }));
        }
        self.subagent_goes_on(child);
    }

    pub(super) fn subagent_goes_on(&mut self, child: &str) {
        if self.summary.waiting_subagents.remove(child) {
            self.journal.touch();
        }
    }

    fn has_only_waiting_subagents(&self) -> bool {
        let (waiting, open) = (&self.summary.waiting_subagents, &self.calls.open);
        let is_own_loop = self.engine.checkpoint().is_none();
        is_own_loop
            && !waiting.is_empty()
            && waiting.len() == open.len()
            && open.values().all(|open| !open.abort.is_cancelled())
    }
}

impl Backend {
    /// Resolves once `parent` has stored that `child` does not wait.
    pub(crate) fn rouse_parent(
        self: &Arc<Self>,
        parent: &str,
        child: &str,
    ) -> BoxFuture<'static, Result<(), Error>> {
        let child = child.to_owned();
        let stored = self.mail(parent, None, |ack| Mail::SubagentGoesOn(child, ack));
        Box::pin(async {
            match stored.await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            }
        })
    }
}
