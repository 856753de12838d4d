//! What a guard must still know after a crash. It lies in the data folder, out of every sandbox's reach.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{layout::Layout, paths::Identity};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// That of the latest boot.
    pub layout: Layout,
    /// What was at each guarded or covered path then. A mount is lost when the host replaces the file under it.
    pub mounted: BTreeMap<PathBuf, Identity>,
    /// What has been covered while the sandbox could make git track it or stop ignoring it. It stays covered.
    pub private: BTreeSet<PathBuf>,
    /// The user's repositories.
    pub users: Vec<(String, Identity)>,
    /// The repositories that the sandbox has made, or may have.
    pub made_inside: BTreeSet<Identity>,
}

/// One sandbox's state, locked against other processes.
pub(super) struct StateFile {
    folder: PathBuf,
    saved: Option<State>,
    _lock: File,
}

impl State {
    pub(super) fn is_users(&self, path: &Path, identity: Identity) -> bool {
        // Where inode numbers are all there is, they may not last, so the path has to do.
        let is_same = |(known_path, known): &(String, Identity)| match identity.born {
            Some(_) => *known == identity,
            None => *known_path == path.to_string_lossy(),
        };
        self.users.iter().any(is_same)
    }

    pub(super) fn is_mounted(&self, path: &Path) -> bool {
        self.mounted.get(path).is_some_and(|then| Identity::of(path) == Some(*then))
    }
}

impl StateFile {
    pub(super) fn open(folder: &Path) -> io::Result<(Self, State)> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        // Some network file systems have no locks.
        let _ = lock.lock();
        let json = fs::read(folder.join("state.json")).unwrap_or_default();
        let saved: Option<State> = serde_json::from_slice(&json).ok();
        let state = saved.clone().unwrap_or_default();
        Ok((Self { folder: folder.to_owned(), saved, _lock: lock }, state))
    }

    pub(super) fn save(&mut self, state: &State) -> io::Result<()> {
        if self.saved.as_ref() != Some(state) {
            fs::write(self.folder.join("state.new"), serde_json::to_vec(state)?)?;
            fs::rename(self.folder.join("state.new"), self.folder.join("state.json"))?;
            self.saved = Some(state.clone());
        }
        Ok(())
    }

    /// Whether anything may have run in the sandbox since the last check. If not, what has changed is the user's work.
    pub(super) fn is_active(&self) -> bool {
        self.saved.is_some() && is_marked_active(&self.folder)
    }

    pub(super) fn set_active(&self, is_active: bool) -> io::Result<()> {
        match (is_marked_active(&self.folder), is_active) {
            (false, true) => fs::write(self.folder.join("active"), ""),
            (true, false) => fs::remove_file(self.folder.join("active")),
            _ => Ok(()),
        }
    }
}

pub(super) fn is_marked_active(folder: &Path) -> bool {
    folder.join("active").exists()
}
