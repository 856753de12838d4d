use std::collections::{BTreeMap, BTreeSet};

use outboard_engine::{Engine, Totals};
use outboard_models::{Effort, Usage};
use outboard_store::SessionRow;
use serde::{Deserialize, Serialize};

use super::old_forks::OldFork;
use super::tree::Used;
use crate::Error;
use crate::ModelWait;
use crate::backend::Backend;

/// The most that one subagent adds to a total, so that no sum overflows.
const MAX_COUNTED: u64 = 1 << 47;

/// What is kept beside a journal so that lists need not replay it. Its JSON is a stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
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
pub(crate) struct Inheritance {
    pub source: Option<String>,
    /// The last record that is a copy.
    pub seq: u64,
    pub totals: Totals,
}

impl Summary {
    /// The journal is the truth, so a summary that can't be read is merely empty.
    pub(crate) fn parse(stored: &str) -> Self {
        serde_json::from_str(stored).unwrap_or_default()
    }

    /// Like [`Self::parse`], but right about the usage of forks of any age.
    pub(crate) async fn read(backend: &Backend, row: &SessionRow) -> Result<Self, Error> {
        let mut summary = Self::parse(&row.summary);
        if summary.version == 0
            && row.parent.is_none()
            && let Some(fork) = Box::pin(OldFork::of(backend, row)).await?
        {
            summary.set_totals(&fork.own);
            summary.inherited = Some(fork.inherited);
        }
        Ok(summary)
    }

    pub(crate) fn update(&mut self, engine: &Engine) {
        (self.model, self.effort, self.turn) =
            (engine.model().name(), engine.effort(), engine.turn());
        self.set_totals(engine.usage());
        self.mcp_unavailable.clone_from(engine.mcp_unavailable());
        self.version = 1;
    }

    pub(crate) fn totals(&self) -> Totals {
        Totals { usage: self.usage, cost: self.cost, unpriced: self.unpriced }
    }

    /// Updates a subagent's summary, and returns what that adds to the totals of its tree.
    pub(super) fn grow(&mut self, engine: &Engine) -> Vec<(&'static str, u64)> {
        let before = self.counted();
        self.update(engine);
        let pairs = self.counted().into_iter().zip(before);
        let growth = pairs.map(|((name, now), (_, before))| (name, now.saturating_sub(before)));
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
    pub(crate) fn total_usage(&self, row: &SessionRow) -> crate::Usage {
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
    pub(super) fn used_by_tree(&self, row: &SessionRow) -> Used {
        Used {
            cost: self.cost.saturating_add(total_of(row, "cost")),
            subagents: total_of(row, "subagents"),
        }
    }

    pub(crate) fn public_usage(&self) -> crate::Usage {
        (&self.totals()).into()
    }

    fn set_totals(&mut self, totals: &Totals) {
        (self.usage, self.cost, self.unpriced) = (totals.usage, totals.cost, totals.unpriced);
    }
}

fn total_of(row: &SessionRow, name: &str) -> u64 {
    row.totals.iter().find(|it| it.0 == name).map_or(0, |it| it.1)
}
