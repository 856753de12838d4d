//! What sessions look like from outside.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sandbox::State;
use crate::{Effort, EndReason, Problem, Timestamp};

/// A session's status, model and usage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: String,
    /// What it is doing.
    #[serde(deserialize_with = "crate::json::or_default")]
    pub status: Status,
    /// Set while it is running, but waits for its model's provider.
    pub model_wait: Option<ModelWait>,
    /// By default, the start of the message that it was made with.
    pub title: Option<String>,
    /// The caller's labels.
    pub metadata: BTreeMap<String, String>,
    /// The session whose subagent it is.
    pub parent: Option<String>,
    /// The model in use, as `provider/id`.
    pub model: String,
    /// The effort in use, if one was set.
    #[serde(deserialize_with = "crate::json::or_default")]
    pub effort: Option<Effort>,
    /// Its sandbox, which its subagents share.
    pub sandbox: SandboxSummary,
    /// What it has used itself.
    pub usage: Usage,
    /// What it and all its subagents have used, deleted ones included.
    pub total_usage: Usage,
    /// For a fork, what it copied.
    #[serde(default)]
    pub inherited: Option<Inherited>,
    /// Its MCP servers that were unavailable at the last attempt, each with the cause. Each turn tries them again.
    #[serde(default)]
    pub mcp_unavailable: BTreeMap<String, String>,
    /// The open turn, else the last; 0 before the first.
    pub turn: u32,
    /// How its last turn ended; null until one has.
    pub last_turn: Option<LastTurn>,
    /// Follow events after this to receive all that happens next.
    pub last_seq: u64,
    /// When it was made.
    pub created_at: Timestamp,
    /// When something last happened in it.
    pub updated_at: Timestamp,
}

/// The end of a session's last turn. It stays while the next one is open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LastTurn {
    /// Its number.
    pub turn: u32,
    /// Why it ended.
    #[serde(deserialize_with = "crate::json::or_default")]
    pub reason: EndReason,
    /// What went wrong, if it failed or reached a limit.
    pub error: Option<Problem>,
}

/// What a fork copied from the session that it was made of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Inherited {
    /// That session's id, unless the release that made the fork did not keep it.
    pub session: Option<String>,
    /// The events up to this one are copies.
    pub last_seq: u64,
    /// What their model calls used. It is no part of the fork's `usage` or budget.
    pub usage: Usage,
}

/// What a session is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "SessionStatus"))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// No turn is open. A turn that fails leaves its session idle, too: see `last_turn`.
    Idle,
    /// A turn is open. If its backend crashed, it goes on when it is resumed.
    Running,
    /// A call of its own, or of a subagent, waits for an approval or a result.
    Waiting,
    /// It kept panicking, and takes no messages until it is resumed.
    Failed,
    /// A value from a later release, read by a client. It is never sent.
    #[default]
    #[serde(skip_deserializing)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

/// Why a session waits for its model's provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ModelWait {
    /// When the wait began.
    pub since: Timestamp,
    /// How many attempts have failed.
    pub attempts: u32,
    /// When the next is due; missing while it is in the provider's queue.
    pub retry_at: Option<Timestamp>,
    /// The latest cause.
    pub error: Problem,
}

/// A session's sandbox. It has an id from the start, and costs nothing until it is used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SandboxSummary {
    /// Its id.
    pub id: String,
    /// Its lifecycle state.
    #[serde(deserialize_with = "crate::json::or_default")]
    pub state: State,
}

/// Tokens and cost. The three kinds of input do not overlap, whichever way the provider counts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    /// Input that was neither read from the cache nor written to it.
    pub input_tokens: u64,
    /// Input read from the provider's cache.
    pub cache_read_tokens: u64,
    /// Input written to the provider's cache.
    pub cache_write_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// The part of the output that was reasoning, where the provider says.
    pub reasoning_tokens: u64,
    /// US dollars; missing if a model's prices are unknown.
    pub cost_usd: Option<f64>,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            input_tokens: 0,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            output_tokens: 0,
            reasoning_tokens: 0,
            cost_usd: Some(0.0),
        }
    }
}

impl Usage {
    /// Adds `other` to this.
    pub fn accumulate(&mut self, other: &Self) {
        for (total, more) in [
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.cache_read_tokens, other.cache_read_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
        ] {
            *total = total.saturating_add(more);
        }
        // Rounded to the nano-dollars that costs are made of, so that sums do not drift.
        self.cost_usd =
            self.cost_usd.zip(other.cost_usd).map(|(a, b)| ((a + b) * 1e9).round() / 1e9);
    }
}
