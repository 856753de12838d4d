use super::{Ability, Capabilities, Error, Kind, Network, Result, SandboxConfig};

/// The most that Linux takes for one variable.
const MAX_VARIABLE_BYTES: usize = 128 * 1024 - 2;

impl SandboxConfig {
    /// Checks each value, and that the kind can honour it. Reads nothing from the disk.
    pub fn validate(&self) -> Result<()> {
        self.check_values()?;
        self.check_kind()
    }

    fn check_values(&self) -> Result<()> {
        for (setting, text) in [("image", &self.image), ("user", &self.user)] {
            let is_name = |text: &str| {
                !text.is_empty() && text.len() <= 512 && text.bytes().all(|b| b.is_ascii_graphic())
            };
            require(text.as_deref().is_none_or(is_name), || {
                format!("`{setting}` must be a name without spaces")
            })?;
        }
        for (setting, value, least) in [("memory_mb", self.memory_mb, 16), ("pids", self.pids, 16)]
        {
            require(value.is_none_or(|value| value == 0 || value >= least), || {
                format!("`{setting}` must be at least {least}, or 0 for no cap")
            })?;
        }
        require(
            self.cpus.is_none_or(|cpus| cpus == 0.0 || (0.01..=1024.0).contains(&cpus)),
            || "`cpus` must be from 0.01 to 1024, or 0 for no cap".into(),
        )?;
        for (setting, seconds) in [
            ("max_awake_seconds", self.max_awake_seconds),
            ("delete_after_seconds", self.delete_after_seconds),
        ] {
            require(seconds != Some(0), || {
                format!("`{setting}` must be at least 1; leave it out for the default")
            })?;
        }
        if let Some(Capabilities::Only(names)) = &self.capabilities {
            let is_name = |name: &String| {
                !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_')
            };
            require(names.iter().all(is_name), || {
                "`capabilities` must be names such as CHOWN or NET_RAW".into()
            })?;
        }
        for mount in &self.mounts {
            let to = &mount.to;
            let parts = || to.split('/').filter(|part| !part.is_empty() && *part != ".");
            let is_plain =
                to.starts_with('/') && !to.contains('\0') && parts().all(|part| part != "..");
            require(is_plain && parts().next().is_some(), || {
                format!("`to` in `mounts` must be an absolute path such as /data, not {to:?}")
            })?;
        }
        require(self.setup.as_deref().is_none_or(|setup| !setup.contains('\0')), || {
            "`setup` holds a NUL byte".into()
        })?;
        require(self.git_writable != Some(true) || self.dir.is_some(), || {
            "`git_writable` applies only to a `dir`; set one or leave it out".into()
        })?;
        self.env.iter().try_for_each(|(name, value)| check_variable(name, value))?;
        self.network.as_ref().map_or(Ok(()), Network::validate)
    }

    fn check_kind(&self) -> Result<()> {
        use Kind::{Docker, E2b, Kubernetes, Local, Memory};
        let kind = self.kind.unwrap_or_default();
        let among = |kinds: &[Kind]| kinds.contains(&kind);
        let keeps_capabilities = match &self.capabilities {
            Some(Capabilities::Usual(keep)) => *keep,
            Some(Capabilities::Only(names)) => !names.is_empty(),
            None => false,
        };
        let has_network = self.network.as_ref().is_some_and(|network| *network != Network::None);
        let host_folders = kind.supports(Ability::HostFolders);
        let use_docker = "leave it out, or set `kind` to docker";
        let copy_files = "copy the files in, or set `kind` to local or docker";
        let lift_caps = "set `memory_mb`, `pids`, `cpus` and `disk_mb` to 0 to lift the caps, or `kind` to docker";
        let is_fraction = self.cpus.is_some_and(|cpus| cpus.fract() != 0.0);
        let cap_pids = if kind == Kubernetes {
            "leave it out, and set the kubelet's `podPidsLimit`"
        } else {
            use_docker
        };
        let names_user = self.user.as_deref().is_some_and(|user| numeric_user(user).is_none());
        // The setting, whether it was asked for, whether this kind honours it, and what to do if not.
        let rules = [
            ("`image`", self.image.is_some(), kind.supports(Ability::Images), use_docker),
            ("`network`", has_network, kind != Memory, use_docker),
            ("`network: direct`", self.network == Some(Network::Direct), kind != Local, use_docker),
            ("`pids`", self.pids.is_some(), among(&[Local, Docker]), cap_pids),
            ("`cpus`", self.cpus.is_some(), kind != Memory, use_docker),
            ("a fraction as `cpus`", is_fraction, kind != E2b, "give a whole number"),
            ("`disk_mb`", self.disk_mb.is_some(), among(&[Local, Docker, Kubernetes]), use_docker),
            (
                "`disk_mb: 0`",
                self.disk_mb == Some(0),
                kind != Kubernetes,
                "a volume needs a size; leave it out for `storage_size`",
            ),
            (
                "`hardened: false`",
                self.hardened == Some(false),
                among(&[Docker, E2b, Kubernetes]),
                lift_caps,
            ),
            ("`user`", self.user.is_some(), among(&[Docker, E2b, Kubernetes]), use_docker),
            ("a name as `user`", names_user, kind != Kubernetes, "give numbers, like 1000:1000"),
            ("`capabilities`", keeps_capabilities, among(&[Docker, E2b, Kubernetes]), use_docker),
            (
                "`no_new_privileges: false`",
                self.no_new_privileges == Some(false),
                among(&[Docker, E2b, Kubernetes]),
                use_docker,
            ),
            (
                "`read_only: false`",
                self.read_only == Some(false),
                among(&[Docker, E2b, Kubernetes]),
                use_docker,
            ),
            ("`dir`", self.dir.is_some(), host_folders, copy_files),
            ("`mounts`", !self.mounts.is_empty(), host_folders, copy_files),
            (
                "`toolchains`",
                self.toolchains == Some(true),
                kind == Local,
                "use an `image` that has them",
            ),
            ("`browser`", self.browser == Some(true), kind.supports(Ability::Programs), use_docker),
            ("`port_bind`", self.port_bind.is_some(), kind.supports(Ability::Ports), use_docker),
        ];
        match rules.into_iter().find(|&(_, asked, honoured, _)| asked && !honoured) {
            Some((setting, _, _, advice)) => Err(Error::unsupported(kind, setting, advice)),
            None => Ok(()),
        }
    }
}

/// Never quotes the value, which may be a secret, nor a name that may hold one.
pub fn check_variable(name: &str, value: &str) -> Result<()> {
    require(!name.is_empty() && !name.contains(['=', '\0']), || {
        "a name in `env` is empty or holds `=` or a NUL byte; give the name and the value apart"
            .into()
    })?;
    require(!value.contains('\0'), || format!("the value of {name} in `env` holds a NUL byte"))?;
    require(name.len() + value.len() <= MAX_VARIABLE_BYTES, || {
        format!("the value of {name:.100} in `env` is over 128 KiB; put it in a file")
    })
}

/// Refuses a setting with this message unless `holds`.
pub fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise())) }
}

/// The user and group behind a `user` such as `1000`, `1000:1000` or `root`. A pod takes no other names.
pub fn numeric_user(user: &str) -> Option<(u32, Option<u32>)> {
    let id = |text: &str| if text == "root" { Some(0) } else { text.parse().ok() };
    match user.split_once(':') {
        Some((user, group)) => Some((id(user)?, Some(id(group)?))),
        None => Some((id(user)?, None)),
    }
}
