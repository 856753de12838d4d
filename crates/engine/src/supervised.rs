//! Supervised sessions: another harness runs the loop, the model and the tools. The engine keeps their inbox, turns,
//! limits and journal. Its host passes messages on, and reports what the harness did.

use std::{mem, ops::ControlFlow::Break};

use outboard_api::ErrorCode;
use outboard_models::{Image, Reply, ToolResult};
use serde_json::Value;

use crate::{
    CallId, EndReason, Engine, Entry, Observation, Record, Snapshot, TurnError, fold::State,
    mode::ModeState, turn::Flow,
};

/// How many calls may be without a result. Past that, the oldest are closed.
const MAX_OPEN_CALLS: usize = 1024;

/// How many records make a snapshot worth its size, which is mostly that of the instructions.
const SNAPSHOT_AFTER: u64 = 32;

/// What a harness did. All but a checkpoint is dropped between turns.
#[derive(Debug)]
pub enum HarnessEvent {
    /// It put the steering message with this id in its conversation.
    Took { id: String },
    /// Its model replied, and it began the reply's calls. The usage is only shown: totals come from
    /// [`Observation::ModelUsed`], which also covers requests that led to no reply.
    Replied(Reply),
    /// The call with this [`wire_id`](outboard_models::Call::wire_id) has its result.
    CallFinished { wire_id: String, result: ToolResult },
    /// It will ask its model again.
    Retrying { attempt: u32, delay_ms: u64, error: TurnError },
    /// It died, and is started again after `delay_ms`.
    Restarted { attempt: u32, delay_ms: u64, error: TurnError },
    /// The turn is over. A cancel or a limit that was reached takes the place of the error.
    Ended(Option<TurnError>),
    /// The supervisor's state. It is stored with the events before it, so that those are not reported twice.
    Checkpoint(Value),
}

/// A user's message, for the host to pass on.
#[derive(Clone, Copy, Debug)]
pub struct MessageRef<'a> {
    /// Its inbox item's id.
    pub id: &'a str,
    pub text: &'a str,
    pub images: &'a [Image],
}

/// The open turn of a supervised session.
#[derive(Clone, Debug)]
pub struct SupervisedTurn<'a> {
    /// The last message that entered the conversation.
    pub last: MessageRef<'a>,
    /// Whether a reply has followed it.
    pub is_answered: bool,
    /// Messages that stay in the inbox until [`HarnessEvent::Took`], oldest first.
    pub steering: Vec<MessageRef<'a>>,
    /// Whether the host is to stop the harness's work, and then report [`HarnessEvent::Ended`].
    pub cancelling: bool,
}

/// What the journal of a supervised session adds up to. The conversation is the harness's to keep.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Supervision {
    checkpoint: Value,
    last: (String, String, Vec<Image>),
    is_answered: bool,
    calls: Vec<HarnessCall>,
    /// Model requests in this turn.
    requests: u32,
    /// The `seq` of the last snapshot.
    snapshot: u64,
}

#[derive(Clone, Debug, PartialEq)]
struct HarnessCall {
    id: CallId,
    wire_id: String,
    name: String,
}

impl Engine {
    /// The last [`HarnessEvent::Checkpoint`]; `None` unless the session is supervised.
    pub fn checkpoint(&self) -> Option<&Value> {
        Some(&self.state.mode.supervision()?.checkpoint)
    }

    /// `None` between turns, and unless the session is supervised.
    pub fn supervised_turn(&self) -> Option<SupervisedTurn<'_>> {
        let (supervision, turn) = (self.state.mode.supervision()?, self.state.turn?);
        let (id, text, images) = &supervision.last;
        Some(SupervisedTurn {
            last: MessageRef { id, text, images },
            is_answered: supervision.is_answered,
            steering: self.inbox.steering().collect(),
            cancelling: turn.cancelling,
        })
    }

    /// Why the harness may not call its model now, beside the requests that are `in_flight`.
    pub fn harness_request_refusal(&self, in_flight: u32) -> Option<TurnError> {
        match (self.state.mode.supervision(), self.state.turn) {
            (Some(supervision), Some(turn)) if !turn.cancelling => {
                self.limit_after(supervision.requests.saturating_add(in_flight))
            }
            _ => Some(TurnError::new(ErrorCode::Cancelled, "the turn is over")),
        }
    }

    pub(crate) fn advance_supervised(&mut self) -> Flow {
        if self.state.turn.is_some() {
            return Break(());
        }
        if let Some(supervision) = self.state.mode.supervision()
            && self.head - supervision.snapshot >= SNAPSHOT_AFTER
        {
            let snapshot = Snapshot(State { mode: ModeState::Native, ..self.state.clone() });
            let checkpoint = supervision.checkpoint.clone();
            self.emit(Entry::Supervised { checkpoint, snapshot: Some(Box::new(snapshot)) });
        }
        self.start_turn()?;
        match self.cost_limit() {
            Some(limit) => self.end_turn(EndReason::Limit, Some(limit)),
            None => Break(()),
        }
    }

    pub(crate) fn handle_harness_event(&mut self, event: HarnessEvent) {
        let Some(supervision) = self.state.mode.supervision() else { return };
        let turn = self.state.turn;
        match event {
            HarnessEvent::Checkpoint(checkpoint) => self.emit(Entry::checkpoint(checkpoint)),
            _ if turn.is_none() => {}
            HarnessEvent::Took { id } => _ = self.take_steering_message(Some(&id)),
            HarnessEvent::Replied(reply) => {
                let names: Vec<_> = reply.calls().map(|call| call.name.clone()).collect();
                self.replied(reply);
                let seq = self.head;
                for (index, name) in names.into_iter().enumerate() {
                    let call = CallId::new(seq, index);
                    self.emit(Entry::CallStarted { call, name, boot: None, input: None });
                }
                self.close_harness_calls(MAX_OPEN_CALLS, "The harness gave no result");
            }
            HarnessEvent::CallFinished { wire_id, result } => {
                if let Some(call) = supervision.calls.iter().find(|call| call.wire_id == wire_id) {
                    let (call, name) = (call.id, call.name.clone());
                    self.emit(Entry::CallFinished { call, name, result });
                }
            }
            HarnessEvent::Retrying { attempt, delay_ms, error } => {
                self.observe(Observation::ModelRetrying { attempt, delay_ms, error });
            }
            HarnessEvent::Restarted { attempt, delay_ms, error } => {
                self.close_harness_calls(0, "The harness died while this call ran");
                self.emit(Entry::HarnessRestarted { attempt, delay_ms, error });
            }
            HarnessEvent::Ended(error) => {
                let (reason, error) = match (error, self.harness_request_refusal(0)) {
                    _ if turn.is_some_and(|turn| turn.cancelling) => self.reason_for_stopping(),
                    (None, _) => (EndReason::Done, None),
                    (Some(_), Some(limit)) => (EndReason::Limit, Some(limit)),
                    (Some(error), None) => return self.fail_turn(error),
                };
                let _ = self.end_turn(reason, error);
            }
        }
    }

    /// Closes all but the newest `keep` of the calls that have no result.
    pub(crate) fn close_harness_calls(&mut self, keep: usize, why: &str) {
        let Some(Supervision { calls, .. }) = self.state.mode.supervision() else { return };
        let surplus = calls[..calls.len().saturating_sub(keep)].to_vec();
        for HarnessCall { id, name, .. } in surplus {
            let result = ToolResult::error(format!("{why}, so its outcome is unknown."));
            self.emit(Entry::CallFinished { call: id, name, result });
        }
    }
}

impl State {
    /// Returns whether the record needs no more applying, because a supervised session gives it a meaning of its own.
    pub(crate) fn apply_supervised(&mut self, record: &Record) -> bool {
        if let Entry::Supervised { snapshot, .. } = &record.entry {
            if let Some(Snapshot(state)) = snapshot.as_deref() {
                let supervision = Supervision { snapshot: record.seq, ..Supervision::default() };
                *self = State { mode: ModeState::Supervised(supervision.into()), ..state.clone() };
            } else if self.mode == ModeState::Native {
                self.mode = ModeState::Supervised(Box::default());
            }
        }
        let ModeState::Supervised(supervision) = &mut self.mode else { return false };
        match &record.entry {
            Entry::Supervised { checkpoint, .. } => supervision.checkpoint = checkpoint.clone(),
            Entry::UserMessage { id, text, images } => {
                (supervision.last, supervision.is_answered) =
                    ((id.clone(), text.clone(), images.clone()), false);
            }
            Entry::Replied { step, reply, .. } => {
                supervision.is_answered = true;
                for (index, call) in reply.calls().enumerate() {
                    let id = CallId::new(record.seq, index);
                    let (wire_id, name) = (call.wire_id.clone(), call.name.clone());
                    supervision.calls.push(HarnessCall { id, wire_id, name });
                }
                self.turn.iter_mut().for_each(|turn| turn.steps = *step);
            }
            Entry::CallFinished { call, .. } => supervision.calls.retain(|open| open.id != *call),
            Entry::Retrying { .. } => {}
            Entry::Observed(Observation::ModelUsed { .. }) => {
                supervision.requests = supervision.requests.saturating_add(1);
                return false;
            }
            Entry::TurnStarted => {
                let Supervision { checkpoint, snapshot, .. } = mem::take(&mut **supervision);
                **supervision = Supervision { checkpoint, snapshot, ..Supervision::default() };
                return false;
            }
            _ => return false,
        }
        true
    }
}
