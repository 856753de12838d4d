use std::net::{IpAddr, Ipv4Addr};
use std::{path::PathBuf, time::Duration};

use outboard_api::sandbox::Capabilities;

use crate::{Ability, Cap, Kind, Mount, Network, Profile, SandboxConfig, Workload};

/// A sandbox's settings, with their defaults filled in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The name under which the driver is registered.
    pub kind: Kind,
    /// `None` is the driver's default image.
    pub image: Option<String>,
    /// Unless it is [`Network::Direct`], give the sandbox only a loopback: the guest carries its traffic.
    pub network: Network,
    /// Memory cap in MiB. `None` is uncapped, here and in the next three.
    pub memory_mb: Option<u32>,
    /// Cap on processes and threads.
    pub pids: Option<u32>,
    /// CPU cap in cores.
    pub cpus: Option<f64>,
    /// Disk cap in MiB.
    pub disk_mb: Option<u32>,
    /// Who commands run as.
    pub user: User,
    /// The Linux capabilities to keep, named like `CHOWN`. `None` is the kind's usual set.
    pub capabilities: Option<Vec<String>>,
    /// Whether setuid programs are powerless.
    pub no_new_privileges: bool,
    /// Whether all but the workspace, the home folder and `/tmp` is read-only.
    pub read_only: bool,
    /// Host folders to show, read-only.
    pub mounts: Vec<Mount>,
    /// The host folder that is the workspace. [`Target::dir_mounts`](crate::Target::dir_mounts) says how to mount it.
    pub dir: Option<PathBuf>,
    /// Whether to show the user's compilers and interpreters.
    pub toolchains: bool,
    /// Whether the sandbox needs a browser.
    pub browser: bool,
    /// `idle_seconds`. Outboard applies this and the next two itself.
    pub idle: Duration,
    /// `max_awake_seconds`.
    pub max_awake: Duration,
    /// The address on which port URLs listen.
    pub port_bind: IpAddr,
}

/// Who commands run as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum User {
    /// Any user without privileges.
    Unprivileged,
    /// The user that the image names.
    OfImage,
    /// The `user` setting, such as `root` or `1000:1000`.
    Named(String),
}

impl Settings {
    /// Fills in the defaults of the kind with this profile.
    pub fn new(config: &SandboxConfig, profile: &Profile) -> Self {
        let mut config = config.clone();
        if config.dir.is_some() || config.browser == Some(true) {
            // With a `dir`, any workload counts as a project.
            config = profile.sized_for(config, Workload::LargeProgram);
        }
        let hardened = config.hardened.unwrap_or(true);
        let default = |cap, usual: u32| match cap {
            Cap::Unsupported => None,
            Cap::Adjustable => hardened.then_some(usual),
            Cap::Fixed(default) => default,
        };
        let network = if profile.supports(Ability::Network) { Network::Web } else { Network::None };
        let user = if hardened { User::Unprivileged } else { User::OfImage };
        let bare = |name: &String| name.to_ascii_uppercase().trim_start_matches("CAP_").to_owned();
        let has_toolchains = profile.supports(Ability::Toolchains) && config.dir.is_some();
        Self {
            kind: config.kind.unwrap_or_default(),
            image: config.image,
            network: config.network.unwrap_or(network),
            memory_mb: config.memory_mb.or(default(profile.memory_mb, 512)).filter(|&it| it > 0),
            pids: config.pids.or(default(profile.pids, 256)).filter(|&it| it > 0),
            cpus: config.cpus.or(default(profile.cpus, 1).map(f64::from)).filter(|&it| it > 0.0),
            disk_mb: config.disk_mb.or(default(profile.disk_mb, 10_240)).filter(|&it| it > 0),
            user: config.user.map_or(user, User::Named),
            capabilities: match config.capabilities.unwrap_or(Capabilities::Usual(!hardened)) {
                Capabilities::Only(names) => Some(names.iter().map(bare).collect()),
                Capabilities::Usual(true) => None,
                _ => Some(Vec::new()),
            },
            no_new_privileges: config.no_new_privileges.unwrap_or(hardened),
            read_only: config.read_only.unwrap_or(hardened),
            mounts: config.mounts,
            dir: config.dir,
            toolchains: config.toolchains.unwrap_or(has_toolchains),
            browser: config.browser.unwrap_or(false),
            idle: Duration::from_secs(config.idle_seconds.unwrap_or(60).into()),
            max_awake: Duration::from_secs(config.max_awake_seconds.unwrap_or(86_400).into()),
            port_bind: config.port_bind.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        }
    }
}
