//! Checking the settings of a new sandbox, and changes to those of an existing one.

use std::path::{Path, PathBuf};

use outboard_api::sandbox::REDACTED;
use outboard_api::unstable::{check_variable, require};
use outboard_driver::{Cap, Settings, host::refusal};

use crate::{Error, Network, Result, SandboxConfig, SandboxUpdate, lifecycle::Manager};

impl Manager {
    /// Validates, and fills in what depends on this process: the default kind, and the real paths of host folders.
    ///
    /// A stored sandbox then means the same to a process that was started in another folder.
    pub(crate) fn checked(&self, mut config: SandboxConfig) -> Result<SandboxConfig> {
        let kind = *config.kind.get_or_insert(self.options.default_kind);
        self.drivers.validate(&config)?;
        let driver = self.driver(kind).map_err(|missing| Error::Invalid(missing.to_string()))?;
        if let Some((name, _)) = config.env.iter().find(|(_, value)| *value == REDACTED) {
            let why = "is the placeholder that hides a value; give the value itself";
            return Err(Error::Invalid(format!("`env.{name}` {why}")));
        }
        if let Some(dir) = &mut config.dir {
            *dir = real_path("dir", dir)?;
            require(dir.is_dir(), || {
                format!("`dir` must be a folder, and {} is not", dir.display())
            })?;
            require(dir.parent().is_some(), || {
                "`dir` cannot be the root folder; name a project's folder".into()
            })?;
        }
        for mount in &mut config.mounts {
            mount.from = real_path("mounts", &mount.from)?;
        }
        driver.preflight(&self.settings(&config)).map(|()| config)
    }

    pub(crate) fn settings(&self, config: &SandboxConfig) -> Settings {
        Settings::new(config, self.drivers.profile(config.kind.unwrap_or_default()))
    }

    /// The settings after an update. Some cannot be changed once the sandbox `has_files`.
    pub(crate) fn updated(
        &self,
        old: &SandboxConfig,
        update: SandboxUpdate,
        has_files: bool,
    ) -> Result<SandboxConfig> {
        let mut new = old.clone();
        for (name, value) in update.env.into_iter().flatten() {
            check_variable(&name, value.as_deref().unwrap_or_default())?;
            match value {
                Some(value) => new.env.insert(name, value),
                None => new.env.remove(&name),
            };
        }
        if update.git_writable.is_some_and(|it| it != old.git_writable.unwrap_or(false)) {
            new.git_writable = update.git_writable;
        }
        new.disk_mb = update.disk_mb.or(new.disk_mb);
        new.memory_mb = update.memory_mb.or(new.memory_mb);
        new.pids = update.pids.or(new.pids);
        new.cpus = update.cpus.or(new.cpus);
        new.network = update.network.or(new.network);
        new.idle_seconds = update.idle_seconds.or(new.idle_seconds);
        let kind = new.kind.unwrap_or_default();
        let profile = &self.drivers.get(kind)?.profile;
        self.drivers.validate(&new)?;

        let is_direct = |config: &SandboxConfig| config.network == Some(Network::Direct);
        let is_fixed = |cap| matches!(cap, Cap::Fixed(_));
        let refused = [
            ("to or from `network: direct`", is_direct(&new) != is_direct(old)),
            ("of `disk_mb`", is_fixed(profile.disk_mb) && new.disk_mb != old.disk_mb),
            ("of size", is_fixed(profile.memory_mb) && new.memory_mb != old.memory_mb),
            ("of size", is_fixed(profile.cpus) && new.cpus != old.cpus),
            ("of `pids`", is_fixed(profile.pids) && new.pids != old.pids),
        ];
        let Some((change, _)) = refused.iter().find(|it| has_files && it.1) else { return Ok(new) };
        let what = format!("a change {change} after its first use");
        Err(Error::unsupported(kind, what, "fork it with the new setting"))
    }
}

fn real_path(setting: &str, path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(|error| refusal(setting, path, &error.to_string()))?;
    require(real.to_str().is_some(), || {
        format!("the path {} in `{setting}` is not UTF-8", real.display())
    })?;
    Ok(real)
}
