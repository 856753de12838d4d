use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use rustix::event::EventfdFlags;

use super::runtime::Fd;

static EVENTFD: AtomicI32 = AtomicI32::new(-1);
static TERMINATE: AtomicBool = AtomicBool::new(false);

/// Returns a descriptor that any signal makes readable, for the poll loop to wait on.
///
/// Handlers are used, not a mask or `SIG_IGN`, because commands would inherit those.
#[allow(unsafe_code)]
pub(super) fn install() -> io::Result<&'static Fd> {
    let eventfd = Box::leak(Box::new(Fd::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?)?));
    EVENTFD.store(eventfd.as_fd().as_raw_fd(), Ordering::SeqCst);
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXFSZ] {
        // SAFETY: all zeroes is a valid `sigaction` with an empty mask, and the handler is async-signal-safe.
        let failed = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NOCLDSTOP;
            libc::sigaction(signal, &action, std::ptr::null_mut()) != 0
                || libc::sigprocmask(libc::SIG_SETMASK, &action.sa_mask, std::ptr::null_mut()) != 0
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(eventfd)
}

pub(super) fn should_terminate() -> bool {
    TERMINATE.load(Ordering::SeqCst)
}

#[allow(unsafe_code)]
extern "C" fn handle(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: under SA_SIGINFO the kernel passes a valid `info`. Both calls are async-signal-safe, and the eventfd
    // is never closed.
    unsafe {
        // PID 1 obeys only senders outside its namespace, which have no pid here: `kill 1` in a command does nothing.
        if signal == SIGTERM && (libc::getpid() != 1 || (*info).si_pid() == 0) {
            TERMINATE.store(true, Ordering::SeqCst);
        }
        libc::write(EVENTFD.load(Ordering::SeqCst), 1u64.to_ne_bytes().as_ptr().cast(), 8);
    }
}
