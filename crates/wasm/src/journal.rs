//! A session as lines of text. Each line is one transaction on the journal and the inbox, so a host that can append
//! a line can store a session. It is a stored format.

use std::{borrow::Cow, mem};

use outboard_engine::{InboxItem, Record};
use serde::{Deserialize, Serialize};

use crate::answer::Line;
use crate::error::{Code, Result};

#[derive(Serialize, Deserialize)]
struct Commit<'a> {
    records: Cow<'a, [Record]>,
    /// What joined the inbox. Beside a snapshot, all that is in it.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    queued: Cow<'a, [InboxItem]>,
    /// The ids of what left it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    consumed: Vec<String>,
}

/// The inbox, oldest first, and how it differs from what is stored.
#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) inbox: Vec<InboxItem>,
    /// How many of its items are stored.
    stored: usize,
    consumed: Vec<String>,
    ids_made: u64,
}

impl Journal {
    /// Reads stored lines, passes each record to `visit`, and returns the records since the last snapshot.
    pub(crate) fn read(
        lines: &[u8],
        mut visit: impl FnMut(&Record),
    ) -> Result<(Self, Vec<Record>)> {
        let lines = lines.strip_prefix("\u{feff}".as_bytes()).unwrap_or(lines);
        let (mut inbox, mut records) = (Vec::<InboxItem>::new(), Vec::new());
        for (index, line) in lines.split(|byte| *byte == b'\n').enumerate() {
            if line.trim_ascii().is_empty() {
                continue;
            }
            let commit: Commit = serde_json::from_slice(line).map_err(|error| {
                Code::BadJournal.error(format!(
                    "line {} of the journal is damaged, not UTF-8, or from a newer module: {error}",
                    index + 1
                ))
            })?;
            inbox.retain(|item| !commit.consumed.contains(&item.id));
            for record in commit.records.into_owned() {
                visit(&record);
                if record.entry.snapshot().is_some() {
                    records.clear();
                    inbox.clear();
                }
                records.push(record);
            }
            inbox.extend(commit.queued.into_owned());
        }
        Ok((Self { stored: inbox.len(), inbox, ..Self::default() }, records))
    }

    /// An id that no message of the session has had: one that left the inbox moved `head`.
    pub(crate) fn new_id(&mut self, head: u64) -> String {
        loop {
            self.ids_made += 1;
            let id = format!("msg_{head}_{}", self.ids_made);
            if self.inbox.iter().all(|item| item.id != id) {
                return id;
            }
        }
    }

    /// An item that is consumed before it was stored leaves no trace.
    pub(crate) fn consume(&mut self, id: String) {
        if let Some(index) = self.inbox.iter().position(|item| item.id == id) {
            self.inbox.remove(index);
            if index < self.stored {
                self.stored -= 1;
                self.consumed.push(id);
            }
        }
    }

    /// The line that stores `records` and the changes to the inbox, if there is anything to store.
    pub(crate) fn commit(&mut self, records: &[Record]) -> Option<Line> {
        let snapshot = records.iter().any(|record| record.entry.snapshot().is_some());
        let stored = mem::replace(&mut self.stored, self.inbox.len());
        let queued = &self.inbox[if snapshot { 0 } else { stored }..];
        let consumed = mem::take(&mut self.consumed);
        if records.is_empty() && queued.is_empty() && consumed.is_empty() {
            return None;
        }
        let commit = Commit { records: records.into(), queued: queued.into(), consumed };
        let line = serde_json::to_string(&commit).expect("every key is a string");
        Some(Line { line, snapshot })
    }
}
