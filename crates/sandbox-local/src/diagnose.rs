//! Says why a local sandbox cannot start, which caps hold, and what to do about either.

use std::{fs, path::Path};

use outboard_driver::{Context, Diagnosis, Error, Settings, Target};
use outboard_guest::jail::{Failure, Stage};

use super::browser;
use super::cgroups::{self, Controller, Mechanism};
use super::folder::Folder;
use super::launch::launch;

/// Stands between the cause and the fix in a message.
const FIX: &str = ". To fix it, ";
const OR_DOCKER: &str = "or set `kind` to docker";

/// Starts a sandbox and removes it again, since nothing less shows that one can start.
pub(super) fn diagnose(context: &Context, settings: Settings) -> Vec<Diagnosis> {
    let target = Target::probe(settings);
    let folder = Folder::of(context, &target.id);
    let started = launch(context, &target, &folder);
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
    let mechanisms = cgroups::mechanisms().into_iter().flatten();
    let caps =
        Controller::ALL.into_iter().zip(mechanisms).map(|(it, mechanism)| cap(it, &mechanism));
    [start].into_iter().chain(caps).chain([browser::diagnose(context)]).collect()
}

fn cap(controller: Controller, mechanism: &Mechanism) -> Diagnosis {
    let subject = match controller {
        Controller::Memory => "local memory_mb cap",
        Controller::Pids => "local pids cap",
        Controller::Cpu => "local cpus cap",
    };
    let in_force = |means| Diagnosis::good(subject, format!("in force, by {means}"));
    let fix = "run Outboard in a systemd login session, or as a service with Delegate=yes and \
               DelegateSubgroup=outboard-backend, on cgroup v2; or as root with a writable \
               /sys/fs/cgroup; or set `kind` to docker";
    match (mechanism, controller) {
        (Mechanism::V1(_), _) => in_force("cgroup v1"),
        (Mechanism::V2(_), _) => in_force("cgroup v2"),
        (Mechanism::Systemd(_), _) => in_force("a systemd scope"),
        (Mechanism::None, Controller::Pids) => in_force("RLIMIT_NPROC"),
        (Mechanism::None, Controller::Memory) => {
            let finding =
                "is watched, so it can be passed for a moment: no cgroup can be made here";
            Diagnosis::degraded(subject, finding, fix)
        }
        (Mechanism::None, Controller::Cpu) => {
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

/// Finds what forbids user namespaces, given a function that reads the host's files.
fn namespace_fix(read: impl Fn(&str) -> Option<String>) -> String {
    let is = |path, value| read(path).is_some_and(|text| text.trim() == value);
    let service_account = "/run/secrets/kubernetes.io/serviceaccount/namespace";
    let signs = ["/.dockerenv", "/run/.containerenv", service_account];
    let is_container = signs.into_iter().any(|path| read(path).is_some());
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
        let command = apparmor_command(&program);
        format!("let AppArmor give this program user namespaces, once: `{command}`")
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
