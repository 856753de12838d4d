//! Caps through systemd: a scope for each sandbox, or cgroups beneath a delegated unit.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use super::if_supported;

/// Tries a scope. Returns the arguments that make one, and the controllers that it got.
pub(super) fn try_scope() -> io::Result<Option<(Vec<&'static str>, String)>> {
    const ASK: &str =
        "cat \"/sys/fs/cgroup`sed -n s/^0:://p /proc/self/cgroup`/cgroup.controllers\"";
    if !is_booted() {
        return Ok(None);
    }
    let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
    // Since version 253 a scope ends with its first process that runs out of memory, unless told
    // otherwise; earlier versions refuse to be told.
    for policy in [&["--property=OOMPolicy=continue"][..], &[]] {
        let arguments = [&[manager, "--scope", "--quiet", "--collect"], policy].concat();
        let caps = ["-pMemoryMax=1G", "-pTasksMax=64", "-pCPUQuota=100%"];
        if let Some(offered) = output_of(run(&arguments).args(caps).args(["/bin/sh", "-c", ASK]))? {
            return Ok(Some((arguments, offered)));
        }
    }
    Ok(None)
}

fn is_booted() -> bool {
    Path::new("/run/systemd/system").exists()
}

pub(super) fn run(arguments: &[&str]) -> Command {
    client("/usr/bin/systemd-run", arguments)
}

/// Whether systemd leaves capped cgroups beneath this one alone. It does if this one belongs to no unit.
pub(super) fn allows_subgroups(cgroup: &Path) -> io::Result<bool> {
    let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
    let is_unit = name.ends_with(".service") || name.ends_with(".scope");
    if !is_unit || !is_booted() {
        return Ok(true);
    }
    let manager = if cgroup.to_string_lossy().contains("/user@") { "--user" } else { "--system" };
    let ask = [manager, "show", "--property=Delegate,KillMode", "--", &name];
    Ok(output_of(&mut client("/usr/bin/systemctl", &ask))?
        .is_some_and(|shown| is_delegated(&shown)))
}

/// Without `Delegate`, systemd takes the caps away at a restart. With it, a unit whose sandboxes outlive it
/// cannot start again: systemd puts it in the parent cgroup, where the kernel allows no process.
fn is_delegated(properties: &str) -> bool {
    let has = |property| properties.lines().any(|line| line == property);
    has("Delegate=yes") && !has("KillMode=process") && !has("KillMode=none")
}

/// Its environment holds only what it needs to reach the user's manager.
fn client(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    let kept = ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
    let kept = kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept).args(arguments);
    command
}

fn output_of(command: &mut Command) -> io::Result<Option<String>> {
    let output =
        if_supported(command.stdin(Stdio::null()).output())?.filter(|it| it.status.success());
    Ok(output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_divided_only_if_it_is_delegated_and_could_still_restart() {
        assert!(is_delegated("Delegate=yes\nKillMode=control-group\n"));
        assert!(!is_delegated("Delegate=no\nKillMode=control-group\n"));
        assert!(!is_delegated("Delegate=yes\nKillMode=process\n"));
        assert!(!is_delegated(""));
        assert!(allows_subgroups(Path::new("/sys/fs/cgroup")).unwrap());
    }
}
