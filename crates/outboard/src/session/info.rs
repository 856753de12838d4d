//! What sessions look like from outside.

use std::collections::BTreeMap;

use outboard_sandbox::State;
use outboard_store::{self as store, SessionRow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::error::from_store;
use crate::event::event_of;
use crate::runtime::{Summary, parse_record};
use crate::{Effort, EndReason, Error, EventKind, Problem, Timestamp};

/// Where a session stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: String,
    /// What it is doing.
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
    /// Its MCP servers that were out of reach at its last look, each with the cause. Each turn tries them again.
    #[serde(default)]
    pub mcp_unavailable: BTreeMap<String, String>,
    /// The open turn, else the last; 0 before the first.
    pub turn: u32,
    /// How its last turn ended; null until one has.
    pub last_turn: Option<LastTurn>,
    /// Follow events after this to hear all that happens next.
    pub last_seq: u64,
    /// When it was made.
    pub created_at: Timestamp,
    /// When something last happened in it.
    pub updated_at: Timestamp,
}

/// The end of a session's last turn. It stays while the next one is open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LastTurn {
    /// Its number.
    pub turn: u32,
    /// Why it ended.
    pub reason: EndReason,
    /// What went wrong, if it failed or reached a limit.
    pub error: Option<Problem>,
}

impl LastTurn {
    pub(super) fn of(row: &SessionRow) -> Option<Self> {
        let event = event_of("", parse_record(&row.last_turn.as_ref()?.body).ok()?)?;
        let EventKind::TurnEnded { reason, error, .. } = event.kind else { return None };
        Some(Self { turn: event.turn, reason, error })
    }
}

/// What a fork copied from the session that it was made of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SessionStatus")]
#[non_exhaustive]
pub enum Status {
    /// No turn is open. A turn that fails leaves its session idle, too: see `last_turn`.
    Idle,
    /// A turn is open. If its backend died, it goes on when it is resumed.
    Running,
    /// A call of its own, or of a subagent, waits for an approval or a result.
    Waiting,
    /// It kept panicking, and takes no messages until it is resumed.
    Failed,
}

/// Why a session waits for its model's provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SandboxSummary {
    /// Its id.
    pub id: String,
    /// Where it is in its life.
    pub state: State,
}

/// Tokens and cost. The three kinds of input do not overlap, whichever way the provider counts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// Input that no cache had to do with.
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
        Self::of(&outboard_models::Usage::default(), Some(0))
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

    pub(crate) fn of_totals(totals: &outboard_engine::Totals) -> Self {
        Self::of(&totals.usage, (!totals.unpriced).then_some(totals.cost))
    }

    pub(crate) fn of(usage: &outboard_models::Usage, nano_dollars: Option<u64>) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            output_tokens: usage.output_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            cost_usd: nano_dollars.map(|cost| cost as f64 / 1e9),
        }
    }
}

pub(super) async fn info_of(backend: &Backend, row: SessionRow) -> Result<SessionInfo, Error> {
    let summary = Summary::read(backend, &row).await?;
    let (usage, total_usage) = (summary.public_usage(), summary.total_usage(&row));
    let last_turn = LastTurn::of(&row);
    let state = serde_json::from_value(row.sandbox_state.into()).unwrap_or(State::Lost);
    Ok(SessionInfo {
        id: row.id,
        status: match row.status {
            store::Status::Idle => Status::Idle,
            store::Status::Running => Status::Running,
            store::Status::Waiting => Status::Waiting,
            store::Status::Failed | store::Status::Deleting => Status::Failed,
        },
        model_wait: summary.model_wait,
        title: row.title,
        metadata: row.metadata.into_iter().collect(),
        parent: row.parent,
        model: summary.model,
        effort: summary.effort.map(Effort::of),
        sandbox: SandboxSummary { id: row.sandbox, state },
        usage,
        total_usage,
        inherited: summary.inherited.map(|it| Inherited {
            session: it.source,
            last_seq: it.seq,
            usage: Usage::of_totals(&it.totals),
        }),
        mcp_unavailable: summary.mcp_unavailable,
        turn: summary.turn,
        last_turn,
        last_seq: row.head,
        created_at: Timestamp(row.created_at),
        updated_at: Timestamp(row.updated_at),
    })
}

/// A session, then all the subagents below it.
pub(super) async fn family(backend: &Backend, top: &SessionRow) -> Result<Vec<SessionRow>, Error> {
    let mut rows = backend.store.tree(&top.sandbox).await.map_err(from_store)?;
    let mut ids = std::collections::HashSet::new();
    // A parent is older than its children, so one pass finds them all.
    rows.retain(|row| {
        let belongs =
            row.id == top.id || row.parent.as_ref().is_some_and(|parent| ids.contains(parent));
        belongs && ids.insert(row.id.clone())
    });
    Ok(rows)
}
