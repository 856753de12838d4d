use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Error;

/// Where a sandbox runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "SandboxKind"))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Linux namespaces on this machine.
    Local,
    /// A Docker container.
    Docker,
    /// E2B's cloud.
    E2b,
    /// A Kubernetes pod.
    Kubernetes,
    /// Files and a shell interpreter in this process's memory.
    Memory,
}

/// Something that only some kinds can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Running real programs, rather than an interpreter's own commands.
    Programs,
    /// Background processes.
    Processes,
    /// Reaching its ports.
    Ports,
    /// Reaching out to a network.
    Network,
    /// Choosing an `image`.
    Images,
    /// Showing host folders, with `dir` and `mounts`.
    HostFolders,
    /// Keeping its files and commands when this process ends.
    Durability,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Kind] =
        &[Self::Local, Self::Docker, Self::E2b, Self::Kubernetes, Self::Memory];

    /// The name used in settings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Docker => "docker",
            Self::E2b => "e2b",
            Self::Kubernetes => "kubernetes",
            Self::Memory => "memory",
        }
    }

    /// Whether sandboxes of this kind can do that.
    pub fn supports(self, ability: Ability) -> bool {
        match ability {
            Ability::Images => matches!(self, Self::Docker | Self::E2b | Self::Kubernetes),
            Ability::HostFolders => matches!(self, Self::Local | Self::Docker),
            _ => self != Self::Memory,
        }
    }

    /// Whether its guest enforces `disk_mb`.
    #[doc(hidden)]
    pub fn has_disk_quota(self) -> bool {
        matches!(self, Self::Local | Self::Docker)
    }
}

impl Default for Kind {
    /// Local on Linux, and Docker where there are no namespaces.
    fn default() -> Self {
        if cfg!(target_os = "linux") { Self::Local } else { Self::Docker }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .iter()
            .copied()
            .find(|kind| kind.as_str().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "unknown sandbox kind {name:?}; use local, docker, e2b, kubernetes or memory"
                ))
            })
    }
}
