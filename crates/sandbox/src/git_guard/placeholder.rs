//! Removes the empty `.git` and `HEAD` folders that earlier releases put in a `dir`, and a crash left there.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Distinguishes them from folders that the user made.
const STICKY: u32 = 0o1000;

/// Leaves them to a sandbox of such a release that is still awake, which holds a lock on `.git`.
pub(super) fn remove_placeholders(dir: &Path) {
    let is_placeholder = |found: fs::Metadata| found.is_dir() && found.mode() & STICKY != 0;
    let (dot_git, head) = (dir.join(".git"), dir.join("HEAD"));
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let lock = rustix::fs::open(&dot_git, flags, Mode::empty()).map(File::from);
    if lock.as_ref().is_ok_and(|folder| folder.try_lock().is_err()) {
        return;
    }
    for path in [head, dot_git] {
        if fs::symlink_metadata(&path).is_ok_and(is_placeholder) {
            // This fails if the user has filled it since.
            let _ = fs::remove_dir(path);
        }
    }
}
