//! Opens a database whose path is longer than SQLite's limit of 512 bytes.
//!
//! A link or a relative path does not help, since SQLite resolves both before it applies the limit. It does
//! the same to `/proc/self/fd/N`, so this registers a copy of its VFS that takes that name as given.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Once;

use rusqlite::{Connection, OpenFlags, ffi};

const VFS: &CStr = c"outboard-unresolved";

pub(super) fn is_needed(path: &Path) -> bool {
    // SQLite appends suffixes such as `-journal`.
    cfg!(target_os = "linux") && path.as_os_str().len() > 480
}

pub(super) fn open(folder: &File, name: &str, flags: OpenFlags) -> rusqlite::Result<Connection> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(register);
    let path = format!("/proc/self/fd/{}/{name}", folder.as_raw_fd());
    Connection::open_with_flags_and_vfs(path, flags, VFS)
}

#[allow(unsafe_code)]
fn register() {
    // SAFETY: the default VFS is a static of SQLite's. The copy is leaked, so it outlives every
    // connection, and its callbacks work on any copy of the struct that they came from.
    unsafe {
        let Some(default) = ffi::sqlite3_vfs_find(std::ptr::null()).as_ref() else { return };
        let copy =
            ffi::sqlite3_vfs { zName: VFS.as_ptr(), xFullPathname: Some(as_given), ..*default };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(copy)), 0);
    }
}

#[allow(unsafe_code)]
unsafe extern "C" fn as_given(
    _: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    capacity: c_int,
    out: *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes a C string, and a buffer of `capacity` bytes that does not overlap it.
    unsafe {
        let length = CStr::from_ptr(name).count_bytes() + 1;
        if usize::try_from(capacity).is_ok_and(|capacity| length <= capacity) {
            name.copy_to_nonoverlapping(out, length);
            return ffi::SQLITE_OK;
        }
    }
    ffi::SQLITE_CANTOPEN
}
