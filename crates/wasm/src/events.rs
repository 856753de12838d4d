//! The backend's events, with the fields that only this module's protocol has.

use std::mem;

use outboard_api::EventKind;
use outboard_engine::{Entry, Record, event_of};
use serde_json::{Value, json};

/// Takes each of a session's records once, in order.
pub(crate) struct Events {
    session: String,
    /// The turn's last reply, joined to the cut-off replies that it goes on from.
    answer: String,
    is_cut_off: bool,
}

impl Events {
    pub(crate) fn new(session: &str) -> Self {
        Self { session: session.to_owned(), answer: String::new(), is_cut_off: false }
    }

    pub(crate) fn of(&mut self, record: &Record) -> Option<Value> {
        let event = event_of(&self.session, record.clone())?;
        let mut json = json!(event);
        json["time"] = (record.at.0 / 1000).into();
        match event.kind {
            EventKind::AgentMessage { text, calls, unfinished, .. } => {
                if !mem::replace(&mut self.is_cut_off, unfinished && calls.is_empty()) {
                    self.answer.clear();
                }
                self.answer.push_str(&text);
            }
            EventKind::TurnEnded { .. } => {
                json["text"] = mem::take(&mut self.answer).into();
                self.is_cut_off = false;
            }
            _ => {}
        }
        match record.entry {
            Entry::Retrying { step, .. } | Entry::Refused { step, .. } => {
                json["step"] = json!(step)
            }
            Entry::Overflowed { step, .. } | Entry::Dropped { step, .. } => {
                json["step"] = json!(step)
            }
            Entry::SummaryFailed { .. } => json["step"] = Value::Null,
            _ => {}
        }
        Some(json)
    }
}
