//! The calls that have no safe wrapper. All rely on the process having one thread.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

/// Forks into new `namespaces`, and into a version 2 `cgroup`. The child gets `None`.
pub(super) fn fork(namespaces: i32, cgroup: Option<&File>) -> io::Result<Option<Pid>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let (flags, signal) = (namespaces as u64, libc::SIGCHLD as u64);
    if let Some(cgroup) = cgroup {
        // Starting in a cgroup avoids the wait for RCU that moving into one costs.
        let descriptor = cgroup.as_raw_fd() as u64;
        let arguments = [flags | CLONE_INTO_CGROUP, 0, 0, 0, signal, 0, 0, 0, 0, 0, descriptor];
        // SAFETY: the array is laid out as `struct clone_args`. Nothing is shared with the child,
        // and there is no other thread whose locks it could inherit.
        let pid = unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) };
        if pid >= 0 {
            return Ok(Pid::from_raw(pid as i32));
        }
        // Containers often filter clone3 out.
        let members = rustix::fs::openat(cgroup, "cgroup.procs", OFlags::WRONLY, Mode::empty())?;
        File::from(members).write_all(b"0")?;
    }
    // SAFETY: as above; without a stack of its own the child goes on as after `fork`.
    let pid =
        check(unsafe { libc::syscall(libc::SYS_clone, flags | signal, 0u64, 0u64, 0u64, 0u64) })?;
    Ok(Pid::from_raw(pid as i32))
}

pub(super) fn unshare_cgroups() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWCGROUP) }?)
}

pub(super) fn close_all_but_stdio() -> io::Result<()> {
    // SAFETY: called before anything in this process owns a descriptor.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) }).map(drop)
}

pub(super) fn reset_signals() {
    // Rust ignores SIGPIPE, and restores it for the commands that it starts.
    for signal in (1..32).filter(|signal| *signal != libc::SIGPIPE) {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub(super) fn bring_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }.into())
        .map(drop)
}

/// Adds `flags` to every mount in a tree. It also becomes private: a copy of a shared mount
/// would pass what is mounted on it back to the host.
pub(super) fn restrict_tree(tree: &OwnedFd, flags: MountAttrFlags) -> io::Result<()> {
    mount_setattr(tree, [flags.bits().into(), 0, libc::MS_PRIVATE, 0])
}

pub(super) fn idmap_tree(tree: &OwnedFd, user_namespace: &File) -> io::Result<()> {
    let idmap = MountAttrFlags::MOUNT_ATTR_IDMAP.bits().into();
    mount_setattr(tree, [idmap, 0, 0, user_namespace.as_raw_fd() as u64])
}

/// The attributes are: flags to set, flags to clear, propagation, user namespace.
fn mount_setattr(tree: &OwnedFd, attributes: [u64; 4]) -> io::Result<()> {
    let (tree, flags) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let size = size_of_val(&attributes);
    // SAFETY: the array is laid out as `struct mount_attr`, and the kernel only reads it.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &attributes, size)
    })
    .map(drop)
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
