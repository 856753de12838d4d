//! Every call gets exactly one result.

use std::collections::HashSet;

use super::Checked;
use super::fields::ensure;
use crate::{Call, Part};

#[derive(Default)]
pub(super) struct Pairing {
    seen: HashSet<String>,
    open: Vec<Call>,
}

impl Pairing {
    pub(super) fn open(&mut self, id: &str, name: &str, input: serde_json::Value) -> Checked<Part> {
        ensure!(
            id.is_empty() || self.seen.insert(id.to_owned()),
            "tool call ids must be unique, but '{id}' repeats"
        );
        let call = Call { id: id.to_owned(), name: name.to_owned(), input };
        self.open.push(call.clone());
        Ok(Part::Call(call))
    }

    /// The oldest unanswered call with this id.
    pub(super) fn close(&mut self, id: &str) -> Option<Call> {
        Some(self.open.remove(self.open.iter().position(|call| call.id == id)?))
    }

    /// Refuses if a call is unanswered, with the API's own complaint and the ids.
    pub(super) fn check_all_answered(&self, complaint: &str) -> Checked {
        let ids: Vec<&str> = self.open.iter().map(|call| &*call.id).collect();
        ensure!(ids.is_empty(), "{complaint} {}", ids.join(", "));
        Ok(())
    }
}
