use std::{
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    time::Duration,
};

use crate::{Ability, Capabilities, Kind, Mount, Network, SandboxConfig};

/// The settings with their defaults filled in: what a driver builds.
///
/// `env` and `git_writable` are left out, because they are read from the record at each use.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resolved {
    pub kind: Kind,
    /// `None` is the driver's default image.
    pub image: Option<String>,
    pub network: Network,
    /// `None` is uncapped, here and in the next three.
    pub memory_mb: Option<u32>,
    pub pids: Option<u32>,
    pub cpus: Option<f64>,
    pub disk_mb: Option<u32>,
    pub user: User,
    /// Names like `CHOWN`. `None` is the kind's usual set.
    pub capabilities: Option<Vec<String>>,
    pub no_new_privileges: bool,
    pub read_only: bool,
    pub idle: Duration,
    pub max_awake: Duration,
    pub mounts: Vec<Mount>,
    pub dir: Option<PathBuf>,
    pub toolchains: bool,
    pub port_bind: IpAddr,
    /// Whether the default image is the one with a browser.
    pub browser: bool,
}

/// Who commands run as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum User {
    Unprivileged,
    /// Whoever the image names.
    OfImage,
    Named(String),
}

/// Work that needs more room than the default caps give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Workload {
    /// One large program, such as a browser or another agent's harness: 1024 MB.
    LargeProgram,
    /// Building and testing a project: 4096 MB, 2048 pids and up to 4 CPUs.
    Project,
}

/// Raises the caps that are not set to suit this work. For both workloads, name the project first.
#[must_use]
pub fn sized_for(mut config: SandboxConfig, workload: Workload) -> SandboxConfig {
    let has_caps =
        matches!(config.kind.unwrap_or_default(), Kind::Local | Kind::Docker | Kind::Kubernetes);
    if !has_caps || config.hardened == Some(false) {
        return config;
    }
    if workload == Workload::Project || config.dir.is_some() {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        config.memory_mb.get_or_insert(4096);
        if config.kind != Some(Kind::Kubernetes) {
            config.pids.get_or_insert(2048);
        }
        config.cpus.get_or_insert(cores as f64);
    } else {
        config.memory_mb.get_or_insert(1024);
    }
    config
}

impl Resolved {
    pub(crate) fn new(config: &SandboxConfig) -> Self {
        let config = if config.dir.is_some() {
            sized_for(config.clone(), Workload::Project)
        } else if config.browser == Some(true) {
            sized_for(config.clone(), Workload::LargeProgram)
        } else {
            config.clone()
        };
        let kind = config.kind.unwrap_or_default();
        let hardened = config.hardened.unwrap_or(true);
        // On E2B the template gives the size that is not set.
        let is_capped = hardened && kind != Kind::E2b;
        let seconds =
            |set: Option<u32>, default| Duration::from_secs(set.unwrap_or(default).into());
        Self {
            kind,
            image: config.image,
            network: config.network.unwrap_or(if kind.supports(Ability::Network) {
                Network::Web
            } else {
                Network::None
            }),
            memory_mb: config.memory_mb.or(is_capped.then_some(512)).filter(|&cap| cap > 0),
            pids: config.pids.or(hardened.then_some(256)).filter(|&cap| cap > 0),
            cpus: config.cpus.or(is_capped.then_some(1.0)).filter(|&cap| cap > 0.0),
            // On Kubernetes the default is the cluster's `storage_size`.
            disk_mb: config
                .disk_mb
                .or((hardened && kind.has_disk_quota()).then_some(10_240))
                .filter(|&cap| cap > 0),
            user: config
                .user
                .map_or(if hardened { User::Unprivileged } else { User::OfImage }, User::Named),
            capabilities: match config.capabilities.unwrap_or(Capabilities::Usual(!hardened)) {
                Capabilities::Usual(true) => None,
                Capabilities::Only(names) => Some(
                    names
                        .iter()
                        .map(|name| name.to_ascii_uppercase().trim_start_matches("CAP_").to_owned())
                        .collect(),
                ),
                _ => Some(Vec::new()),
            },
            no_new_privileges: config.no_new_privileges.unwrap_or(hardened),
            read_only: config.read_only.unwrap_or(hardened),
            idle: seconds(config.idle_seconds, 60),
            max_awake: seconds(config.max_awake_seconds, 86_400),
            mounts: config.mounts,
            toolchains: config.toolchains.unwrap_or(kind == Kind::Local && config.dir.is_some()),
            dir: config.dir,
            browser: config.browser.unwrap_or(false),
            port_bind: config.port_bind.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        }
    }
}
