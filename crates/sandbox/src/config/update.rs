use crate::{Error, Kind, Network, Result, SandboxConfig, SandboxUpdate};

/// The settings after an update. Once a sandbox `is_made`, its kind has fixed some of them.
pub(crate) fn updated(
    old: &SandboxConfig,
    update: SandboxUpdate,
    is_made: bool,
) -> Result<SandboxConfig> {
    let mut new = old.clone();
    for (name, value) in update.env.into_iter().flatten() {
        super::check_variable(&name, value.as_deref().unwrap_or_default())?;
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
