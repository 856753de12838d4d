//! The store as one SQLite file in the data folder, which several processes may share.

mod changes;
mod database;
mod eraser;
#[cfg(feature = "postgres")]
mod export;
mod list;
mod long_path;
mod presence;
mod reserve;
mod schema;
mod store;
mod writer;

use std::path::Path;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Params, Row, ffi};
use tokio::sync::Semaphore;

use self::database::Database;
#[cfg(feature = "postgres")]
pub(crate) use self::export::Export;
use self::presence::Presence;
use self::writer::Shared;
use crate::job::{Job, Task};
use crate::{Commit, Error, Result};

/// Enough that one long read does not hold up the rest.
const READERS: usize = 4;

/// The default store.
pub struct SqliteStore {
    id: String,
    node: Arc<str>,
    jobs: mpsc::Sender<Job>,
    shared: Arc<Shared>,
    readers: Arc<Readers>,
}

struct Readers {
    database: Database,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl SqliteStore {
    /// Opens the store in `folder`, making or migrating it as needed. Blocks on the disk.
    pub fn open(folder: &Path) -> Result<Self> {
        let database = Database::locate(folder)?;
        let (connection, id) = database.prepare()?;
        let presence = Presence::register(folder)?;
        // Only now, since registering waits for a copy that is under way.
        database::check_not_moved(folder)?;
        let node = presence.node.as_str().into();
        let permits = Arc::new(Semaphore::new(READERS));
        let readers = Arc::new(Readers { database, idle: Mutex::default(), permits });
        let (jobs, shared) = writer::start(connection, presence, folder)?;
        Ok(Self { id, node, jobs, shared, readers })
    }

    /// Whether `folder` holds a store that has not been copied to PostgreSQL.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(database::FILE).exists() && !folder.join(database::MOVED).exists()
    }

    fn submit(&self, task: Task) -> Commit {
        Job::submit(task, |job| self.jobs.send(job))
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit =
            self.readers.permits.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let readers = self.readers.clone();
        let task = tokio::task::spawn_blocking(move || {
            // The query runs on if its future is dropped, so the permit must stay with it.
            let _permit = permit;
            let idle = readers.idle.lock().pop();
            let mut connection = idle.map_or_else(|| readers.database.connect(), Ok)?;
            let result = query(&mut connection);
            readers.idle.lock().push(connection);
            result
        });
        task.await.map_err(|failure| Error::Database(failure.to_string()))?
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error().map(|failure| failure.extended_code.get()) {
            Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_SHMSIZE) => Self::Full,
            Some(ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE) => Self::Exists,
            _ => Self::Database(error.to_string()),
        }
    }
}

/// The key of an entry: see the `entries` table.
fn position(session: i64, seq: u64) -> i64 {
    session << 32 | i64::from(u32::try_from(seq).unwrap_or(u32::MAX))
}

fn one<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Option<T>> {
    Ok(db.prepare_cached(sql)?.query_row(values, read).optional()?)
}

fn all<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[tokio::test]
    async fn a_read_whose_caller_leaves_counts_against_the_connections_until_it_ends() {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(folder.path()).unwrap();
        let (started, has_started) = tokio::sync::oneshot::channel();
        let (end, has_ended) = std::sync::mpsc::channel::<()>();
        let read = store.read(move |_| {
            started.send(()).unwrap();
            has_ended.recv().map_err(|_| Error::Closed)
        });
        tokio::select! { _ = read => unreachable!(), _ = has_started => {} }
        assert_eq!(store.readers.permits.available_permits(), READERS - 1);
        end.send(()).unwrap();
        store.close().await;
    }
}
