use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{Kind, Network, SandboxConfig, setters};
use crate::{Error, Result};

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
    /// Cap in MiB on all that it writes outside `dir`; 0 is uncapped. It holds at once.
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
    /// What it may reach. It holds at once, and open connections break.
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

    /// The settings after these changes. Once a sandbox `is_made`, its kind has fixed some of them.
    pub(crate) fn apply(self, old: &SandboxConfig, is_made: bool) -> Result<SandboxConfig> {
        let mut new = old.clone();
        for (name, value) in self.env.into_iter().flatten() {
            super::check_variable(&name, value.as_deref().unwrap_or_default())?;
            match value {
                Some(value) => new.env.insert(name, value),
                None => new.env.remove(&name),
            };
        }
        if self.git_writable.is_some_and(|it| it != old.git_writable.unwrap_or(false)) {
            new.git_writable = self.git_writable;
        }
        new.disk_mb = self.disk_mb.or(new.disk_mb);
        new.memory_mb = self.memory_mb.or(new.memory_mb);
        new.pids = self.pids.or(new.pids);
        new.cpus = self.cpus.or(new.cpus);
        new.network = self.network.or(new.network);
        new.idle_seconds = self.idle_seconds.or(new.idle_seconds);
        new.validate()?;

        let kind = new.kind.unwrap_or_default();
        let is_direct = |config: &SandboxConfig| config.network == Some(Network::Direct);
        let is_resized = (new.memory_mb, new.cpus) != (old.memory_mb, old.cpus);
        let fixed = [
            ("a change to or from `network: direct`", is_direct(&new) != is_direct(old)),
            ("a change of `disk_mb`", kind == Kind::Kubernetes && new.disk_mb != old.disk_mb),
            ("a change of size", matches!(kind, Kind::E2b | Kind::Memory) && is_resized),
        ];
        match fixed.into_iter().find(|(_, is_asked)| is_made && *is_asked) {
            Some((what, _)) => Err(Error::unsupported(
                kind,
                format!("{what} after its first use"),
                "fork it with the new setting",
            )),
            None => Ok(new),
        }
    }
}

impl fmt::Debug for SandboxUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&Self { env: None, ..self.clone() }).unwrap_or_default();
        write!(f, "SandboxUpdate {json}")
    }
}
