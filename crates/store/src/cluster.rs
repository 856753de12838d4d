//! What a store offers when backends on several machines share it.

use async_trait::async_trait;
use tokio::sync::mpsc;

use crate::{Error, InboxRow};

/// The backends, called nodes, that share a store.
///
/// A node is alive from when it opens the store until it closes it or, by the database's clock, has
/// been silent for five seconds. Time for which the database was away does not count.
///
/// [`Store::claim`](crate::Store::claim) takes a lease only if this node reaches the sandbox's
/// place, and then only from a node that is dead, or that has nothing under the lease at work
/// while one of the two has no address. So a lease stays with a server for as long as that lives.
/// The queries that look for work ([`Store::unfinished`](crate::Store::unfinished),
/// [`SandboxQuery::Active`](crate::SandboxQuery::Active) and `Due`) leave out what this node
/// neither holds nor could claim.
///
/// A write with a lease and no changes checks the lease and counts as a sign of life.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Says where this node serves HTTP, and which places it reaches. It replaces the last call.
    async fn register(&self, address: Option<String>, places: Vec<String>) -> Result<(), Error>;

    /// The address of the other node that looks after a sandbox: its holder if that is alive, or
    /// else a live node that reaches its place, the same one for all who ask.
    async fn address(&self, sandbox: &str) -> Result<Option<String>, Error>;

    /// What has been delivered to a session and not collected, in the order of arrival.
    async fn deliveries(&self, session: &str) -> Result<Vec<InboxRow>, Error>;

    /// How much waits for a session, in its deliveries and its inbox together.
    async fn backlog(&self, session: &str) -> Result<Backlog, Error>;

    /// The sessions with deliveries whose lease this node holds.
    async fn sessions_with_deliveries(&self) -> Result<Vec<String>, Error>;

    /// Where the journals of these sessions end. Those that are gone or being deleted are left out.
    async fn heads(&self, sessions: Vec<String>) -> Result<Vec<(String, u64)>, Error>;

    /// The value that was first proposed under this name, by any node.
    async fn shared_value_or_insert(&self, name: &str, proposal: &str) -> Result<String, Error>;

    /// That value, if one has been proposed.
    async fn shared_value(&self, name: &str) -> Result<Option<String>, Error>;

    /// How the database is doing.
    async fn health(&self) -> Result<DatabaseHealth, Error>;

    /// Tells the other nodes something, of any length, without waiting.
    ///
    /// What one node says arrives in order, whole or not at all. It may be lost.
    fn broadcast(&self, text: String);

    /// What the other nodes say. Only the first call gets the receiver.
    fn listen(&self) -> Option<mpsc::Receiver<ClusterEvent>>;
}

/// News from the other nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClusterEvent {
    /// What one of them broadcast.
    Message(String),
    /// One of them has closed the store or been found dead, so its leases are free.
    NodeLeft,
    /// Something may have been missed.
    Gap,
}

/// The size of a queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Its items.
    pub count: usize,
    /// The bytes of their bodies.
    pub bytes: usize,
}

/// What an operator wants to know of a shared database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatabaseHealth {
    /// The server and the database, without a password.
    pub location: String,
    /// The server's version.
    pub version: String,
    /// The other live nodes.
    pub other_nodes: u64,
    /// Whether this node's traffic crosses a network in the clear.
    pub is_unencrypted: bool,
    /// Whether commits wait for the disk.
    pub fsync: bool,
    /// Whether the server takes all the connections that the nodes may open.
    pub has_enough_connections: bool,
}
