//! What a store offers when backends on several machines share it.

use async_trait::async_trait;
use tokio::sync::mpsc;

use crate::{InboxRow, Result};

/// The backends, called nodes, that share a store.
///
/// A node is alive from when it opens the store until it closes it or, by the database's clock, has
/// sent no heartbeat for five seconds. Time for which the database was down does not count.
///
/// [`Store::claim`](crate::Store::claim) takes a lease only if this node reaches the sandbox's
/// place, and then only from a node that is dead, or that has nothing running under the lease
/// while one of the two has no address. So a lease stays with a server for as long as that lives.
/// The queries that look for work ([`Store::unfinished`](crate::Store::unfinished),
/// [`SandboxQuery::Active`](crate::SandboxQuery::Active) and `Due`) leave out what this node
/// neither holds nor could claim.
///
/// A write with a lease and no changes checks the lease and counts as a heartbeat.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Stores where this node serves HTTP, and which places it reaches. It replaces the last call.
    async fn register(&self, address: Option<String>, places: Vec<String>) -> Result<()>;

    /// The address of the other node that is responsible for a sandbox: its holder if that is alive, or
    /// else a live node that reaches its place, the same one for every caller.
    async fn address(&self, sandbox: &str) -> Result<Option<String>>;

    /// A session's pending deliveries, in the order of arrival.
    async fn deliveries(&self, session: &str) -> Result<Vec<InboxRow>>;

    /// How much waits for a session, in its deliveries and its inbox together.
    async fn backlog(&self, session: &str) -> Result<Backlog>;

    /// The sessions with deliveries whose lease this node holds.
    async fn sessions_with_deliveries(&self) -> Result<Vec<String>>;

    /// Where the journals of these sessions end. Those that are gone or being deleted are left out.
    async fn heads(&self, sessions: Vec<String>) -> Result<Vec<(String, u64)>>;

    /// The value that any node has stored under this name. If there is none, it stores `value`.
    async fn shared_value_or_insert(&self, name: &str, value: &str) -> Result<String>;

    /// The value that any node has stored under this name.
    async fn shared_value(&self, name: &str) -> Result<Option<String>>;

    async fn health(&self) -> Result<DatabaseHealth>;

    /// Sends a message of any length to the other nodes, without waiting.
    ///
    /// One node's messages arrive in order, each whole or not at all.
    fn broadcast(&self, text: String);

    /// Events from the other nodes. Only the first call gets the receiver.
    fn listen(&self) -> Option<mpsc::Receiver<ClusterEvent>>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClusterEvent {
    /// Another node's broadcast.
    Message(String),
    /// Another node has closed the store or been found dead, so its leases are free.
    NodeLeft,
    /// Events may have been lost.
    Gap,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backlog {
    pub count: usize,
    /// The bytes of their bodies.
    pub bytes: usize,
}

/// What `outboard doctor` reports about a shared database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatabaseHealth {
    /// The server and the database, without a password.
    pub location: String,
    pub version: String,
    /// Counts only live nodes.
    pub other_nodes: u64,
    /// Whether this node's traffic crosses a network in the clear.
    pub is_unencrypted: bool,
    /// Whether commits wait for the disk.
    pub fsync: bool,
    /// Whether the server takes all the connections that the nodes may open.
    pub has_enough_connections: bool,
}
