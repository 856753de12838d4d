//! What arrives from outside. An item stays in the stored inbox until the output that deals with it is stored.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::ControlFlow::{Break, Continue},
};

use outboard_models::{Effort, Image, Model, ToolResult};
use serde::{Deserialize, Serialize};

use crate::{CallId, Engine, Entry, MessageRef, Observation, tools::ToolSearch, turn::Flow};

/// How many consumed ids are remembered, for a host that reads an item again before its deletion is committed.
const REMEMBERED_IDS: usize = 64;

/// One item of a session's inbox. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InboxItem {
    /// Unique in the session.
    pub id: String,
    pub body: Inbound,
}

/// Something sent to a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inbound {
    /// A user's message. One that changes `model` or `effort` always waits for a turn of its own.
    Message {
        text: String,
        images: Vec<Image>,
        when_busy: WhenBusy,
        model: Option<Model>,
        effort: Option<Effort>,
    },
    /// End the turn and any compaction. Messages still in the inbox then start the next turn.
    Cancel,
    /// Compact at the next safe point.
    Compact,
    /// Answers a parked call. It is dropped unless [`Engine::check_answer`] accepts it.
    Answer {
        call: CallId,
        answer: Answer,
    },
    Observed(Observation),
}

/// What becomes of a message that arrives during a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenBusy {
    /// It joins that turn at its next safe point.
    Steer,
    /// It starts a turn of its own afterwards.
    Queue,
}

/// The answer to a parked call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approve,
    Deny {
        /// Passed on to the model.
        reason: Option<String>,
    },
    Result(ToolResult),
}

/// The stored items that wait for a safe point.
#[derive(Default)]
pub(crate) struct Inbox {
    steering: VecDeque<Message>,
    queued: VecDeque<Message>,
    /// The ids of requests to compact.
    pub(crate) compactions: Vec<String>,
    arrivals: u64,
    /// The ids of the items above, and of those in `consumed`.
    known: BTreeSet<String>,
    consumed: VecDeque<String>,
}

struct Message {
    arrival: u64,
    id: String,
    text: String,
    images: Vec<Image>,
    model: Option<Model>,
    effort: Option<Effort>,
}

impl Inbox {
    pub(crate) fn has_messages(&self) -> bool {
        !self.steering.is_empty() || !self.queued.is_empty()
    }

    pub(crate) fn has_steering(&self) -> bool {
        !self.steering.is_empty()
    }

    pub(crate) fn steering(&self) -> impl Iterator<Item = MessageRef<'_>> {
        self.steering.iter().map(|Message { id, text, images, .. }| MessageRef { id, text, images })
    }

    fn take_oldest(&mut self) -> Option<Message> {
        let arrival = |messages: &VecDeque<Message>| {
            messages.front().map_or(u64::MAX, |message| message.arrival)
        };
        if arrival(&self.steering) < arrival(&self.queued) {
            self.steering.pop_front()
        } else {
            self.queued.pop_front()
        }
    }
}

impl Engine {
    pub(crate) fn accept(&mut self, InboxItem { id, body }: InboxItem) {
        if !self.inbox.known.insert(id.clone()) {
            return;
        }
        match body {
            Inbound::Message { text, images, when_busy, model, effort } => {
                self.inbox.arrivals += 1;
                let message =
                    Message { arrival: self.inbox.arrivals, id, text, images, model, effort };
                if when_busy == WhenBusy::Steer && !self.changes_model(&message) {
                    return self.inbox.steering.push_back(message);
                }
                return self.inbox.queued.push_back(message);
            }
            Inbound::Compact => return self.inbox.compactions.push(id),
            Inbound::Cancel => self.cancel(),
            Inbound::Answer { call, answer } => self.answer(call, answer),
            Inbound::Observed(observation) => self.observe(observation),
        }
        self.consume(id);
    }

    /// Begins a turn with the oldest message. Finding none and going idle are one step.
    pub(crate) fn start_turn(&mut self) -> Flow {
        let Some(message) = self.inbox.take_oldest() else {
            return Break(());
        };
        self.tool_search = ToolSearch::NotAsked;
        if self.changes_model(&message) {
            let model = message.model.clone().unwrap_or_else(|| self.model().clone());
            self.emit(Entry::ModelChanged { model, effort: message.effort.or(self.state.effort) });
            // A message that named the old model now asks for a change, so it needs a turn of its own.
            for waiting in std::mem::take(&mut self.inbox.steering) {
                let queue = if self.changes_model(&waiting) {
                    &mut self.inbox.queued
                } else {
                    &mut self.inbox.steering
                };
                queue.insert(
                    queue.partition_point(|other| other.arrival < waiting.arrival),
                    waiting,
                );
            }
        }
        self.emit(Entry::TurnStarted);
        self.send_notices();
        self.journal_message(message);
        Continue(())
    }

    pub(crate) fn take_steering(&mut self) {
        while let Some(message) = self.inbox.steering.pop_front() {
            self.journal_message(message);
        }
    }

    pub(crate) fn take_steering_message(&mut self, id: &str) {
        let index = self.inbox.steering.iter().position(|message| message.id == id);
        if let Some(message) = index.and_then(|index| self.inbox.steering.remove(index)) {
            self.journal_message(message);
        }
    }

    pub(crate) fn consume(&mut self, id: String) {
        if self.inbox.consumed.len() == REMEMBERED_IDS
            && let Some(oldest) = self.inbox.consumed.pop_front()
        {
            self.inbox.known.remove(&oldest);
        }
        self.inbox.consumed.push_back(id.clone());
        self.output.consumed.push(id);
    }

    fn journal_message(&mut self, Message { id, text, images, .. }: Message) {
        self.consume(id.clone());
        self.emit(Entry::UserMessage { id, text, images });
    }

    fn changes_model(&self, message: &Message) -> bool {
        message.model.as_ref().is_some_and(|model| model != self.model())
            || message.effort.is_some_and(|effort| Some(effort) != self.state.effort)
    }
}
