use std::collections::BTreeSet;

use outboard_engine::Engine;
use outboard_models::{Effort, Usage};
use serde::{Deserialize, Serialize};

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
    /// How many subagents it has started itself.
    pub subagents: u32,
    /// Panics since its last finished turn.
    pub panics: u32,
    /// Its subagents that wait for an answer.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting_subagents: BTreeSet<String>,
    /// Whether its parent may have it among those.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_parent: bool,
}

impl Summary {
    /// The journal is the truth, so a summary that can't be read is merely empty.
    pub(crate) fn parse(stored: &str) -> Self {
        serde_json::from_str(stored).unwrap_or_default()
    }

    pub(crate) fn update(&mut self, engine: &Engine) {
        let totals = engine.usage();
        (self.model, self.effort, self.turn) =
            (engine.model().name(), engine.effort(), engine.turn());
        (self.usage, self.cost, self.unpriced) = (totals.usage, totals.cost, totals.unpriced);
    }

    pub(crate) fn public_usage(&self) -> crate::Usage {
        crate::Usage::of(&self.usage, (!self.unpriced).then_some(self.cost))
    }
}
