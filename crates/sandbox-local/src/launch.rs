//! Starts a guest in its jail.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::{fd::OwnedFd, unix::process::CommandExt};
use std::process::{Command, Stdio};
use std::{fs, net::Shutdown, time::Duration};

use outboard_driver::{Context, Error, Result, Target, guest};
use outboard_guest::jail::{Failure, Identity, Plan};

use super::caps::Caps;
use super::folder::{self, BootRecord, Folder};
use super::view::View;
use super::{OrFail, diagnose, if_supported, system};

/// Boots the sandbox and connects to it. After a failure, [`Folder::stop`] cleans up.
pub(super) fn launch(context: &Context, target: &Target, folder: &Folder) -> Result<UnixStream> {
    let settings = &target.settings;
    // The last guest may have exited by itself.
    folder.stop()?;
    let kept = if settings.dir.is_some() { "home" } else { "workspace" };
    if !target.fresh && !folder.path.join(kept).exists() {
        return Err(Error::Lost);
    }

    let host_user = host_user(&target.id).or_fail("read this process's user ids")?;
    let mut view = View::new(context, target, folder, host_user)?;
    let caps = Caps::choose(target, folder)?;
    folder.mark(&BootRecord {
        label: context.label.clone(),
        location: Some(target.location.clone()).filter(|it| !it.is_empty()),
        folder: folder.inode(),
        pid_namespace: folder::pid_namespace(),
        cgroups: caps.folders(),
    })?;
    caps.make()?;
    caps.show(&mut view);

    let plan = Plan {
        identity: Identity { inside: (system::USER_ID, system::USER_ID), host: host_user },
        places: view.mounts,
        cgroups: caps.cgroups(),
        rlimits: caps.rlimits(),
        lock: folder.lock(),
        pid_file: folder.pid_file(),
        reserved: target.reserved_paths.clone(),
        workspace: settings.dir.clone().unwrap_or(system::WORKSPACE.into()),
        home: system::HOME.into(),
        own_folders: view.own_folders,
        env: view.env,
    };
    let listener = folder.listen()?;
    let socket = folder.connect()?;
    let answer =
        run_jail(caps.command(guest::executable()?), listener, &plan).map_err(|error| {
            Error::StartFailed(format!("its first process did not come up ({error})"))
        })?;
    answer.map_err(|failure| diagnose::explain(&failure))?;
    socket.ok_or_else(|| Error::StartFailed("its socket was removed".into()))
}

fn run_jail(
    mut command: Command,
    listener: UnixListener,
    plan: &Plan,
) -> io::Result<Result<(), Failure>> {
    let (mut control, theirs) = UnixStream::pair()?;
    // In a process group of its own, a Ctrl-C meant for the backend does not reach it.
    command.arg("jail").process_group(0).stderr(Stdio::null());
    let mut launcher =
        command.stdin(OwnedFd::from(listener)).stdout(OwnedFd::from(theirs)).spawn()?;
    drop(command);

    let mut answer = Vec::new();
    let exchanged = postcard::to_stdvec(plan).map_err(io::Error::other).and_then(|plan| {
        control.set_read_timeout(Some(Duration::from_secs(60)))?;
        control.write_all(&plan)?;
        control.shutdown(Shutdown::Write)?;
        control.read_to_end(&mut answer)
    });
    if exchanged.is_err() {
        let _ = launcher.kill();
    }
    // A program that ignores SIGCHLD gets no status, which only serves the message below.
    let status = launcher.wait().map(|status| status.to_string()).unwrap_or_default();
    exchanged?;
    postcard::from_bytes(&answer).map_err(|_| {
        io::Error::other(format!(
            "it ended without a word, {status}; local sandboxes need Linux 5.12 or later"
        ))
    })
}

/// Who the sandbox is on the host when the backend is root. A plain user can only be itself.
fn host_user(id: &str) -> io::Result<Option<(u32, u32)>> {
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let map = |path| if_supported(fs::read_to_string(path)).map(Option::unwrap_or_default);
    let (users, groups) = (map("/proc/self/uid_map")?, map("/proc/self/gid_map")?);
    Ok(spare_id(id, &users, &groups).map(|id| (id, id)))
}

/// An id for this sandbox alone, so that it shares no per-user quota; else `nobody`.
fn spare_id(sandbox: &str, uid_map: &str, gid_map: &str) -> Option<u32> {
    /// Above the ranges that distributions give to users and containers.
    const FIRST: u32 = 0x7000_0000;
    const NOBODY: u32 = 65534;
    // Each line of a map is the first id inside, the first outside, and a count.
    let has = |map: &str, test: &dyn Fn(u64, u64, u64) -> bool| {
        map.lines().any(|line| {
            let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
            matches!(numbers[..], [inside, outside, count] if test(inside, outside, count))
        })
    };
    let exists =
        |map, id: u32| has(map, &|first, _, count| (first..first + count).contains(&id.into()));
    let hash =
        sandbox.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let choices = [FIRST + hash % (1 << 27), NOBODY];
    let spare = choices.into_iter().find(|&id| exists(uid_map, id) && exists(gid_map, id));
    // The root of `unshare --map-root-user` is a plain user, unless root itself ran that.
    let is_plain_user = has(uid_map, &|inside, outside, _| inside == 0 && outside != 0);
    spare.or((!is_plain_user).then_some(NOBODY))
}

#[cfg(test)]
mod tests {
    use super::spare_id;

    #[test]
    fn a_sandbox_of_root_is_never_root_on_the_host() {
        let choose = |id, map| spare_id(id, map, map);
        let whole = "0 0 4294967295\n";
        assert!(choose("sbx_a", whole) >= Some(0x7000_0000));
        assert_ne!(choose("sbx_a", whole), choose("sbx_b", whole));
        assert_eq!(choose("sbx_a", "0 1000 1\n1 100000 65536\n"), Some(65534));
        assert_eq!(choose("sbx_a", "0 1000 1\n"), None);
        assert_eq!(choose("sbx_a", "0 0 1\n"), Some(65534));
        assert_eq!(choose("sbx_a", ""), Some(65534));
    }
}
