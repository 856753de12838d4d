//! Who the sandbox runs as, and what that user may do.

use std::fs::{self, File};
use std::io;

use rustix::process::{DumpableBehavior, Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Step, end, sys};
use crate::jail::Stage::{Confinement, Namespaces};
use crate::jail::{Failure, Identity};

/// Whether this process may mount in the namespaces that it is in now.
pub(super) fn may_mount() -> bool {
    thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Gives the child's user namespace its one user and one group.
pub(super) fn map(child: Pid, identity: &Identity) -> Result<(), Failure> {
    if identity.host.is_none() {
        // The kernel's condition for letting a plain user map a group.
        fs::write(format!("/proc/{child}/setgroups"), "deny").step(Namespaces, "deny setgroups")?;
    }
    let host = identity.host.unwrap_or((geteuid().as_raw(), getegid().as_raw()));
    write_maps(child, identity.inside, host).step(Namespaces, "map the sandbox's user")
}

/// A user namespace for an idmapped mount, in which files of `owner` seem to belong to `user`.
pub(super) fn idmap_namespace(owner: (u32, u32), user: (u32, u32)) -> io::Result<File> {
    // A namespace can only be made along with a process, which waits until it is killed or we die.
    let (mut parent_exit, alive) = io::pipe()?;
    let Some(child) = sys::fork(libc::CLONE_NEWUSER, None)? else {
        drop(alive);
        let _ = io::copy(&mut parent_exit, &mut io::sink());
        std::process::exit(0);
    };
    let namespace =
        write_maps(child, owner, user).and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    end(child);
    namespace
}

fn write_maps(child: Pid, inside: (u32, u32), outside: (u32, u32)) -> io::Result<()> {
    fs::write(format!("/proc/{child}/uid_map"), format!("{} {} 1", inside.0, outside.0))?;
    fs::write(format!("/proc/{child}/gid_map"), format!("{} {} 1", inside.1, outside.1))
}

/// Stops being the host's root. Capabilities within the user namespace stay for now.
pub(super) fn switch_user(identity: &Identity) -> Result<(), Failure> {
    if identity.host.is_none() {
        return Ok(());
    }
    let (uid, gid) = (Uid::from_raw(identity.inside.0), Gid::from_raw(identity.inside.1));
    thread::set_thread_groups(&[]).step(Namespaces, "leave root's groups")?;
    thread::set_thread_res_gid(gid, gid, gid).step(Namespaces, "change group")?;
    thread::set_thread_res_uid(uid, uid, uid).step(Namespaces, "change user")?;
    // Changing the user made us non-dumpable, which closes /proc/self to us. `serve` makes us so again.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
        .step(Namespaces, "regain /proc/self")
}

/// Gives up every capability, for good.
pub(super) fn drop_privileges() -> Result<(), Failure> {
    for capability in (0..64).map(|number| CapabilitySet::from_bits_retain(1 << number)) {
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel knows.
            Err(rustix::io::Errno::INVAL) => break,
            result => result.step(Confinement, "empty the bounding set")?,
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets).step(Confinement, "drop capabilities")?;
    thread::set_no_new_privs(true).step(Confinement, "forbid new privileges")
}
