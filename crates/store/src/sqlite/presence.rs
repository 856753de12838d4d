//! Tells live backends from dead ones.
//!
//! Each holds a lock on a file of its own. The system drops the lock with the process, however
//! that ends, so a dead backend's leases are free at once.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::database::unusable;
use crate::Error;

pub(super) struct Presence {
    folder: PathBuf,
    node: String,
    _lock: File,
}

impl Presence {
    pub(super) fn announce(data: &Path) -> Result<Self, Error> {
        let folder = std::path::absolute(data.join("backends")).map_err(|e| unusable(data, e))?;
        Self::announce_in(folder.clone()).map_err(|cause| unusable(&folder, cause))
    }

    fn announce_in(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        // Without this, one newcomer could sweep away another's file just before it is locked.
        let turn = File::open(&folder)?;
        turn.lock()?;
        for entry in fs::read_dir(&folder)?.flatten() {
            if !is_locked(&entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let node = uuid::Uuid::new_v4().simple().to_string();
        let lock = File::create_new(folder.join(&node))?;
        lock.lock()?;
        turn.unlock()?;
        Ok(Self { folder, node, _lock: lock })
    }

    pub(super) fn node(&self) -> &str {
        &self.node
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

fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        // When in doubt, leave a lease where it is.
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
