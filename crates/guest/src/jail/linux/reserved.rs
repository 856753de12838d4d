//! Keeps commands from creating certain files, such as a `.git` that a folder lacks.
//!
//! A read-only mount needs something to be mounted on, which the user's own tools would see. So the kernel asks a
//! thread of ours about each call that creates a name. A command that changes the path during its call can get
//! past this, so the backend also checks the folder afterwards.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::filter;

const LONGEST_PATH: usize = 4096;
const MOST_LINKS: usize = 40;
/// Answers on the caller's processor, which makes each call several times faster.
const SYNC_WAKE_UP: u64 = 1;

/// A system call that can create a name, with the positions of its arguments.
pub(super) struct Creating {
    pub number: i64,
    folder: Option<usize>,
    path: usize,
    /// Only `open` has flags. It creates a file if they include `O_CREAT`.
    pub flags: Option<u8>,
}

const fn call(number: i64, folder: Option<usize>, path: usize, flags: Option<u8>) -> Creating {
    Creating { number, folder, path, flags }
}

const CALLS: &[Creating] = &[
    call(libc::SYS_openat, Some(0), 1, Some(2)),
    call(libc::SYS_mkdirat, Some(0), 1, None),
    call(libc::SYS_mknodat, Some(0), 1, None),
    call(libc::SYS_symlinkat, Some(1), 2, None),
    call(libc::SYS_linkat, Some(2), 3, None),
    call(SYS_RENAMEAT, Some(2), 3, None),
    call(libc::SYS_renameat2, Some(2), 3, None),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_open, None, 0, Some(1)),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_creat, None, 0, None),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mkdir, None, 0, None),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mknod, None, 0, None),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_symlink, None, 1, None),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_link, None, 1, None),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_rename, None, 1, None),
];
/// `libc` lacks it for ARM with glibc.
const SYS_RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// A name in a folder. The folder is known by its device and inode, since it may be mounted at several paths.
struct Reserved {
    folder: (u64, u64),
    name: OsString,
}

/// Makes creating these paths fail with `EROFS`, for this thread and all that it starts from now on.
pub(crate) fn reserve(paths: &[PathBuf]) -> io::Result<()> {
    let reserved: Vec<_> = paths
        .iter()
        .filter_map(|path| {
            Some(Reserved { folder: folder_of(path)?, name: path.file_name()?.into() })
        })
        .collect();
    if reserved.is_empty() {
        return Ok(());
    }
    // The file tools run in this process, whose memory can be opened only until it is shielded. The lookup after
    // that gives the file to root, so that nothing can open it again through our descriptor.
    let own_memory = File::open("/proc/self/mem")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    fs::metadata("/proc/self/mem")?;
    // Started first, so that the filter does not apply to it.
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        if let Ok(listener) = receiver.recv() {
            answer_calls(&listener, &reserved, &own_memory);
        }
    })?;
    sender.send(install()?).map_err(io::Error::other)
}

fn install() -> io::Result<OwnedFd> {
    let mut program = filter::notifying(CALLS).map_err(io::Error::other)?;
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads the program, whose instructions have the layout of `sock_filter`.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        } {
            // SAFETY: the call has returned a new descriptor.
            listener @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // With the flag, which came with Linux 5.19, a signal does not interrupt a call that is being answered.
    install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
}

fn answer_calls(listener: &OwnedFd, reserved: &[Reserved], own_memory: &File) -> ! {
    let listener = listener.as_raw_fd();
    // SAFETY: this request takes a number. Kernels before 6.6 refuse it, and are only slower.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    loop {
        // SAFETY: all zeroes is a valid `seccomp_notif`, and what the kernel asks for.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`. It fails if the caller has died meanwhile.
        if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } < 0 {
            continue;
        }
        let (error, flags) = match creates_reserved(&call, reserved, own_memory) {
            Some(true) => (-libc::EROFS, 0),
            _ => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}

/// `None` if there is no telling.
fn creates_reserved(
    call: &libc::seccomp_notif,
    reserved: &[Reserved],
    own_memory: &File,
) -> Option<bool> {
    let (pid, arguments) = (call.pid, call.data.args);
    let creating = CALLS.iter().find(|it| it.number == i64::from(call.data.nr))?;
    let start = match creating.folder.map(|at| arguments[at] as i32) {
        None | Some(libc::AT_FDCWD) => format!("/proc/{pid}/cwd"),
        Some(descriptor) => format!("/proc/{pid}/fd/{descriptor}"),
    };
    let mut path = Path::new(&start).join(read_path(pid, arguments[creating.path], own_memory)?);
    for _ in 0..MOST_LINKS {
        if let Ok(rest) = path.strip_prefix("/proc/self") {
            path = Path::new(&format!("/proc/{pid}")).join(rest);
        }
        let name = path.file_name()?;
        let is_same = |it: &Reserved| name == it.name && folder_of(&path) == Some(it.folder);
        if reserved.iter().any(is_same) {
            return Some(true);
        }
        path = path.with_file_name(fs::read_link(&path).ok()?);
    }
    None
}

fn folder_of(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path.parent()?).ok().map(|folder| (folder.dev(), folder.ino()))
}

/// The string at this address in the caller. Older versions of Docker refuse `process_vm_readv`.
fn read_path(pid: u32, address: u64, own_memory: &File) -> Option<PathBuf> {
    let theirs = File::open(format!("/proc/{pid}/mem")).ok();
    let is_ours = || Path::new(&format!("/proc/self/task/{pid}")).exists();
    let memory = theirs.as_ref().or_else(|| is_ours().then_some(own_memory))?;
    let mut bytes = [0; LONGEST_PATH];
    let length = memory.read_at(&mut bytes, address).ok()?;
    Some(OsStr::from_bytes(&bytes[..memchr::memchr(0, &bytes[..length])?]).into())
}
