//! Work that is cut short: by a crash, by a cancel, or by the host's own failure.

use std::{borrow::Borrow, ops::ControlFlow::Break};

use outboard_api::ErrorCode;

use crate::{
    CallId, Effect, EndReason, Engine, Entry, Mode, Notice, Record, Settings, TurnError,
    calls::Work,
    fold::{Stage, State},
    turn::Flow,
};

/// How long a cancelled call may take to stop before the turn ends without it.
const GRACE_MS: u64 = 10_000;

/// The records are not a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corrupt {
    #[error("the journal does not begin with the session's creation or a compaction")]
    NoStart,
    #[error("record {found} of the journal follows record {after}")]
    Gap { after: u64, found: u64 },
}

impl Engine {
    /// Replays a journal from its first record or from any [`Entry::snapshot`]. Nothing happens until the first
    /// input, which should be [`Input::Resume`](crate::Input::Resume).
    pub fn load(
        settings: Settings,
        records: impl IntoIterator<Item: Borrow<Record>>,
    ) -> Result<Self, Corrupt> {
        let mut records = records.into_iter().peekable();
        let first: &Record = records.peek().ok_or(Corrupt::NoStart)?.borrow();
        let mut state = match &first.entry {
            Entry::Created { model, .. } => State::new(model.clone()),
            entry => State::new((*entry.snapshot().ok_or(Corrupt::NoStart)?.0.model).clone()),
        };
        let mut head = first.seq.saturating_sub(1);
        for record in records {
            let record: &Record = record.borrow();
            if head.checked_add(1) != Some(record.seq) {
                return Err(Corrupt::Gap { after: head, found: record.seq });
            }
            state.apply(record);
            head = record.seq;
        }
        Ok(Self::with_state(settings, state, head))
    }

    /// Hands the host the calls that the journal says were started and that it does not know of.
    pub(crate) fn rejoin_started_calls(&mut self) {
        for call in self.calls_where(|stage| matches!(stage, Stage::Started { .. })) {
            if !self.work.contains_key(&call) {
                self.run(call, true);
            }
        }
    }

    pub(crate) fn cancel(&mut self) {
        self.abort_model();
        if !self.inbox.compactions.is_empty() {
            let error = TurnError::new(ErrorCode::Cancelled, "the compaction was cancelled");
            self.give_up_requested_compaction(error);
        } else if self.state.turn.is_none() {
            // After a restart, a message and the cancel that was meant for it arrive together.
            let _ = self.start_turn();
        }
        if self.state.turn.is_some_and(|turn| !turn.cancelling) {
            self.emit(Entry::Cancelling);
            // At once, so that the next inbox item meets the same state after a restart as it would have without one.
            if self.mode() != Mode::Supervised {
                let _ = self.finish_cancelling();
            }
        }
    }

    /// Ends a cancelled turn as soon as each call has a result.
    pub(crate) fn finish_cancelling(&mut self) -> Flow {
        self.rejoin_started_calls();
        self.abort_work();
        self.close_unstarted_calls("The turn was cancelled");
        let abandon_at = *self.abandon_at.get_or_insert(self.now.after_ms(GRACE_MS));
        if !self.state.calls.is_empty() && self.now < abandon_at {
            return Break(());
        }
        self.close_started_calls("The turn was cancelled and this call did not stop in time");
        let (reason, error) = self.reason_for_stopping();
        let text = match reason {
            EndReason::Limit => {
                "Your last turn was stopped at its time limit, with its work unfinished."
            }
            _ => "The user cancelled your last turn. Do not go on with that work unless they ask.",
        };
        self.notify(Notice::tagged(text));
        self.end_turn(reason, error)
    }

    pub(crate) fn fail(&mut self, error: TurnError) {
        self.abort_model();
        self.abort_work();
        self.close_unstarted_calls("The turn failed");
        self.close_started_calls("The turn failed while this call ran");
        self.give_up_requested_compaction(error.clone());
        if self.state.turn.is_some() {
            self.fail_turn(error);
        }
    }

    fn abort_work(&mut self) {
        for (call, work) in self.work.iter_mut().filter(|(_, work)| **work != Work::Aborting) {
            *work = Work::Aborting;
            self.output.effects.push(Effect::AbortCall { call: *call });
        }
    }

    fn close_unstarted_calls(&mut self, why: &str) {
        let is_unstarted =
            |stage: &Stage| !matches!(stage, Stage::Started { .. } | Stage::Finished(_));
        for call in self.calls_where(is_unstarted) {
            self.refuse(call, format!("{why} before this call started, so nothing was run."));
        }
    }

    fn close_started_calls(&mut self, why: &str) {
        for call in self.calls_where(|stage| matches!(stage, Stage::Started { .. })) {
            let advice = "Check what it did before you repeat it.";
            self.refuse(call, format!("{why}, so its outcome is unknown. {advice}"));
        }
    }

    fn calls_where(&self, wanted: impl Fn(&Stage) -> bool) -> Vec<CallId> {
        self.state.calls.iter().filter(|call| wanted(&call.stage)).map(|call| call.id).collect()
    }
}
