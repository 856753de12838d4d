//! Sessions whose loop is another harness's. The engine keeps their inbox, turns, limits and journal, but calls no
//! model and runs no tool: its host passes messages on, and reports what the harness did.

use std::{mem, ops::ControlFlow::Break};

use outboard_models::{Image, Reply, ToolResult};
use serde_json::Value;

use crate::{
    CallId, EndReason, Engine, Entry, Observation, Record, Snapshot, TurnError, fold::State,
    turn::Flow,
};

/// How many calls may be without a result. Past that, the oldest are closed.
const MAX_OPEN_CALLS: usize = 1024;

/// How many records make a snapshot worth its size, which is mostly that of the instructions.
const SNAPSHOT_AFTER: u64 = 32;

/// What a harness did. All but a checkpoint is dropped between turns.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant explains the fields whose names do not")]
pub enum Report {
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
    /// Where the host stands. Stored with the reports before it, it keeps those from being made twice.
    Checkpoint(Value),
}

/// A user's message, for the host to pass on.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    /// Its inbox item's id.
    pub id: &'a str,
    /// Its text.
    pub text: &'a str,
    /// Its images.
    pub images: &'a [Image],
}

/// The open turn of a relayed session.
#[derive(Clone, Debug)]
pub struct RelayedTurn<'a> {
    /// The last message that entered the conversation.
    pub last: Offer<'a>,
    /// Whether a reply has followed it.
    pub is_answered: bool,
    /// Messages that stay in the inbox until [`Report::Took`], oldest first.
    pub steering: Vec<Offer<'a>>,
    /// Whether the host is to stop the harness's work, and then report [`Report::Ended`].
    pub cancelling: bool,
}

/// What the journal of a relayed session adds up to. The conversation is the harness's to keep.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Relay {
    checkpoint: Value,
    last: (String, String, Vec<Image>),
    is_answered: bool,
    calls: Vec<RelayedCall>,
    /// Model requests in this turn.
    requests: u32,
    /// The `seq` of the last snapshot.
    snapshot: u64,
}

#[derive(Clone, Debug, PartialEq)]
struct RelayedCall {
    id: CallId,
    wire_id: String,
    name: String,
}

impl Engine {
    /// The system prompt that the session was created with.
    pub fn system(&self) -> &str {
        &self.state.system
    }

    /// The last [`Report::Checkpoint`]; `None` unless the session is relayed.
    pub fn checkpoint(&self) -> Option<&Value> {
        Some(&self.state.relay.as_ref()?.checkpoint)
    }

    /// `None` between turns, and unless the session is relayed.
    pub fn relayed_turn(&self) -> Option<RelayedTurn<'_>> {
        let (relay, turn) = (self.state.relay.as_ref()?, self.state.turn?);
        let (id, text, images) = &relay.last;
        Some(RelayedTurn {
            last: Offer { id, text, images },
            is_answered: relay.is_answered,
            steering: self.inbox.steering().collect(),
            cancelling: turn.cancelling,
        })
    }

    /// Why the harness may not call its model now, beside the requests that are `under_way`.
    pub fn refusal_to_relay(&self, under_way: u32) -> Option<TurnError> {
        match (&self.state.relay, self.state.turn) {
            (Some(relay), Some(turn)) if !turn.cancelling => self
                .step_limit(relay.requests.saturating_add(under_way))
                .or_else(|| self.money_limit()),
            _ => Some(TurnError::new("cancelled", "the turn is over")),
        }
    }

    pub(crate) fn advance_relayed(&mut self) -> Flow {
        if self.state.turn.is_some() {
            return Break(());
        }
        if let Some(relay) = &self.state.relay
            && self.head - relay.snapshot >= SNAPSHOT_AFTER
        {
            let snapshot = Snapshot(State { relay: None, ..self.state.clone() });
            let checkpoint = relay.checkpoint.clone();
            self.emit(Entry::Relayed { checkpoint, snapshot: Some(Box::new(snapshot)) });
        }
        self.start_turn()?;
        match self.money_limit() {
            Some(limit) => self.end_turn(EndReason::Limit, Some(limit)),
            None => Break(()),
        }
    }

    pub(crate) fn relay(&mut self, report: Report) {
        let Some(relay) = &self.state.relay else { return };
        let (step, turn) = (self.state.next_step(), self.state.turn);
        match report {
            Report::Checkpoint(checkpoint) => {
                self.emit(Entry::Relayed { checkpoint, snapshot: None })
            }
            _ if turn.is_none() => {}
            Report::Took { id } => self.take_steering_message(&id),
            Report::Replied(reply) => {
                let names: Vec<_> = reply.calls().map(|call| call.name.clone()).collect();
                let cost = self.state.model.cost(&reply.usage);
                self.emit(Entry::Replied { step, reply, cost });
                let seq = self.head;
                for (index, name) in names.into_iter().enumerate() {
                    self.emit(Entry::CallStarted {
                        call: CallId::new(seq, index),
                        name,
                        boot: None,
                    });
                }
                self.close_relayed_calls(MAX_OPEN_CALLS, "The harness gave no result");
            }
            Report::CallFinished { wire_id, result } => {
                if let Some(call) = relay.calls.iter().find(|call| call.wire_id == wire_id) {
                    let (call, name) = (call.id, call.name.clone());
                    self.emit(Entry::CallFinished { call, name, result });
                }
            }
            Report::Retrying { attempt, delay_ms, error } => {
                self.observe(Observation::ModelRetrying { attempt, delay_ms, error });
            }
            Report::Restarted { attempt, delay_ms, error } => {
                self.close_relayed_calls(0, "The harness died while this call ran");
                self.emit(Entry::HarnessRestarted { attempt, delay_ms, error });
            }
            Report::Ended(error) => {
                let (reason, error) = match (error, self.refusal_to_relay(0)) {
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
    pub(crate) fn close_relayed_calls(&mut self, keep: usize, why: &str) {
        let Some(Relay { calls, .. }) = self.state.relay.as_deref() else { return };
        let surplus = calls[..calls.len().saturating_sub(keep)].to_vec();
        for RelayedCall { id, name, .. } in surplus {
            let result = ToolResult::error(format!("{why}, so its outcome is unknown."));
            self.emit(Entry::CallFinished { call: id, name, result });
        }
    }
}

impl State {
    /// Returns whether the record needs no more applying, because a relayed session gives it a meaning of its own.
    pub(crate) fn apply_relayed(&mut self, record: &Record) -> bool {
        if let Entry::Relayed { checkpoint, snapshot } = &record.entry {
            if let Some(snapshot) = snapshot {
                let relay = Box::new(Relay { snapshot: record.seq, ..Relay::default() });
                *self = State { relay: Some(relay), ..snapshot.0.clone() };
            }
            self.relay.get_or_insert_default().checkpoint = checkpoint.clone();
        }
        let Some(relay) = &mut self.relay else { return false };
        match &record.entry {
            Entry::UserMessage { id, text, images } => {
                (relay.last, relay.is_answered) =
                    ((id.clone(), text.clone(), images.clone()), false);
            }
            Entry::Replied { step, reply, .. } => {
                relay.is_answered = true;
                relay.calls.extend(reply.calls().enumerate().map(|(index, call)| RelayedCall {
                    id: CallId::new(record.seq, index),
                    wire_id: call.wire_id.clone(),
                    name: call.name.clone(),
                }));
                self.turn.iter_mut().for_each(|turn| turn.steps = *step);
            }
            Entry::CallFinished { call, .. } => relay.calls.retain(|open| open.id != *call),
            Entry::Retrying { .. } => {}
            Entry::Observed(Observation::ModelUsed { .. }) => {
                relay.requests = relay.requests.saturating_add(1);
                return false;
            }
            Entry::TurnStarted => {
                let checkpoint = mem::take(&mut relay.checkpoint);
                **relay = Relay { checkpoint, snapshot: relay.snapshot, ..Relay::default() };
                return false;
            }
            _ => return false,
        }
        true
    }
}
