//! What arrives from outside. An item stays in the stored inbox until the output that deals with it is stored.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::ControlFlow::{Break, Continue},
};

use outboard_models::{Effort, Image, Model, ToolResult};
use serde::{Deserialize, Serialize};

use crate::{
    CallId, Engine, Entry, MessageRef, Observation, fold::State, tools::ToolSearch, turn::Flow,
};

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
    /// Answers a waiting call. It is dropped unless [`Engine::check_answer`] accepts it.
    Answer { call: CallId, answer: Answer },
    /// Journaled as soon as it is read.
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
    Deny { reason: Option<String> },
    Result(ToolResult),
}

/// The stored items that wait for a safe point.
#[derive(Default)]
pub(crate) struct Inbox {
    /// Oldest first.
    pub(crate) messages: VecDeque<Message>,
    /// The ids of requests to compact.
    pub(crate) compactions: Vec<String>,
    /// The ids of the items above, and of those in `consumed`.
    known: BTreeSet<String>,
    consumed: VecDeque<String>,
}

pub(crate) struct Message {
    /// Whether it joins the turn under way.
    steers: bool,
    id: String,
    text: String,
    images: Vec<Image>,
    model: Option<Model>,
    effort: Option<Effort>,
}

impl Inbox {
    pub(crate) fn has_steering(&self) -> bool {
        self.steering().next().is_some()
    }

    pub(crate) fn steering(&self) -> impl Iterator<Item = MessageRef<'_>> {
        let steering = self.messages.iter().filter(|message| message.steers);
        steering.map(|Message { id, text, images, .. }| MessageRef { id, text, images })
    }
}

impl Message {
    fn changes_model(&self, state: &State) -> bool {
        self.model.as_ref().is_some_and(|model| *model != *state.model)
            || self.effort.is_some_and(|effort| Some(effort) != state.effort)
    }
}

impl Engine {
    pub(crate) fn accept(&mut self, InboxItem { id, body }: InboxItem) {
        if !self.inbox.known.insert(id.clone()) {
            return;
        }
        match body {
            Inbound::Message { text, images, when_busy, model, effort } => {
                let mut message = Message { steers: false, id, text, images, model, effort };
                message.steers =
                    when_busy == WhenBusy::Steer && !message.changes_model(&self.state);
                return self.inbox.messages.push_back(message);
            }
            Inbound::Compact => return self.inbox.compactions.push(id),
            Inbound::Cancel => self.cancel(),
            Inbound::Answer { call, answer } => self.answer(call, answer),
            Inbound::Observed(observation) => self.observe(observation),
        }
        self.consume(id);
    }

    /// Begins a turn with the oldest message.
    pub(crate) fn start_turn(&mut self) -> Flow {
        let Some(message) = self.inbox.messages.pop_front() else { return Break(()) };
        self.tool_search = ToolSearch::NotAsked;
        if message.changes_model(&self.state) {
            let model = message.model.clone().unwrap_or_else(|| self.model().clone());
            self.emit(Entry::ModelChanged { model, effort: message.effort.or(self.state.effort) });
            // A message that named the old model now asks for a change, so it needs a turn of its own.
            for waiting in &mut self.inbox.messages {
                waiting.steers &= !waiting.changes_model(&self.state);
            }
        }
        self.emit(Entry::TurnStarted);
        self.send_notices();
        self.journal_message(message);
        Continue(())
    }

    pub(crate) fn take_steering(&mut self) {
        while self.take_steering_message(None) {}
    }

    /// Journals the steering message with this id, or else the oldest. Returns whether there was one.
    pub(crate) fn take_steering_message(&mut self, id: Option<&str>) -> bool {
        let messages = &mut self.inbox.messages;
        let index = messages.iter().position(|it| it.steers && id.is_none_or(|id| it.id == id));
        let Some(message) = index.and_then(|index| messages.remove(index)) else { return false };
        self.journal_message(message);
        true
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
}
