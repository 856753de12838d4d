use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{EndReason, Status, Timestamp, setters};

/// Which sessions to list. All the conditions must hold.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SessionFilter {
    /// Only those in this status.
    pub status: Option<Status>,
    /// Only the subagents of this session.
    pub parent: Option<String>,
    /// Only those that are nobody's subagent.
    pub roots_only: bool,
    /// Only those with all these labels.
    pub metadata: BTreeMap<String, String>,
    /// Only those whose last turn ended for this reason.
    pub last_turn: Option<EndReason>,
    /// Only those that were made after this time.
    pub created_after: Option<Timestamp>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many: 100 by default, and 1000 at most.
    pub limit: Option<usize>,
}

impl SessionFilter {
    setters! {
        status: Status, parent: impl Into<String>, last_turn: EndReason, created_after: Timestamp,
        after: impl Into<String>, limit: usize,
    }

    /// Leaves out subagents.
    #[must_use]
    pub fn roots_only(self) -> Self {
        Self { roots_only: true, ..self }
    }

    /// Keeps only those with this label.
    #[must_use]
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }
}

/// Part of a list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "{T}Page"))]
#[non_exhaustive]
pub struct Page<T> {
    /// This part.
    pub data: Vec<T>,
    /// The cursor of the next part, if there may be one.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// A page of `data`.
    pub fn new(data: Vec<T>, next: Option<String>) -> Self {
        Self { data, next }
    }
}
