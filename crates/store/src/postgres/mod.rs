//! The store in PostgreSQL, which nodes on several machines share.
//!
//! A node keeps four connections, for its writes, its heartbeat, broadcasting and listening, and a pool for
//! reads. Each request is one statement that is safe to send again, and none leaves a transaction open,
//! so a node that freezes holds no lock.

mod broadcaster;
mod changes;
mod cluster;
mod copy;
mod endpoint;
mod heartbeat;
mod list;
mod listener;
mod node;
mod payload;
mod pool;
mod record;
mod schema;
mod store;
mod tls;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::watch;
use tokio::time::Instant;

use self::broadcaster::Broadcaster;
pub use self::copy::{Copied, MovedSandbox, copy_to_postgres};
use self::endpoint::Endpoint;
use self::heartbeat::Heartbeat;
use self::listener::Listener;
use self::node::Node;
use self::pool::{Pool, Values};
use self::record::Columns;
use self::writer::Writer;
use crate::job::Task;
use crate::{Result, Write};

/// The most connections that a node reads on.
const READERS: usize = 8;

/// The most connections that a node has in all.
const CONNECTIONS: i64 = READERS as i64 + 4;

/// The store for many machines. Its tables are in the schema `outboard`.
pub struct PostgresStore {
    id: String,
    location: Vec<String>,
    node: Arc<Node>,
    readers: Pool,
    writer: Writer,
    heartbeat: Heartbeat,
    broadcaster: Broadcaster,
    listener: Listener,
    foreign_writes: watch::Sender<()>,
}

impl PostgresStore {
    /// Joins the store at a `postgres://` URL as a new node, making or migrating it as needed.
    pub async fn open(url: &str) -> Result<Self> {
        let endpoint = Endpoint::parse(url)?;
        let client = endpoint.connect_first().await?;
        let id = schema::migrate(&endpoint, &client).await?;
        let location = schema::location(&endpoint, &client).await?;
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
            broadcaster: Broadcaster::start(&node),
            listener,
            foreign_writes: watch::Sender::new(()),
            node,
        })
    }

    /// Runs a query, once no write that was reported as failed can still be stored.
    async fn all<T>(
        &self,
        sql: &str,
        values: &Values<'_>,
        read: impl Fn(&mut Columns<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.node.in_doubt.load(Ordering::Acquire) {
            // Once a later batch has been stored, an earlier one never will be.
            self.writer.submit(Task::Write(Write::default())).await?;
        }
        let rows = self.readers.run(Instant::now(), sql, values).await?;
        rows.iter().map(|row| read(&mut Columns::of(row))).collect()
    }

    async fn one<T>(
        &self,
        sql: &str,
        values: &Values<'_>,
        read: impl Fn(&mut Columns<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, values, read).await?.pop())
    }
}
