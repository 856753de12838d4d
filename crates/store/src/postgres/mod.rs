//! The store in PostgreSQL, which nodes on several machines share.
//!
//! A node keeps four connections, for its writes, its heartbeat, speaking and listening, and a pool for
//! reads. Each request is one statement that is safe to send again, and none leaves a transaction open,
//! so a node that freezes holds no lock.

mod changes;
mod cluster;
mod copy;
mod endpoint;
mod heartbeat;
mod list;
mod listener;
mod location;
mod node;
mod payload;
mod pool;
mod queries;
mod record;
mod schema;
mod speaker;
mod tls;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

pub use self::copy::{Copied, MovedSandbox, copy_to_postgres};
use self::endpoint::Endpoint;
use self::heartbeat::Heartbeat;
use self::listener::Listener;
use self::node::Node;
use self::pool::Pool;
use self::speaker::Speaker;
use self::writer::Writer;
use crate::{
    ChangeQueue, Cluster, Commit, Entry, Error, Lease, LoadedSession, Page, Receipt, SandboxQuery,
    SandboxRow, SessionQuery, SessionRow, Settings, Span, Store, Write,
};

/// The most connections that a node reads on.
const READERS: usize = 8;

/// The most that it has in all.
const CONNECTIONS: i64 = READERS as i64 + 4;

/// The store for many machines. Its tables are in the schema `outboard`.
pub struct PostgresStore {
    id: String,
    location: Vec<String>,
    node: Arc<Node>,
    readers: Pool,
    writer: Writer,
    heartbeat: Heartbeat,
    speaker: Speaker,
    listener: Listener,
    foreign_writes: watch::Sender<()>,
}

impl PostgresStore {
    /// Joins the store at a `postgres://` URL as a new node, making or migrating it as needed.
    pub async fn open(url: &str) -> Result<Self, Error> {
        let endpoint = Endpoint::parse(url)?;
        let client = endpoint.connect_first().await?;
        let id = schema::migrate(&endpoint, &client).await?;
        let location = location::of(&endpoint, &client).await?;
        drop(client);
        let node = Arc::new(Node::new(endpoint, &id));
        let listener = Listener::start(&node).await?;
        let heartbeat = Heartbeat::start(&node)?;
        heartbeat.beat().await?;
        Ok(Self {
            id,
            location,
            readers: Pool::new(&node, READERS, ""),
            writer: Writer::start(&node),
            heartbeat,
            speaker: Speaker::start(&node),
            listener,
            foreign_writes: watch::Sender::new(()),
            node,
        })
    }

    /// The pool to read from, once no write that was reported as failed can still be stored.
    async fn readers(&self) -> Result<&Pool, Error> {
        self.writer.settle().await?;
        Ok(&self.readers)
    }
}

#[async_trait]
impl Store for PostgresStore {
    fn id(&self) -> &str {
        &self.id
    }

    fn location(&self) -> &[String] {
        &self.location
    }

    fn write(&self, write: Write) -> Commit {
        self.writer.write(write)
    }

    fn check(&self) -> Result<(), Error> {
        self.node.check()
    }

    async fn claim(&self, sandbox: &str) -> Result<Lease, Error> {
        if let Some(lease) = queries::lease(self.readers().await?, sandbox).await? {
            return Ok(lease);
        }
        self.writer.claim(sandbox).await?;
        queries::lease(self.readers().await?, sandbox).await?.ok_or(Error::Owned)
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRow>, Error> {
        queries::session(self.readers().await?, id).await
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Page<SessionRow>, Error> {
        list::sessions(self.readers().await?, &query).await
    }

    async fn tree(&self, sandbox: &str) -> Result<Vec<SessionRow>, Error> {
        queries::tree(self.readers().await?, sandbox).await
    }

    async fn settings(&self, root: &str) -> Result<Option<Settings>, Error> {
        queries::settings(self.readers().await?, root).await
    }

    async fn load(&self, id: &str) -> Result<Option<LoadedSession>, Error> {
        queries::load(self.readers().await?, id).await
    }

    async fn entries(&self, session: &str, span: Span) -> Result<Vec<Entry>, Error> {
        queries::entries(self.readers().await?, session, span).await
    }

    async fn sizes(&self, session: &str, span: Span) -> Result<Vec<usize>, Error> {
        queries::sizes(self.readers().await?, session, span).await
    }

    async fn unfinished(&self) -> Result<Vec<String>, Error> {
        queries::unfinished(self.readers().await?).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>, Error> {
        queries::receipt(self.readers().await?, key).await
    }

    async fn sandbox(&self, id: &str) -> Result<Option<SandboxRow>, Error> {
        queries::sandbox(self.readers().await?, id).await
    }

    async fn sandboxes(&self, query: SandboxQuery) -> Result<Vec<SandboxRow>, Error> {
        queries::sandboxes(self.readers().await?, &query).await
    }

    fn own_writes(&self) -> &Arc<ChangeQueue> {
        &self.writer.own_writes
    }

    fn foreign_writes(&self) -> watch::Receiver<()> {
        self.foreign_writes.subscribe()
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    async fn close(&self) {
        self.readers.close();
        self.listener.stop();
        tokio::join!(self.writer.stop(), self.speaker.stop());
        self.heartbeat.leave().await;
    }
}
