//! Says why a local sandbox cannot start, which caps hold, and what to do about either.

use std::{fs, path::Path};

use outboard_guest::jail::{Failure, Stage};

use super::{
    browser,
    cgroups::{self, Controller, Way},
    folder::Folder,
    launch::launch,
};
use crate::config::Resolved;
use crate::{
    Error, SandboxConfig,
    drivers::{Diagnosis, Site, Target},
};

/// Stands between the cause and the fix in a message.
const FIX: &str = ". To fix it, ";
const OR_DOCKER: &str = "or set `kind` to docker";

/// Starts a sandbox and removes it again, since nothing less shows that one can start.
pub(super) fn diagnose(site: &Site) -> Vec<Diagnosis> {
    let target = Target::trial(Resolved::new(&SandboxConfig::local()));
    let folder = Folder::of(site, &target.id);
    let started = launch(site, &target, &folder);
    let removed = folder.destroy();
    let subject = "local sandbox";
    let start = match started.and(removed) {
        Ok(()) => Diagnosis::good(subject, "starts, with namespaces, seccomp and no privileges"),
        Err(error) => {
            let message = error.to_string();
            let (finding, fix) = message
                .split_once(FIX)
                .unwrap_or((&message, "remove that cause, or set `kind` to docker"));
            Diagnosis::broken(subject, finding, fix)
        }
    };
    // If they cannot be found, the start has said why.
    let ways = cgroups::ways().into_iter().flatten();
    let caps = Controller::ALL.into_iter().zip(ways).map(|(it, way)| cap(it, &way));
    [start].into_iter().chain(caps).chain([browser::diagnose(site)]).collect()
}

fn cap(controller: Controller, way: &Way) -> Diagnosis {
    let subject = match controller {
        Controller::Memory => "local memory_mb cap",
        Controller::Pids => "local pids cap",
        Controller::Cpu => "local cpus cap",
    };
    let fix = "run Outboard in a systemd login session, or as a service with Delegate=yes and \
               DelegateSubgroup=outboard-backend, on cgroup v2; or as root with a writable \
               /sys/fs/cgroup; or set `kind` to docker";
    match (way, controller) {
        (Way::V1(_), _) => Diagnosis::good(subject, "in force, by cgroup v1"),
        (Way::V2(_), _) => Diagnosis::good(subject, "in force, by cgroup v2"),
        (Way::Systemd(_), _) => Diagnosis::good(subject, "in force, by a systemd scope"),
        (Way::None, Controller::Pids) => Diagnosis::good(subject, "in force, by RLIMIT_NPROC"),
        (Way::None, Controller::Memory) => {
            let finding =
                "is watched, so it can be passed for a moment: no cgroup can be made here";
            Diagnosis::degraded(subject, finding, fix)
        }
        (Way::None, Controller::Cpu) => {
            Diagnosis::degraded(subject, "not in force: no cgroup can be made here", fix)
        }
    }
}

pub(super) fn explain(failure: &Failure) -> Error {
    match failure.stage {
        Stage::Namespaces => {
            let fix = namespace_fix(|path| fs::read_to_string(path).ok());
            Error::Unavailable(format!("the local sandbox {failure}{FIX}{fix}, {OR_DOCKER}"))
        }
        Stage::Ownership => Error::StartFailed(format!(
            "{failure}{FIX}run Outboard as the folder's owner, or use a folder on a file system \
             with idmapped mounts, such as ext4, XFS or Btrfs"
        )),
        Stage::Mounts => Error::StartFailed(format!(
            "{failure}{FIX}check the paths in `dir` and `mounts`: `to` cannot pass through a link, \
             or be a new path within a read-only folder"
        )),
        Stage::Process | Stage::Cgroup | Stage::Confinement => {
            Error::Unavailable(format!("the local sandbox {failure}"))
        }
    }
}

/// Finds what forbids user namespaces, given a way to read the host's files.
fn namespace_fix(read: impl Fn(&str) -> Option<String>) -> String {
    let is = |path, value| read(path).is_some_and(|text| text.trim() == value);
    let is_container = [
        "/.dockerenv",
        "/run/.containerenv",
        "/run/secrets/kubernetes.io/serviceaccount/namespace",
    ]
    .into_iter()
    .any(|path| read(path).is_some());
    if is("/proc/sys/user/max_user_namespaces", "0") {
        "allow user namespaces with `sudo sysctl user.max_user_namespaces=15000`".into()
    } else if is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`".into()
    } else if is_container {
        "start this container with `--security-opt seccomp=unconfined --security-opt \
         apparmor=unconfined --security-opt systempaths=unconfined`"
            .into()
    } else if is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        let program = std::env::current_exe().unwrap_or("/usr/local/bin/outboard".into());
        format!(
            "let AppArmor give this program user namespaces, once: `{}`",
            apparmor_command(&program)
        )
    } else {
        "use Linux 5.12 or later with user namespaces allowed, and without RestrictNamespaces or \
         ProtectProc if Outboard is a systemd service"
            .into()
    }
}

fn apparmor_command(program: &Path) -> String {
    let program = program.to_string_lossy().replace('\'', r"'\''");
    format!(
        "echo 'abi <abi/4.0>, profile outboard \"{program}\" flags=(unconfined) {{ userns, }}' \
         | sudo tee /etc/apparmor.d/outboard && sudo apparmor_parser -r /etc/apparmor.d/outboard"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_bar_to_user_namespaces_gets_its_own_fix() {
        for (file, content, fix) in [
            ("apparmor_restrict_unprivileged_userns", "1\n", "{ userns, }"),
            ("max_user_namespaces", "0\n", "sysctl user.max_user_namespaces"),
            ("unprivileged_userns_clone", "0\n", "sysctl kernel.unprivileged_userns_clone=1"),
            (".dockerenv", "", "seccomp=unconfined"),
            ("max_user_namespaces", "9000\n", "Linux 5.12"),
        ] {
            let found = super::namespace_fix(|path| path.ends_with(file).then(|| content.into()));
            assert!(found.contains(fix), "{file}: {found}");
        }
    }
}
