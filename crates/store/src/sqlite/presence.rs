//! Tells live backends from dead ones.
//!
//! Each holds a lock on a file of its own. The system drops the lock with the process, however
//! that ends, so a dead backend's leases are free at once.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::database::unusable;
use crate::Result;

const FOLDER: &str = "backends";

pub(super) struct Presence {
    folder: PathBuf,
    pub node: String,
    _lock: File,
}

impl Presence {
    pub(super) fn register(data: &Path) -> Result<Self> {
        let folder = std::path::absolute(data.join(FOLDER)).map_err(|e| unusable(data, e))?;
        Self::register_in(folder.clone()).map_err(|cause| unusable(&folder, cause))
    }

    fn register_in(folder: PathBuf) -> io::Result<Self> {
        // Without this, one starting backend could delete another's file just before it is locked.
        let folder_lock = lock_folder(&folder)?;
        for entry in fs::read_dir(&folder)?.flatten() {
            if !is_locked(&entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let node = uuid::Uuid::new_v4().simple().to_string();
        let lock = File::create_new(folder.join(&node))?;
        lock.lock()?;
        folder_lock.unlock()?;
        Ok(Self { folder, node, _lock: lock })
    }

    pub(super) fn is_alive(&self, node: &str) -> bool {
        is_locked(&self.folder.join(node))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(&self.node));
    }
}

/// Fails if a backend is alive. Otherwise new ones wait until the result is dropped.
#[cfg(feature = "postgres")]
pub(super) fn exclude_all(data: &Path) -> Result<File> {
    let folder = data.join(FOLDER);
    let folder_lock = lock_folder(&folder).map_err(|cause| unusable(&folder, cause))?;
    if is_anyone_alive(data) {
        let cause = "another Outboard process has it open; stop that, and try again";
        return Err(unusable(data, cause));
    }
    Ok(folder_lock)
}

pub(super) fn is_anyone_alive(data: &Path) -> bool {
    match fs::read_dir(data.join(FOLDER)) {
        Ok(entries) => entries.flatten().any(|entry| is_locked(&entry.path())),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

fn lock_folder(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let folder_lock = File::open(folder)?;
    folder_lock.lock()?;
    Ok(folder_lock)
}

fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        // When in doubt, leave a lease where it is.
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
