//! Seccomp user notification.
//!
//! The kernel asks a thread of ours about each call that creates a name, opens a file for writing or allocates.
//! A signal can interrupt a call that waits for the answer, and few programs expect that of `open` or `mkdir`.
//! A command that changes the path during its call can get past the answer, so nothing relies on it alone.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::filter;
use crate::folder_cache::is_out_of_resources;

const PATH_MAX: usize = 4096;
/// Answers on the caller's processor, which makes each call several times faster.
const SYNC_WAKE_UP: u64 = 1;
const FREES_SPACE: i32 = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE;
/// `libc` lacks it for ARM with glibc.
const SYS_RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// A system call that is asked about, with the positions of its arguments.
pub(super) struct Signature {
    pub number: i64,
    pub kind: CallKind,
    descriptor: Option<usize>,
    path: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum CallKind {
    /// With its flags at this position. `creat` has none.
    Open(Option<u8>),
    Create,
    Rename,
    Allocate,
}

const fn call(number: i64, kind: CallKind, descriptor: Option<usize>, path: usize) -> Signature {
    Signature { number, kind, descriptor, path: Some(path) }
}

const FALLOCATE: Signature = Signature {
    number: libc::SYS_fallocate,
    kind: CallKind::Allocate,
    descriptor: Some(0),
    path: None,
};

const CALLS: &[Signature] = &[
    call(libc::SYS_openat, CallKind::Open(Some(2)), Some(0), 1),
    call(libc::SYS_mkdirat, CallKind::Create, Some(0), 1),
    call(libc::SYS_mknodat, CallKind::Create, Some(0), 1),
    call(libc::SYS_symlinkat, CallKind::Create, Some(1), 2),
    call(libc::SYS_linkat, CallKind::Create, Some(2), 3),
    call(SYS_RENAMEAT, CallKind::Rename, Some(2), 3),
    call(libc::SYS_renameat2, CallKind::Rename, Some(2), 3),
    FALLOCATE,
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_open, CallKind::Open(Some(1)), None, 0),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_creat, CallKind::Open(None), None, 0),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mkdir, CallKind::Create, None, 0),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mknod, CallKind::Create, None, 0),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_symlink, CallKind::Create, None, 1),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_link, CallKind::Create, None, 1),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_rename, CallKind::Rename, None, 1),
];

/// A seccomp notification descriptor.
pub(crate) struct Listener(OwnedFd);

/// A call that waits for our answer.
pub(crate) struct Call {
    /// The thread that makes it.
    pub thread: u32,
    signature: &'static Signature,
    arguments: [u64; 6],
}

/// What a call would do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Opens a file for writing.
    Open { creates: bool, truncates: bool },
    /// Makes a folder, a link or a special file.
    Create,
    /// Gives a file another name.
    Rename,
    /// Takes disk space for part of a file.
    Allocate { offset: u64, length: u64 },
    /// Frees such space.
    Deallocate,
}

impl Listener {
    /// Applies to this thread and all that it starts from now on. `None` if the container does not allow it.
    pub(crate) fn for_writes() -> io::Result<Option<Self>> {
        Self::install(CALLS)
    }

    /// The same for `fallocate` alone, which could take a whole disk at once. Its callers expect interruptions.
    pub(crate) fn for_allocations() -> io::Result<Option<Self>> {
        Self::install(&[FALLOCATE])
    }

    fn install(calls: &[Signature]) -> io::Result<Option<Self>> {
        let mut program = filter::notifying(calls).map_err(io::Error::other)?;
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
        let installed = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
        let listener = match installed.or_else(|_| install(0)) {
            Ok(listener) => listener,
            Err(error) if is_out_of_resources(&error) => return Err(error),
            Err(_) => return Ok(None),
        };
        // SAFETY: this request takes a number. Kernels before 6.6 refuse it, and are only slower.
        unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Ok(Some(Self(listener)))
    }

    /// Answers the call that has made this readable. It fails with the error that `decide` gives.
    pub(crate) fn answer(&self, decide: impl FnOnce(&Call) -> Result<(), Errno>) {
        let listener = self.0.as_raw_fd();
        // SAFETY: all zeroes is a valid `seccomp_notif`, and what the kernel asks for.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`. It fails if the caller has died meanwhile.
        if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) } < 0 {
            return;
        }
        let (thread, arguments) = (notification.pid, notification.data.args);
        let signature = CALLS.iter().find(|it| it.number == i64::from(notification.data.nr));
        let call = signature.map(|signature| Call { thread, signature, arguments });
        let (error, flags) = match call.as_ref().map_or(Ok(()), decide) {
            Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (-error.raw_os_error(), 0),
        };
        let answer = libc::seccomp_notif_resp { id: notification.id, val: 0, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Call {
    pub(crate) fn action(&self) -> Action {
        let has = |at: usize, bits: i32| self.arguments[at] as i32 & bits != 0;
        match self.signature.kind {
            CallKind::Open(None) => Action::Open { creates: true, truncates: true },
            CallKind::Open(Some(at)) => Action::Open {
                creates: has(at.into(), libc::O_CREAT),
                truncates: has(at.into(), libc::O_TRUNC),
            },
            CallKind::Create => Action::Create,
            CallKind::Rename => Action::Rename,
            CallKind::Allocate if has(1, FREES_SPACE) => Action::Deallocate,
            CallKind::Allocate => {
                Action::Allocate { offset: self.arguments[2], length: self.arguments[3] }
            }
        }
    }

    /// The file that it names, as we can reach it. `memory` is the caller's. `None` if that is unknown.
    pub(crate) fn path(&self, memory: Option<&File>) -> Option<PathBuf> {
        let thread = self.thread;
        let start: PathBuf = match self.signature.descriptor.map(|at| self.arguments[at] as i32) {
            None | Some(libc::AT_FDCWD) => format!("/proc/{thread}/cwd").into(),
            Some(descriptor) => format!("/proc/{thread}/fd/{descriptor}").into(),
        };
        let Some(at) = self.signature.path else { return Some(start) };
        // Older versions of Docker refuse `process_vm_readv`.
        let mut bytes = [0; PATH_MAX];
        let length = memory?.read_at(&mut bytes, self.arguments[at]).ok()?;
        let path = OsStr::from_bytes(&bytes[..memchr::memchr(0, &bytes[..length])?]);
        Some(self.as_caller(start.join(path)))
    }

    /// `None` for a process that is not dumpable, like ours.
    pub(crate) fn memory(&self) -> Option<File> {
        File::open(format!("/proc/{}/mem", self.thread)).ok()
    }

    /// Makes `/proc/self` mean the caller.
    pub(super) fn as_caller(&self, path: PathBuf) -> PathBuf {
        match path.strip_prefix("/proc/self") {
            Ok(rest) => Path::new(&format!("/proc/{}", self.thread)).join(rest),
            Err(_) => path,
        }
    }
}
