use super::{Capabilities, Error, Network, Result, SandboxConfig};

/// The most that Linux takes for one variable.
const MAX_VARIABLE_BYTES: usize = 128 * 1024 - 2;

impl SandboxConfig {
    /// Checks each value. `Sandboxes::validate` also checks that the kind can honour it.
    pub fn validate(&self) -> Result<()> {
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
