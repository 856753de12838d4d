//! The store as one SQLite file in the data folder, which several processes may share.

mod changes;
mod database;
mod eraser;
#[cfg(feature = "postgres")]
mod export;
mod list;
mod long_path;
mod presence;
mod queries;
mod reserve;
mod schema;
mod writer;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{Semaphore, watch};

use self::database::Database;
#[cfg(feature = "postgres")]
pub(crate) use self::export::Export;
use self::presence::Presence;
use self::reserve::Reserve;
use self::writer::Writer;
use crate::job::Task;
use crate::{
    ChangeQueue, Commit, Entry, Error, Lease, LoadedSession, Page, Receipt, SandboxQuery,
    SandboxRow, SessionQuery, SessionRow, Settings, Span, Store, Write,
};

/// Enough that one long read does not hold up the rest.
const READERS: usize = 4;

/// The default store.
pub struct SqliteStore {
    id: String,
    node: Arc<str>,
    writer: Writer,
    readers: Arc<Readers>,
}

struct Readers {
    database: Database,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl SqliteStore {
    /// Opens the store in `folder`, making or migrating it as needed. Blocks on the disk.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let database = Database::locate(folder)?;
        let (connection, id) = database.prepare()?;
        let presence = Presence::register(folder)?;
        // Only now, since registering waits for a copy that is under way.
        database::check_not_moved(folder)?;
        let node = presence.node().into();
        let permits = Arc::new(Semaphore::new(READERS));
        let readers = Readers { database, idle: Mutex::default(), permits };
        Ok(Self {
            id,
            node,
            writer: Writer::start(connection, presence, Reserve::new(folder))?,
            readers: Arc::new(readers),
        })
    }

    /// Whether `folder` holds a store that has not been copied to PostgreSQL.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(database::FILE).exists() && !folder.join(database::MOVED).exists()
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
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

#[async_trait]
impl Store for SqliteStore {
    fn id(&self) -> &str {
        &self.id
    }

    fn write(&self, write: Write) -> Commit {
        self.writer.submit(Task::Write(write))
    }

    fn open_reserve(&self, sandbox: &str) {
        self.writer.shared.reserve.open_to(sandbox);
    }

    fn check(&self) -> Result<(), Error> {
        self.writer.check()
    }

    async fn claim(&self, sandbox: &str) -> Result<Lease, Error> {
        let held = || {
            let (sandbox, node) = (sandbox.to_owned(), self.node.clone());
            self.read(move |db| queries::lease_held_by(db, &sandbox, &node))
        };
        if let Some(lease) = held().await? {
            return Ok(lease);
        }
        self.writer.submit(Task::Claim(sandbox.to_owned())).await?;
        held().await?.ok_or(Error::Owned)
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRow>, Error> {
        let id = id.to_owned();
        self.read(move |db| queries::session(db, &id)).await
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Page<SessionRow>, Error> {
        self.read(move |db| list::sessions(&db.transaction()?, &query)).await
    }

    async fn tree(&self, sandbox: &str) -> Result<Vec<SessionRow>, Error> {
        let sandbox = sandbox.to_owned();
        self.read(move |db| queries::tree(db, &sandbox)).await
    }

    async fn settings(&self, root: &str) -> Result<Option<Settings>, Error> {
        let root = root.to_owned();
        self.read(move |db| queries::settings(db, &root)).await
    }

    async fn load(&self, id: &str) -> Result<Option<LoadedSession>, Error> {
        let (id, node) = (id.to_owned(), self.node.clone());
        self.read(move |db| queries::load(&db.transaction()?, &id, &node)).await
    }

    async fn entries(&self, session: &str, span: Span) -> Result<Vec<Entry>, Error> {
        let session = session.to_owned();
        self.read(move |db| queries::entries(&db.transaction()?, &session, span)).await
    }

    async fn sizes(&self, session: &str, span: Span) -> Result<Vec<usize>, Error> {
        let session = session.to_owned();
        self.read(move |db| queries::sizes(&db.transaction()?, &session, span)).await
    }

    async fn unfinished(&self) -> Result<Vec<String>, Error> {
        self.read(|db| queries::unfinished(db)).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>, Error> {
        let key = key.to_owned();
        self.read(move |db| queries::receipt(db, &key)).await
    }

    async fn sandbox(&self, id: &str) -> Result<Option<SandboxRow>, Error> {
        let id = id.to_owned();
        self.read(move |db| queries::sandbox(db, &id)).await
    }

    async fn sandboxes(&self, query: SandboxQuery) -> Result<Vec<SandboxRow>, Error> {
        self.read(move |db| queries::sandboxes(db, &query)).await
    }

    fn own_writes(&self) -> &Arc<ChangeQueue> {
        &self.writer.shared.own_writes
    }

    fn foreign_writes(&self) -> watch::Receiver<()> {
        self.writer.shared.foreign_writes.subscribe()
    }

    async fn close(&self) {
        self.readers.permits.close();
        self.readers.idle.lock().clear();
        let _ = self.writer.submit(Task::Stop).await;
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ffi::{
            SQLITE_CONSTRAINT_PRIMARYKEY, SQLITE_CONSTRAINT_UNIQUE, SQLITE_FULL,
            SQLITE_IOERR_SHMSIZE,
        };
        match error.sqlite_error().map(|failure| failure.extended_code.get()) {
            Some(SQLITE_FULL | SQLITE_IOERR_SHMSIZE) => Self::Full,
            Some(SQLITE_CONSTRAINT_PRIMARYKEY | SQLITE_CONSTRAINT_UNIQUE) => Self::Exists,
            _ => Self::Database(error.to_string()),
        }
    }
}

/// The key of an entry: see the `entries` table.
fn position(session: i64, seq: u64) -> i64 {
    session << 32 | i64::from(u32::try_from(seq).unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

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
