//! How long a turn has taken. The clock is paused while the turn waits only for approvals and client results.

use outboard_api::ErrorCode;
use serde::{Deserialize, Serialize};

use crate::{
    EndReason, Engine, Entry, Record, Timestamp, TurnError,
    fold::{Stage, State},
};

/// Stored in snapshots, of which none is taken while a call is open or the turn is being stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// The start of the turn, plus the time that the clock was paused.
    began: Option<Timestamp>,
    #[serde(skip)]
    stopped: Option<Timestamp>,
    /// The limit that the turn ran into, in seconds.
    #[serde(skip)]
    exceeded: Option<u32>,
}

impl Engine {
    pub(crate) fn turn_deadline(&self) -> Option<Timestamp> {
        let (clock, turn) = (self.state.clock, self.state.turn?);
        let deadline = clock.began?.after_ms(u64::from(self.settings.seconds_per_turn?) * 1000);
        (clock.stopped.is_none() && !turn.cancelling).then_some(deadline)
    }

    /// From here on the turn stops like one that is cancelled.
    pub(crate) fn stop_if_overdue(&mut self) {
        if let Some(seconds) = self.settings.seconds_per_turn
            && self.turn_deadline().is_some_and(|deadline| deadline <= self.now)
        {
            self.abort_model();
            self.emit(Entry::TimedOut { seconds });
        }
    }

    /// How a turn that has been stopped ends.
    pub(crate) fn reason_for_stopping(&self) -> (EndReason, Option<TurnError>) {
        let Some(seconds) = self.state.clock.exceeded else { return (EndReason::Cancelled, None) };
        let advice = "send a message to go on, or raise `limits.seconds_per_turn`";
        let message = format!("the turn reached its limit of {seconds} s; {advice}");
        (EndReason::Limit, Some(TurnError::new(ErrorCode::TimeLimit, message)))
    }
}

impl State {
    /// Comes after the record has been applied.
    pub(crate) fn update_clock(&mut self, Record { at, entry, .. }: &Record) {
        if self.turn.is_none() {
            self.clock = Clock::default();
            return;
        }
        let paused = self.clock.stopped.map_or(0, |stopped| at.0.saturating_sub(stopped.0));
        self.clock.began = Some(self.clock.began.map_or(*at, |began| Timestamp(began.0 + paused)));
        self.clock.stopped = self.only_waits_for_answers().then_some(*at);
        if let Entry::TimedOut { seconds } = entry {
            self.clock.exceeded = Some(*seconds);
        }
    }

    fn only_waits_for_answers(&self) -> bool {
        let mut waits = false;
        for call in &self.calls {
            match call.stage {
                Stage::Waiting(_) => waits = true,
                Stage::Started { .. } if call.subagent_waits => waits = true,
                Stage::Started { .. } | Stage::Approved => return false,
                Stage::New | Stage::Finished(_) => {}
            }
        }
        waits
    }
}
