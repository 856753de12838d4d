use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::Network;
use crate::setters;

/// Changes to a sandbox. What is not mentioned stays as it is.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxUpdate {
    /// Variables to set for later commands; null removes one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, Option<String>>>,
    /// Whether later commands may change `.git` in `dir`. A sandbox that is awake restarts before the next one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_writable: Option<bool>,
    /// Cap in MiB on all that it writes outside `dir`; 0 is uncapped. It applies at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_mb: Option<u32>,
    /// Memory cap in MiB; 0 is uncapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u32>,
    /// Cap on processes and threads; 0 is uncapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u32>,
    /// CPU cap in cores; 0 is uncapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    /// What it may reach. It applies at once, and open connections break.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Sleep after so long with nothing to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u32>,
}

impl SandboxUpdate {
    setters! {
        git_writable: bool, disk_mb: u32, memory_mb: u32, pids: u32, cpus: f64, network: Network, idle_seconds: u32,
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.get_or_insert_default().insert(name.into(), Some(value.into()));
        self
    }
}

impl fmt::Debug for SandboxUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&Self { env: None, ..self.clone() }).unwrap_or_default();
        write!(f, "SandboxUpdate {json}")
    }
}
