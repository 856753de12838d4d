//! Finds where on this host cgroups can be made.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use outboard_driver::Result;
use parking_lot::Mutex;
use rustix::fs::Access;

use super::{OrFail, if_supported, systemd};

/// Where the backend moves itself, because a version 2 cgroup with processes can have no caps below it.
/// A service's `DelegateSubgroup` starts it there.
const BACKEND_LEAF: &str = "outboard-backend";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Controller {
    Memory,
    Pids,
    Cpu,
}

impl Controller {
    pub(super) const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }

    fn is_among(self, list: &str) -> bool {
        list.split([',', ' ', '\n']).any(|name| name == self.name())
    }
}

/// How one controller is used on this host.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mechanism {
    /// Beneath our own version 1 cgroup.
    V1(PathBuf),
    /// Beneath our own version 2 cgroup.
    V2(PathBuf),
    /// In a scope that `systemd-run` makes, given these arguments.
    Systemd(Vec<&'static str>),
    None,
}

/// The mechanism for each of [`Controller::ALL`].
///
/// Finding none is not cached, since systemd may only have been too busy to answer.
pub(super) fn mechanisms() -> Result<[Mechanism; 3]> {
    static MECHANISMS: Mutex<Option<[Mechanism; 3]>> = Mutex::new(None);
    let mut known = MECHANISMS.lock();
    if let Some(mechanisms) = &*known {
        return Ok(mechanisms.clone());
    }
    let mechanisms = detect_mechanisms().or_fail("find out how to cap the sandbox")?;
    let is_found = mechanisms.iter().any(|mechanism| *mechanism != Mechanism::None);
    *known = is_found.then(|| mechanisms.clone());
    Ok(mechanisms)
}

fn detect_mechanisms() -> io::Result<[Mechanism; 3]> {
    let (memberships, mounts) = (read("/proc/self/cgroup")?, read("/proc/self/mountinfo")?);
    let own = |controller| own_cgroup(&memberships, &mounts, controller);
    let version_1 = Controller::ALL.map(|controller| own(Some(controller)));
    if version_1.iter().any(Option::is_some) {
        let mechanism = |own: Option<PathBuf>| match own {
            Some(own) if is_writable(&own)? => io::Result::Ok(Mechanism::V1(own)),
            _ => Ok(Mechanism::None),
        };
        let [memory, pids, cpu] = version_1.map(mechanism);
        return Ok([memory?, pids?, cpu?]);
    }
    let found = match own(None).map(|own| delegated(&own)).transpose()?.flatten() {
        None => systemd::try_scope()?.map(|(how, offered)| (Mechanism::Systemd(how), offered)),
        found => found,
    };
    Ok(Controller::ALL.map(|controller| match &found {
        Some((mechanism, offered)) if controller.is_among(offered) => mechanism.clone(),
        _ => Mechanism::None,
    }))
}

/// Empty if the host lacks the file.
fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = if_supported(fs::read(path))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Our folder in a controller's version 1 hierarchy, or with `None` in the version 2 one.
fn own_cgroup(memberships: &str, mounts: &str, controller: Option<Controller>) -> Option<PathBuf> {
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controller.map_or(controllers.is_empty(), |it| it.is_among(controllers)).then_some(path)
    })?;
    mounts.lines().find_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_it = match (controller, &file_system.split(' ').collect::<Vec<_>>()[..]) {
            (Some(controller), ["cgroup", _, options]) => controller.is_among(options),
            (None, ["cgroup2", ..]) => true,
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3);
        let (root, point) = (fields.next()?, fields.next()?);
        let below = Path::new(own).strip_prefix(root).ok().filter(|_| is_it)?;
        Some(Path::new(point).join(below))
    })
}

/// Our own version 2 cgroup and its controllers, if we may make cgroups beneath it.
fn delegated(own: &Path) -> io::Result<Option<(Mechanism, String)>> {
    let is_in_leaf = own.ends_with(BACKEND_LEAF);
    let own = own.parent().filter(|_| is_in_leaf).unwrap_or(own);
    if !is_writable(own)? {
        return Ok(None);
    }
    let this = std::process::id().to_string();
    if !is_in_leaf && read(own.join("cgroup.procs"))?.trim() == this {
        let leaf = own.join(BACKEND_LEAF);
        let enter =
            || fs::create_dir_all(&leaf).and_then(|()| fs::write(leaf.join("cgroup.procs"), this));
        if !systemd::allows_subgroups(own)? || if_supported(enter())?.is_none() {
            return Ok(None);
        }
    }
    let control = own.join("cgroup.subtree_control");
    // Memory comes first: it is refused while other processes share the cgroup, and then we change nothing.
    for controller in Controller::ALL {
        let enabled = controller.is_among(&read(&control)?)
            || if_supported(fs::write(&control, format!("+{}", controller.name())))?.is_some();
        if !enabled && controller == Controller::Memory {
            return Ok(None);
        }
    }
    Ok(Some((Mechanism::V2(own.to_owned()), read(&control)?)))
}

fn is_writable(folder: &Path) -> io::Result<bool> {
    let access = rustix::fs::access(folder, Access::WRITE_OK).map_err(io::Error::from);
    Ok(if_supported(access)?.is_some())
}

/// Removes a cgroup whose processes are dead or dying.
pub(super) fn remove(cgroup: &Path) -> io::Result<()> {
    let mut pause = Duration::from_micros(250);
    loop {
        match fs::remove_dir(cgroup) {
            // A guest that exits by itself releases its lock before it leaves its cgroup, and version 1 has no event for that.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && pause.as_secs() < 8 => {
                std::thread::sleep(pause);
                pause *= 2;
            }
            result => return super::if_present(result).map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    use super::{Controller, detect_mechanisms, mechanisms, own_cgroup};

    #[test]
    fn a_search_without_descriptors_fails_and_is_not_remembered() {
        // The limit and what is remembered belong to the process, so this runs in one of its own.
        const MARK: &str = "OUTBOARD_TEST_ISOLATED";
        if std::env::var_os(MARK).is_none() {
            let mut again = std::process::Command::new(std::env::current_exe().unwrap());
            again.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1");
            let said = String::from_utf8(again.output().unwrap().stdout).unwrap();
            return assert!(said.contains("1 passed"), "{said}");
        }
        let usual = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
        let starved = mechanisms();
        setrlimit(Resource::Nofile, usual).unwrap();
        assert!(starved.unwrap_err().to_string().contains("Too many open files"));
        assert_eq!(mechanisms().unwrap(), detect_mechanisms().unwrap());
    }

    #[test]
    fn our_cgroup_is_found_under_either_version_and_in_a_container() {
        let memberships = "4:cpuset:/\n3:cpu,cpuacct:/docker/ab/job\n0::/user.slice/a:b.scope\n";
        let mounts = "30 2 0:3 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            31 2 0:4 /docker/ab /sys/fs/cgroup/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct\n\
            32 2 0:5 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";
        let own = |controller| own_cgroup(memberships, mounts, controller);
        assert_eq!(own(Some(Controller::Cpu)), Some("/sys/fs/cgroup/cpu,cpuacct/job".into()));
        assert_eq!(own(Some(Controller::Memory)), None);
        assert_eq!(own(None), Some("/sys/fs/cgroup/unified/user.slice/a:b.scope".into()));
    }
}
