use std::collections::{BTreeMap, BTreeSet};

use outboard_api::{ModelWait, Timestamp};
use outboard_engine::{EndReason, Engine, Entry, Observation, Record, Totals};
use outboard_models::{Effort, Usage};
use outboard_store::{Append, Change, SessionRow, Status};
use serde::{Deserialize, Serialize};

use crate::{clock::now, to_stored, tree::Used};

/// The most that one subagent adds to a total, so that no sum overflows.
const MAX_COUNTED: u64 = 1 << 47;

/// What is kept beside a journal so that lists need not replay it. Its JSON is a stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub model: String,
    pub effort: Option<Effort>,
    pub turn: u32,
    pub usage: Usage,
    /// Nano-dollars.
    pub cost: u64,
    /// Whether `cost` falls short, because a model's prices are unknown.
    pub unpriced: bool,
    /// How many sessions are above it.
    pub depth: u32,
    /// Panics since its last finished turn.
    pub panics: u32,
    /// Its subagents that wait for an answer.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting_subagents: BTreeSet<String>,
    /// Whether its parent may have it among those.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_parent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_wait: Option<ModelWait>,
    /// Names the address at which its provider was last known to answer. It tells a later backend an outage from a
    /// wrong URL.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub answered_address: String,
    /// Set for a fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inheritance>,
    /// The cause for each MCP server that is out of reach.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_unavailable: BTreeMap<String, String>,
    /// 0 if it is from before forks were marked.
    pub version: u32,
}

/// What a fork copied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inheritance {
    pub source: Option<String>,
    /// The last record that is a copy.
    pub seq: u64,
    pub totals: Totals,
}

impl Summary {
    /// The journal is the truth, so a summary that can't be read is merely empty.
    pub fn parse(stored: &str) -> Self {
        serde_json::from_str(stored).unwrap_or_default()
    }

    /// Keeps count of panics, and keeps why the session waits for its model where a late reader can see it.
    pub(crate) fn apply(&mut self, Record { at, entry, .. }: &Record) {
        if let Entry::TurnEnded { reason: EndReason::Done, .. } = entry {
            self.panics = 0;
        }
        let wait = &mut self.model_wait;
        let (attempts, delay_ms, error) = match entry {
            Entry::Retrying { attempt, delay_ms, error, .. }
            | Entry::Observed(Observation::ModelRetrying { attempt, delay_ms, error }) => {
                (*attempt, Some(*delay_ms), error)
            }
            Entry::Held { error, .. } | Entry::Observed(Observation::ModelWaiting { error }) => {
                (wait.as_ref().map_or(0, |wait| wait.attempts), None, error)
            }
            Entry::Replied { .. }
            | Entry::Compacted(_)
            | Entry::CompactionFailed { .. }
            | Entry::TurnEnded { .. } => return *wait = None,
            _ => return,
        };
        let since = wait.as_ref().map_or(Timestamp::from_unix_micros(at.0), |wait| wait.since);
        // Another harness can name any delay.
        let retry_at =
            delay_ms.map(|ms| Timestamp::from_unix_micros(at.0 + ms.min(u32::MAX.into()) * 1000));
        *wait = Some(ModelWait::new(since, attempts, retry_at, error.clone().into()));
    }

    pub fn update(&mut self, engine: &Engine) {
        (self.model, self.effort, self.turn) =
            (engine.model().name(), engine.effort(), engine.turn());
        self.set_totals(engine.usage());
        self.mcp_unavailable.clone_from(engine.mcp_unavailable());
        self.version = 1;
    }

    /// The change that stores the journal of a new, idle session with this summary.
    pub fn first_append(&self, id: &str, entries: Vec<String>, snapshot: Option<u64>) -> Change {
        let (session, summary, consumed) = (id.to_owned(), to_stored(self), Vec::new());
        let (head, status, at) = (0, Status::Idle, now().0);
        Change::Append(Append { session, head, entries, consumed, snapshot, status, summary, at })
    }

    pub fn totals(&self) -> Totals {
        Totals { usage: self.usage, cost: self.cost, unpriced: self.unpriced }
    }

    /// Updates a subagent's summary, and returns what that adds to the totals of its tree.
    pub(crate) fn grow(&mut self, engine: &Engine) -> Vec<(&'static str, u64)> {
        let before = self.counted();
        self.update(engine);
        let pairs = self.counted().into_iter().zip(before);
        let growth = pairs.map(|((name, new), (_, old))| (name, new.saturating_sub(old)));
        growth.filter(|(_, amount)| *amount > 0).collect()
    }

    /// The names are a stored format.
    fn counted(&self) -> [(&'static str, u64); 7] {
        [
            ("input_tokens", self.usage.input_tokens),
            ("cache_read_tokens", self.usage.cache_read_tokens),
            ("cache_write_tokens", self.usage.cache_write_tokens),
            ("output_tokens", self.usage.output_tokens),
            ("reasoning_tokens", self.usage.reasoning_tokens),
            ("cost", self.cost),
            ("unpriced", self.unpriced.into()),
        ]
        .map(|(name, amount)| (name, amount.min(MAX_COUNTED)))
    }

    /// What the session of `row` and all below it have used. The store's totals count subagents only.
    pub fn total_usage(&self, row: &SessionRow) -> outboard_api::Usage {
        let total = |name: &str| total_of(row, name);
        let usage = Usage {
            input_tokens: total("input_tokens"),
            cache_read_tokens: total("cache_read_tokens"),
            cache_write_tokens: total("cache_write_tokens"),
            output_tokens: total("output_tokens"),
            reasoning_tokens: total("reasoning_tokens"),
        };
        let mut all = usage.with_cost((total("unpriced") == 0).then(|| total("cost")));
        if row.parent.is_none() {
            all.accumulate(&self.public_usage());
        }
        all
    }

    /// For a root.
    pub(crate) fn used_by_tree(&self, row: &SessionRow) -> Used {
        let cost = self.cost.saturating_add(total_of(row, "cost"));
        Used { cost, subagents: total_of(row, "subagents") }
    }

    pub fn public_usage(&self) -> outboard_api::Usage {
        (&self.totals()).into()
    }

    pub(crate) fn set_totals(&mut self, totals: &Totals) {
        (self.usage, self.cost, self.unpriced) = (totals.usage, totals.cost, totals.unpriced);
    }
}

fn total_of(row: &SessionRow, name: &str) -> u64 {
    row.totals.iter().find(|it| it.0 == name).map_or(0, |it| it.1)
}

/// The start of a message's first line.
pub fn title_from(text: &str) -> Option<String> {
    let mut line = text.trim_start().lines().next()?.chars();
    let title: String = line.by_ref().take(79).collect();
    let ellipsis = if line.next().is_some() { "…" } else { "" };
    Some(format!("{}{ellipsis}", title.trim_end()))
}
