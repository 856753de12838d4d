//! The database file: making it, and connecting to it.

use std::fmt::Display;
use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::{eraser, long_path, presence, schema};
use crate::{Error, Result};

pub(super) const FILE: &str = "outboard.db";

/// Says where the store went, once it has been copied.
pub(super) const MOVED: &str = "moved";

/// How long to wait for another process's transaction.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Database {
    path: PathBuf,
    /// Kept open because a path too long for SQLite is reached through it.
    folder: File,
}

impl Database {
    pub(super) fn locate(folder: &Path) -> Result<Self> {
        let fail = |cause| unusable(folder, cause);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(fail)?;
        let path = folder.canonicalize().map_err(fail)?.join(FILE);
        Ok(Self { path, folder: File::open(folder).map_err(fail)? })
    }

    /// Connects for writing, brings the format up to date, and returns the store's id.
    pub(super) fn prepare(&self) -> Result<(Connection, String)> {
        // SQLite does not wait for others while it switches a new file to WAL, so opening needs a lock.
        self.folder.lock().map_err(|cause| unusable(&self.path, cause))?;
        let prepared = self.prepare_locked();
        self.folder.unlock().map_err(|cause| unusable(&self.path, cause))?;
        prepared.map_err(|error| match error {
            Error::Database(cause) => unusable(&self.path, cause),
            other => other,
        })
    }

    fn prepare_locked(&self) -> Result<(Connection, String)> {
        // Settings hold secrets. SQLite gives its side files the mode of this one.
        let made = File::options().write(true).create_new(true).mode(0o600).open(&self.path);
        let is_new = match made {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|_| true).map_err(|cause| unusable(&self.path, cause))?,
        };
        let mut connection = self.connect()?;
        if is_new {
            // Or the switch to WAL would make and sync a journal, to protect an empty file.
            connection
                .execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        // A migration is atomic without a sync of its own, and the first write's sync covers it.
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL;
             PRAGMA fullfsync = ON;
             PRAGMA journal_mode = WAL;
             PRAGMA secure_delete = ON;
             PRAGMA journal_size_limit = 67108864;",
        )?;
        let id = schema::migrate(&mut connection)?;
        connection.execute_batch("PRAGMA synchronous = FULL")?;
        if !self.path.parent().is_some_and(presence::is_anyone_alive) {
            eraser::make_shrinkable(&connection, &self.folder)?;
        }
        Ok((connection, id))
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = if long_path::is_needed(&self.path) {
            long_path::open(&self.folder, FILE, flags)?
        } else {
            Connection::open_with_flags(&self.path, flags)?
        };
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    }
}

pub(super) fn check_not_moved(folder: &Path) -> Result<()> {
    let note = folder.join(MOVED);
    let Ok(place) = std::fs::read_to_string(&note) else { return Ok(()) };
    let cause = format!(
        "it was copied to {}; set OUTBOARD_DATABASE_URL, or to go back to it as it was, delete {}",
        place.trim(),
        note.display()
    );
    Err(unusable(&folder.join(FILE), cause))
}

pub(super) fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::Open { path: path.to_owned(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_database_and_an_old_one_both_sync_every_commit() {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..2 {
            let (connection, _) = Database::locate(folder.path()).unwrap().prepare().unwrap();
            let sql =
                "SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous";
            let settings: (String, u8) =
                connection.query_row(sql, [], |row| row.try_into()).unwrap();
            assert_eq!(settings, ("wal".into(), 2));
        }
    }
}
