//! The values of an agent's fields.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, setters};

/// How hard a model thinks. A model that lacks a level gets the nearest one that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Effort {
    None,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    /// Every level, lowest first.
    pub const ALL: &[Self] =
        &[Self::None, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];

    /// Its name in settings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Xhigh => "xhigh",
            Self::Max => "max",
        }
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Effort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        crate::input::from_json(text.into())
    }
}

/// The loop that runs an agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Harness {
    /// Outboard's own engine, in the backend.
    #[default]
    Native,
    /// Claude Code, inside the sandbox.
    ClaudeCode,
    /// Codex, inside the sandbox.
    Codex,
    /// Vercel's fx, in the backend, with our tools.
    Fx,
}

impl FromStr for Harness {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        crate::input::from_json(text.into())
    }
}

/// A group of built-in tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ToolGroup {
    /// `exec`.
    Shell,
    /// `read_file`, `write_file`, `edit_file`, `grep` and `glob`.
    Files,
    /// `spawn`, the `process_*` tools and `port_url`.
    Processes,
    /// `subagent`.
    Subagents,
    /// The eleven `browser_*` tools.
    Browser,
}

impl ToolGroup {
    /// Those of an agent that names none.
    pub const DEFAULT: &[Self] = &[Self::Shell, Self::Files, Self::Processes, Self::Subagents];

    /// Its name in settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Files => "files",
            Self::Processes => "processes",
            Self::Subagents => "subagents",
            Self::Browser => "browser",
        }
    }
}

/// How the browser's screenshots and images reach the model. Either way they are kept as attachments.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Vision {
    /// As text, which a call to `vision_model` writes.
    #[default]
    Describe,
    /// As they are.
    Direct,
}

/// Whether a call may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Approval {
    /// It runs at once.
    Allow,
    /// It waits until someone answers.
    Ask,
    /// It never runs, and the model is told so.
    Deny,
}

/// When a turn must stop. It then ends with the reason `limit`, and the session can go on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Model calls in one turn; 500 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps_per_turn: Option<NonZeroU32>,
    /// Seconds in one turn, not counting those in which it only waits for an approval or a client's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_per_turn: Option<NonZeroU32>,
    /// US dollars for the session and its subagents. Each model call's cost is reserved before it is sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 0)))]
    pub usd_per_session: Option<f64>,
    /// How long a model call is retried after transient errors; 1800 by default. The turn
    /// then ends with the provider's error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_seconds: Option<u32>,
}

impl Limits {
    setters! {
        usd_per_session: f64, retry_seconds: u32,
    }

    /// Sets the model calls in one turn; 0 for the default.
    #[must_use]
    pub fn steps_per_turn(self, steps: u32) -> Self {
        Self { steps_per_turn: NonZeroU32::new(steps), ..self }
    }

    /// Sets the time that one turn may take; 0 for no limit.
    #[must_use]
    pub fn seconds_per_turn(self, seconds: u32) -> Self {
        Self { seconds_per_turn: NonZeroU32::new(seconds), ..self }
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Error> {
        if self.usd_per_session.is_none_or(|usd| usd.is_finite() && usd >= 0.0) {
            return Ok(());
        }
        Err(Error::invalid("`limits.usd_per_session` must be a number of dollars, 0 or more"))
    }
}

/// A tool that the caller carries out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientTool {
    /// Letters, digits, `_` and `-`; at most 64.
    #[cfg_attr(feature = "schema", schemars(regex(pattern = r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")))]
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON Schema of its input.
    #[cfg_attr(feature = "schema", schemars(with = "serde_json::Map<String, Value>"))]
    pub input_schema: Value,
}

impl ClientTool {
    /// A tool whose input fits `input_schema`.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), input_schema }
    }
}
