//! What the host decides. None of it is journaled, so it may differ from one load to the next.

use std::collections::BTreeMap;

/// A session's limits and its rules for tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The session's id: the key of its prompt cache and the seed of its jitter.
    pub session: String,
    pub steps_per_turn: u32,
    /// The longest that a turn may work.
    pub seconds_per_turn: Option<u32>,
    /// The most that the session and its subagents may spend, in nano-dollars.
    pub budget: Option<u64>,
    /// Takes the place of the model's own window.
    pub context_window: Option<u32>,
    /// How long one request waits out its provider's transient errors.
    pub retry_seconds: u32,
    /// Whether each turn begins with [`Effect::FindTools`](crate::Effect::FindTools).
    pub finds_tools: bool,
    /// Whether each call begins with [`Effect::CheckCall`](crate::Effect::CheckCall).
    pub checks_calls: bool,
    /// Whether each request begins with an [`Effect::Reserve`](crate::Effect::Reserve) that previews it.
    pub checks_requests: bool,
    /// By tool name. The model is told that a tool with no rule is not available.
    pub rules: BTreeMap<String, ToolRule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            session: String::new(),
            steps_per_turn: 500,
            seconds_per_turn: None,
            budget: None,
            context_window: None,
            retry_seconds: 1800,
            finds_tools: false,
            checks_calls: false,
            checks_requests: false,
            rules: BTreeMap::new(),
        }
    }
}

/// How calls to one tool are carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolRule {
    pub place: Place,
    /// Whether it may run beside other such calls.
    pub concurrent: bool,
    pub gate: Gate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the sandbox, which is woken first.
    Sandbox,
    /// In the host's own process.
    Backend,
    /// At the client, which posts the result.
    Client,
}

/// Whether a tool may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Allow,
    /// Once someone approves the call.
    Ask,
    Deny,
}
