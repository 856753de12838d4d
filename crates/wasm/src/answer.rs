//! The result of every call on a session. Its JSON is the protocol: add fields, and never rename one.

use std::collections::BTreeMap;

use bytes::Bytes;
use outboard_engine::{CallId, Totals};
use serde::Serialize;
use serde_json::Value;

#[derive(Default, Serialize)]
pub(crate) struct Answer {
    /// The id of the message that `prompt` or `steer` took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    /// What `restore` replayed, when asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) history: Option<Vec<Value>>,
    pub(crate) commit: Option<Line>,
    pub(crate) effects: Vec<HostEffect>,
    pub(crate) events: Vec<Value>,
    pub(crate) status: &'static str,
    /// The calls that need `approve`.
    pub(crate) waiting: Vec<Value>,
    pub(crate) totals: Totals,
    /// When to call `tick`, in Unix milliseconds.
    pub(crate) deadline: Option<u64>,
    #[serde(skip)]
    pub(crate) body: Vec<Bytes>,
}

/// A line of the journal. It travels as text, since a host's JSON library could reorder keys or round numbers, and
/// that would change later requests.
#[derive(Serialize)]
pub(crate) struct Line {
    pub(crate) line: String,
    /// Whether the session can be restored without the lines before this one.
    pub(crate) snapshot: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum HostEffect {
    CallModel {
        request: u64,
        provider: String,
        url: String,
        headers: BTreeMap<String, String>,
        key: KeyPlace,
    },
    AbortModel {
        request: u64,
    },
    RunTool {
        call: CallId,
        name: String,
        input: Value,
        after_commit: bool,
        resumed: bool,
    },
    AbortTool {
        call: CallId,
    },
}

/// Where the host puts the key.
#[derive(Serialize)]
pub(crate) struct KeyPlace {
    pub(crate) header: String,
    pub(crate) prefix: String,
    pub(crate) required: bool,
}
