//! Reading a whole store, in order to move it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::database::{Database, FILE, MOVED, check_not_moved, unusable};
use super::{eraser, presence};
use crate::Result;

/// A store that no backend has open. None can join while this lasts.
pub(crate) struct Export {
    pub(crate) id: String,
    pub(crate) connection: Connection,
    folder: PathBuf,
    _database: Database,
    _lock: File,
}

impl Export {
    /// Blocks on the disk.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        if !folder.join(FILE).exists() {
            let cause = "there is no store here; name the data folder that has one with --data-dir";
            return Err(unusable(&folder.join(FILE), cause));
        }
        let lock = presence::exclude_all(folder)?;
        check_not_moved(folder)?;
        let database = Database::locate(folder)?;
        let (connection, id) = database.prepare()?;
        eraser::erase_sessions(&connection, i64::MAX)?;
        Ok(Self { id, connection, folder: folder.to_owned(), _database: database, _lock: lock })
    }

    /// From now on, opening the store fails and says where it went.
    pub(crate) fn mark_moved(&self, place: &str) -> Result<()> {
        let note = self.folder.join(MOVED);
        let write = || {
            let mut file = File::create(&note)?;
            writeln!(file, "{place}")?;
            file.sync_all()?;
            File::open(&self.folder)?.sync_all()
        };
        write().map_err(|cause| {
            self.unmark();
            unusable(&note, cause)
        })
    }

    pub(crate) fn unmark(&self) {
        let _ = fs::remove_file(self.folder.join(MOVED));
    }
}
