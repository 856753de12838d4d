//! Internal to Outboard: journals, inboxes, sandbox records and leases.
//!
//! The store keeps opaque text in order and never looks inside it. Every change goes through
//! [`Store::write`], which is atomic, ordered and synced to disk before it is acknowledged.
#![allow(missing_docs)]

mod changed;
mod cluster;
mod error;
mod job;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod sqlite;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

pub use changed::{ChangeQueue, ChangedIds};
pub use cluster::{Backlog, Cluster, ClusterEvent, DatabaseHealth};
pub use error::{Error, Result};
pub use job::Commit;
#[cfg(feature = "postgres")]
pub use postgres::{Copied, MovedSandbox, PostgresStore, copy_to_postgres};
pub use rows::{
    Entry, InboxRow, Lease, LoadedSession, Page, Receipt, SandboxQuery, SandboxRow, SessionQuery,
    SessionRow, Settings, Span, Status,
};
pub use sqlite::SqliteStore;
pub use write::{Append, Change, Condition, NewSession, Write};

/// Where sessions and sandboxes are kept. Reads see every acknowledged write.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// The store's permanent id. Sandboxes are labelled with it, and a copy has the same.
    fn id(&self) -> &str;

    /// Where it is, unless that is the data folder. A copy shares none of these names with its original.
    ///
    /// At least one of them outlasts a restart, a failover or a restore in place.
    fn location(&self) -> &[String] {
        &[]
    }

    /// Queues `write` behind all earlier ones. It goes ahead even if the result is dropped.
    fn write(&self, write: Write) -> Commit;

    /// For a while, lets writes under this sandbox's lease use the space that is reserved for cancelling and deleting.
    fn open_reserve(&self, _sandbox: &str) {}

    /// Fails if writes would, as far as is known without making one.
    fn check(&self) -> Result<()>;

    /// Takes the lease on a sandbox and the sessions that share it, or returns the one held.
    ///
    /// Leases are never released. Another backend may take one as soon as its holder is dead or
    /// nothing under it is running. That raises the lease's number, which fences the old holder.
    async fn claim(&self, sandbox: &str) -> Result<Lease>;

    async fn session(&self, id: &str) -> Result<Option<SessionRow>>;

    /// Sessions, newest first.
    async fn sessions(&self, query: SessionQuery) -> Result<Page<SessionRow>>;

    /// All the sessions that share a sandbox, oldest first: the root, then its subagents.
    async fn tree(&self, sandbox: &str) -> Result<Vec<SessionRow>>;

    async fn settings(&self, root: &str) -> Result<Option<Settings>>;

    /// Everything that is needed to resume a session, from one snapshot of the database.
    async fn load(&self, id: &str) -> Result<Option<LoadedSession>>;

    /// A range of a journal, oldest first.
    async fn entries(&self, session: &str, span: Span) -> Result<Vec<Entry>>;

    /// The size of each entry in a range, in the span's direction. [`Span::BYTES`] does not apply.
    async fn sizes(&self, session: &str, span: Span) -> Result<Vec<usize>>;

    /// The sessions that are running, being deleted or idle with something in their inbox.
    async fn unfinished(&self) -> Result<Vec<String>>;

    /// What was stored under an idempotency key.
    async fn receipt(&self, key: &str) -> Result<Option<Receipt>>;

    async fn sandbox(&self, id: &str) -> Result<Option<SandboxRow>>;

    /// Sandboxes, in the order of their ids.
    async fn sandboxes(&self, query: SandboxQuery) -> Result<Vec<SandboxRow>>;

    /// What this backend has written. A write is added once reads can see it.
    fn own_writes(&self) -> &Arc<ChangeQueue>;

    /// Changes soon after another backend writes to the store, unless it has a [`Cluster`], whose events report that.
    fn foreign_writes(&self) -> watch::Receiver<()>;

    /// The other nodes, if this store can be shared between machines.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }

    /// Finishes the queued writes, refuses later ones, and frees this backend's leases.
    async fn close(&self);
}
