//! The turn, from a message until the model stops.

use std::ops::ControlFlow::{self, Break, Continue};

use outboard_api::ErrorCode;
use outboard_models::Reply;

use crate::{
    EndReason, Engine, Entry, Mode, TurnError,
    engine::RequestKind,
    fold::{Outcome, Turn},
};

/// How many replies in a row may be broken, cut off or empty.
const MAX_UNUSABLE_REPLIES: u32 = 3;

/// `Continue` when there may be more to do now, `Break` when the engine must wait for its next input.
pub(crate) type Flow = ControlFlow<()>;

impl Engine {
    /// Does the next thing. It looks only at where the session stands, never at how it got there, so the same code
    /// goes on after an input and after a crash.
    pub(crate) fn advance(&mut self) -> Flow {
        self.stop_if_overdue();
        if self.mode() == Mode::Supervised {
            return self.advance_supervised();
        }
        if self.request.is_some() {
            return self.await_request();
        }
        if self.state.retry.is_some_and(|retry| retry.due > self.now) {
            return Break(());
        }
        let Some(turn) = self.state.turn else {
            return if self.inbox.compactions.is_empty() {
                self.find_tools()?;
                self.start_turn()
            } else {
                self.compact_between_turns()
            };
        };
        if turn.cancelling {
            return self.finish_cancelling();
        }
        if !self.state.calls.is_empty() {
            return self.run_calls();
        }
        let error = reason_to_give_up(turn, self.state.refusal.as_deref());
        if self.mode() == Mode::Guided {
            return match error {
                Some(error) => self.end_turn(EndReason::Error, Some(error)),
                None => self.advance_probe().unwrap_or(Break(())),
            };
        }

        // A safe point: nothing is in flight, and every call has its result.
        let limit = self.limit();
        if turn.outcome == Outcome::Done && (limit.is_some() || !self.inbox.has_steering()) {
            return self.end_turn(EndReason::Done, None);
        }
        if error.is_some() {
            return self.end_turn(EndReason::Error, error);
        }
        if limit.is_some() {
            return self.end_turn(EndReason::Limit, limit);
        }
        self.ask_to_continue(turn.outcome);
        self.send_notices();
        self.take_steering();
        if let Some(flow) = self.advance_probe() {
            return flow;
        }
        match self.reason_to_compact() {
            Some(cause) => self.request_summary(cause),
            None => self.request_step(),
        }
    }

    pub(crate) fn request_step(&mut self) -> Flow {
        let max_output = self.step_output_limit();
        self.send_request(RequestKind::Step, None, self.state.effort, max_output)
    }

    pub(crate) fn replied(&mut self, reply: Reply) {
        let cost = self.state.model.cost(&reply.usage);
        self.emit(Entry::Replied { step: self.state.next_step(), reply, cost });
    }

    pub(crate) fn end_turn(&mut self, reason: EndReason, error: Option<TurnError>) -> Flow {
        self.abandon_at = None;
        self.close_harness_calls(0, "The turn ended while this call ran");
        self.emit(Entry::TurnEnded { reason, error });
        self.drop_forgotten_items();
        Continue(())
    }

    /// The error may also be a limit that the host ran into.
    pub(crate) fn fail_turn(&mut self, error: TurnError) {
        let is_limit = matches!(error.error_code(), ErrorCode::CostLimit | ErrorCode::StepLimit);
        let reason = if is_limit { EndReason::Limit } else { EndReason::Error };
        let _ = self.end_turn(reason, Some(error));
    }

    /// The limit on steps or cost that keeps the turn from making another request.
    pub(crate) fn limit(&self) -> Option<TurnError> {
        self.limit_after(self.step())
    }

    pub(crate) fn limit_after(&self, steps: u32) -> Option<TurnError> {
        if steps < self.settings.steps_per_turn {
            return self.cost_limit();
        }
        let advice = "send a message to go on, or raise `limits.steps_per_turn`";
        let message = format!("the turn reached its limit of {steps} steps; {advice}");
        Some(TurnError::new(ErrorCode::StepLimit, message))
    }
}

/// Why asking the model again would be of no use.
fn reason_to_give_up(turn: Turn, refusal: Option<&str>) -> Option<TurnError> {
    let Turn { outcome, unusable_replies, .. } = turn;
    let (code, what, advice) = match outcome {
        Outcome::Refused => {
            let why = refusal.map(|why| format!(" ({why})")).unwrap_or_default();
            let advice = "reword the request or change `model`";
            let message = format!("the model refused to go on{why}; {advice}");
            return Some(TurnError::new(ErrorCode::Refused, message));
        }
        _ if unusable_replies < MAX_UNUSABLE_REPLIES => return None,
        Outcome::CutOff => {
            (ErrorCode::OutputLimit, "were cut off at the output limit", "ask for less at once")
        }
        Outcome::Empty => (ErrorCode::EmptyReply, "were empty", "send a message to try again"),
        _ => (
            ErrorCode::InvalidToolCalls,
            "held only tool calls that could not be run",
            "send a message to try again",
        ),
    };
    let message =
        format!("the model's last {unusable_replies} replies {what}; {advice}, or change `model`");
    Some(TurnError::new(code, message))
}
