use std::path::{Path, PathBuf};

use outboard_api::{sandbox::REDACTED, unstable::require};

use crate::{Error, Result, SandboxConfig, drivers};

/// Validates, and pins down what depends on this process: the default kind, and the paths of host folders.
///
/// A stored sandbox then means the same to a process that was started in another folder.
pub(crate) fn checked(mut config: SandboxConfig) -> Result<SandboxConfig> {
    config.validate()?;
    let kind = *config.kind.get_or_insert_default();
    require(drivers::is_built_in(kind), || drivers::not_built_in(kind))?;
    for (name, value) in &config.env {
        require(value != REDACTED, || {
            format!("`env.{name}` is the placeholder that hides a value; give the value itself")
        })?;
    }
    if let Some(dir) = &mut config.dir {
        *dir = real_path("dir", dir)?;
        require(dir.is_dir(), || format!("`dir` must be a folder, and {} is not", dir.display()))?;
        require(dir.parent().is_some(), || {
            "`dir` cannot be the root folder; name a project's folder".into()
        })?;
    }
    for mount in &mut config.mounts {
        mount.from = real_path("mounts", &mount.from)?;
    }
    Ok(config)
}

fn real_path(setting: &str, path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(|error| {
        Error::Invalid(format!("cannot use {} in `{setting}`: {error}", path.display()))
    })?;
    require(real.to_str().is_some(), || {
        format!("the path {} in `{setting}` is not UTF-8", real.display())
    })?;
    Ok(real)
}
