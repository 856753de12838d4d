use outboard_api::sandbox::Capabilities;

use crate::{Ability, Error, Result, SandboxConfig};

/// What a kind of sandbox can do. End it with `..Default::default()`, since it may gain fields.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Default: [`Profile::GUEST`].
    pub abilities: Vec<Ability>,
    /// Where its files are. Default: [`Storage::Host`].
    pub storage: Storage,
    /// How it honours `memory_mb`. Each cap is unsupported by default.
    pub memory_mb: Cap,
    /// How it honours `cpus`.
    pub cpus: Cap,
    /// How it honours `pids`.
    pub pids: Cap,
    /// How it honours `disk_mb`. An adjustable one is left to the guest, which enforces it only when it runs as
    /// `/outboard/guest`, from a volume of a Docker container.
    pub disk_mb: Cap,
    /// What limits processes in place of `pids`, for messages.
    pub pids_setting: Option<&'static str>,
    /// Begins the warning for a sandbox that has got a new [`Root`](crate::Root).
    pub new_root_cause: &'static str,
    /// Whether a fork must run `setup` again even with `read_only`, since that may have written outside the
    /// workspace and the home folder.
    pub forks_rerun_setup: bool,
}

/// Where a kind keeps a sandbox's files. It decides which nodes of a cluster, and which copies of a store, use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// In the data folder or in this process, so a copy of the folder shares nothing with the original.
    DataDir,
    /// Elsewhere on this machine, such as in a daemon.
    Host,
    /// In a service that every node of a cluster reaches.
    Remote,
}

/// How a kind honours one cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cap {
    /// The setting is refused.
    Unsupported,
    /// It has Outboard's defaults, and can be changed at any time.
    Adjustable,
    /// It cannot be changed after the first use, and has this default.
    Fixed(Option<u32>),
}

/// Work that needs more than the default caps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Workload {
    /// One large program, such as a browser or another agent's harness: 1024 MB.
    LargeProgram,
    /// Building and testing a project: 4096 MB, 2048 pids and up to 4 CPUs.
    Project,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            abilities: Self::GUEST.to_vec(),
            storage: Storage::Host,
            memory_mb: Cap::Unsupported,
            cpus: Cap::Unsupported,
            pids: Cap::Unsupported,
            disk_mb: Cap::Unsupported,
            pids_setting: None,
            new_root_cause: "The sandbox's container was removed and had to be made again",
            forks_rerun_setup: false,
        }
    }
}

impl Profile {
    /// What any kind can do that runs the guest, and lets it outlive this process.
    pub const GUEST: &[Ability] = &[
        Ability::Programs,
        Ability::Processes,
        Ability::Ports,
        Ability::Network,
        Ability::Durability,
    ];

    /// Whether it has this ability.
    pub fn supports(&self, ability: Ability) -> bool {
        self.abilities.contains(&ability)
    }

    /// Refuses the first setting that it cannot honour.
    pub fn validate(&self, config: &SandboxConfig) -> Result<()> {
        use Ability::*;
        const DOCKER: &str = "leave it out, or set `kind` to docker";
        const IMAGE: &str = "use an `image` that has them";
        const COPY: &str = "copy the files in, or set `kind` to local or docker";
        const LIFT: &str = "set `memory_mb`, `pids`, `cpus` and `disk_mb` to 0 to lift the caps, or `kind` to docker";
        let pids = self.pids_setting.map(|setting| format!("leave it out, and set {setting}"));
        let keeps_capabilities = match &config.capabilities {
            Some(Capabilities::Only(names)) => !names.is_empty(),
            other => *other == Some(Capabilities::Usual(true)),
        };
        let uses_network = config.network.as_ref().is_some_and(|it| *it != crate::Network::None);
        let is_direct = config.network == Some(crate::Network::Direct);
        let (can, caps) = (|ability| self.supports(ability), |cap| cap != Cap::Unsupported);
        let (is_on, is_off) = (|set| set == Some(true), |set| set == Some(false));
        let can_lift = can(Privileges);
        // The setting, whether it is used, whether it is honoured, and what to do if not.
        let rules = [
            ("`image`", config.image.is_some(), can(Images), DOCKER),
            ("`network`", uses_network, can(Network), DOCKER),
            ("`network: direct`", is_direct, can(DirectNetwork), DOCKER),
            ("`memory_mb`", config.memory_mb.is_some(), caps(self.memory_mb), DOCKER),
            ("`pids`", config.pids.is_some(), caps(self.pids), pids.as_deref().unwrap_or(DOCKER)),
            ("`cpus`", config.cpus.is_some(), caps(self.cpus), DOCKER),
            ("`disk_mb`", config.disk_mb.is_some(), caps(self.disk_mb), DOCKER),
            ("`hardened: false`", is_off(config.hardened), can_lift, LIFT),
            ("`user`", config.user.is_some(), can_lift, DOCKER),
            ("`capabilities`", keeps_capabilities, can_lift, DOCKER),
            ("`no_new_privileges: false`", is_off(config.no_new_privileges), can_lift, DOCKER),
            ("`read_only: false`", is_off(config.read_only), can_lift, DOCKER),
            ("`dir`", config.dir.is_some(), can(HostFolders), COPY),
            ("`mounts`", !config.mounts.is_empty(), can(HostFolders), COPY),
            ("`toolchains`", is_on(config.toolchains), can(Toolchains), IMAGE),
            ("`browser`", is_on(config.browser), can(Programs), DOCKER),
            ("`port_bind`", config.port_bind.is_some(), can(Ports), DOCKER),
        ];
        let refused =
            rules.into_iter().find(|&(_, is_used, is_honoured, _)| is_used && !is_honoured);
        let Some((setting, _, _, advice)) = refused else { return Ok(()) };
        Err(Error::unsupported(config.kind.unwrap_or_default(), setting, advice))
    }

    /// Raises the adjustable caps that are not set to suit this work. For both workloads, apply the project first.
    #[must_use]
    pub fn sized_for(&self, mut config: SandboxConfig, workload: Workload) -> SandboxConfig {
        let is_project = workload == Workload::Project || config.dir.is_some();
        let raises = |cap| cap == Cap::Adjustable && config.hardened != Some(false);
        if raises(self.memory_mb) {
            config.memory_mb.get_or_insert(if is_project { 4096 } else { 1024 });
        }
        if is_project && raises(self.pids) {
            config.pids.get_or_insert(2048);
        }
        if is_project && raises(self.cpus) {
            let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
            config.cpus.get_or_insert(cores as f64);
        }
        config
    }
}
