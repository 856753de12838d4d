//! What a sandbox should be like.

use std::{collections::BTreeMap, fmt, net::IpAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Kind, Network, REDACTED};
use crate::setters;

/// A sandbox's settings. All are optional, and the defaults are hardened.
///
/// ```
/// use outboard_api::sandbox::{Network, SandboxConfig};
///
/// let config = SandboxConfig::docker("python:3.13-slim").network(Network::allow(["pypi.org"])).memory_mb(2048);
/// assert!(config.validate().is_ok());
/// ```
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxConfig {
    /// Where it runs. Default: `local` on Linux, `docker` elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// A Docker or Kubernetes image, or an E2B template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// What it may reach. Default: `web`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Memory cap in MiB; 0 is uncapped. Default: 512, or 4096 for work on a project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u32>,
    /// Cap on processes and threads; 0 is uncapped. Default: 256, or 2048 for work on a project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u32>,
    /// CPU cap in cores; 0 is uncapped. Default: 1, or up to 4 for work on a project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    /// Cap in MiB on all that it writes outside `dir`; 0 is uncapped. Default: 10240.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_mb: Option<u32>,
    /// No root, no capabilities, no new privileges, a read-only root and the caps. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardened: Option<bool>,
    /// Who commands run as, such as `root` or `1000:1000`. Default: an unprivileged user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Linux capabilities to keep. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
    /// Whether setuid programs gain no privileges. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_new_privileges: Option<bool>,
    /// Whether all but the workspace, the home folder and `/tmp` is read-only. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    /// Sleep after so long with nothing to do. Default: 60.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u32>,
    /// Sleep after so long awake, although background processes run. Default: 86400.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_awake_seconds: Option<u32>,
    /// Delete after so long unused. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_after_seconds: Option<u32>,
    /// Variables for every command. Their values are never shown.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Host folders to show, read-only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    /// A command that runs once, before the first use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// A host folder as the workspace. It also appears at its own path, where commands start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<PathBuf>,
    /// Whether `.git` in `dir` may be changed, apart from its settings and hooks. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_writable: Option<bool>,
    /// Whether the user's rustup, nvm, pyenv and the like are shown, read-only. Default: on with a local `dir`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolchains: Option<bool>,
    /// Whether it is made for the browser tools: 1024 MB, and the default `image` with a browser. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub browser: Option<bool>,
    /// The address on which port URLs listen. Default: 127.0.0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_bind: Option<IpAddr>,
}

/// A host folder that the sandbox may read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Mount {
    /// The folder on the host.
    pub from: PathBuf,
    /// The absolute path at which it appears.
    pub to: String,
}

impl Mount {
    /// Shows the host's folder `from` at `to`.
    pub fn new(from: impl Into<PathBuf>, to: impl Into<String>) -> Self {
        Self { from: from.into(), to: to.into() }
    }
}

/// The Linux capabilities that commands keep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    untagged,
    expecting = "`capabilities` must be true, false or a list of names such as [\"CHOWN\"]"
)]
#[non_exhaustive]
pub enum Capabilities {
    /// `true` keeps the kind's usual set, and `false` none.
    Usual(bool),
    /// Only these, named like `CHOWN`.
    Only(Vec<String>),
}

impl SandboxConfig {
    /// The default kind, with default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Linux namespaces on this machine.
    pub fn local() -> Self {
        Self::new().kind(Kind::Local)
    }

    /// A Docker container of this image.
    pub fn docker(image: impl Into<String>) -> Self {
        Self::new().kind(Kind::Docker).image(image)
    }

    /// An E2B sandbox of this template.
    pub fn e2b(template: impl Into<String>) -> Self {
        Self::new().kind(Kind::E2b).image(template)
    }

    /// A Kubernetes pod of this image.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::new().kind(Kind::Kubernetes).image(image)
    }

    /// Files and a shell interpreter in this process's memory.
    pub fn memory() -> Self {
        Self::new().kind(Kind::Memory)
    }

    setters! {
        kind: Kind, image: impl Into<String>, network: Network,
        memory_mb: u32, pids: u32, cpus: f64, disk_mb: u32,
        hardened: bool, user: impl Into<String>, capabilities: Capabilities, no_new_privileges: bool, read_only: bool,
        idle_seconds: u32, max_awake_seconds: u32, delete_after_seconds: u32,
        setup: impl Into<String>, dir: impl Into<PathBuf>, git_writable: bool, toolchains: bool, port_bind: IpAddr,
        browser: bool,
    }

    /// Adds a variable for every command.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Shows the host's folder `from` at `to`, read-only.
    #[must_use]
    pub fn mount(mut self, from: impl Into<PathBuf>, to: impl Into<String>) -> Self {
        self.mounts.push(Mount::new(from, to));
        self
    }

    /// The path at which commands start.
    pub fn workspace(&self) -> &str {
        self.dir.as_deref().and_then(|dir| dir.to_str()).unwrap_or("/workspace")
    }

    /// A copy that is safe to show: the names in `env` without their values.
    #[must_use]
    pub fn redacted(&self) -> Self {
        let env = self.env.keys().map(|name| (name.clone(), REDACTED.to_owned())).collect();
        Self { env, ..self.clone() }
    }
}

impl fmt::Debug for SandboxConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match serde_json::to_string(&self.redacted()) {
            Ok(json) => write!(f, "SandboxConfig {json}"),
            Err(_) => f.debug_struct("SandboxConfig").finish_non_exhaustive(),
        }
    }
}
