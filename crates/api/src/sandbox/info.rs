//! What may be shown about a sandbox and its processes.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::{Kind, SandboxConfig};

/// What may be shown about a sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its id.
    pub id: String,
    /// Where it runs.
    pub kind: Kind,
    /// Its lifecycle state.
    #[serde(deserialize_with = "crate::json::or_default")]
    pub state: State,
    /// The path at which commands start.
    pub workspace: String,
    /// When it was recorded.
    #[cfg_attr(feature = "schema", schemars(with = "String", extend("format" = "date-time")))]
    #[serde(with = "super::time")]
    pub created_at: SystemTime,
    /// When it will be deleted unless it is used.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>", extend("format" = "date-time")))]
    #[serde(default, with = "super::time::optional")]
    #[cfg_attr(feature = "schema", schemars(!default))]
    pub expires_at: Option<SystemTime>,
    /// Its settings, without the values of `env`.
    #[serde(deserialize_with = "crate::json::lenient")]
    pub config: SandboxConfig,
}

/// A background process, running or past.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ProcessInfo {
    /// Its id, unique in its sandbox.
    pub id: String,
    /// Its command.
    pub command: String,
    /// Whether it still runs.
    pub running: bool,
    /// Absent while it runs, and if the sandbox stopped before the code was known.
    pub exit_code: Option<i32>,
}

/// A sandbox's lifecycle state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "SandboxState"))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Nothing has been made yet.
    None,
    /// It is being made or woken.
    Starting,
    /// It is running.
    Awake,
    /// Only its files are left.
    Asleep,
    /// Its files were removed from outside. The next use starts a fresh one.
    Lost,
    /// A value from a later release, read by a client. It is never sent.
    #[default]
    #[serde(skip_deserializing)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

impl State {
    /// Whether it is starting or awake.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Starting | Self::Awake)
    }

    /// The name used in answers and events.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Starting => "starting",
            Self::Awake => "awake",
            Self::Asleep => "asleep",
            Self::Lost => "lost",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
