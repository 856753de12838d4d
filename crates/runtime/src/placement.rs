//! Which backend runs a session, and how requests and live updates get there.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use outboard_api::{Delta, Error};
use outboard_store::{self as store, ChangedIds, InboxRow, Lease, SandboxRow, Store};
use tokio::sync::watch;

use crate::{Functions, LeaseHolders, Submission};

/// How long to wait before asking a store that is unreachable again.
pub const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

/// The defaults are right for a backend that has no peers.
#[async_trait]
pub trait Placement: Send + Sync {
    /// Takes the lease on a sandbox and its sessions, or returns the one held.
    async fn claim(&self, sandbox: &str) -> Result<Lease, store::Error>;

    /// Whether other machines use the same store. It is then across a network, so outages are waited out.
    fn is_shared(&self) -> bool {
        false
    }

    fn route<'a>(
        &'a self,
        _session: &'a str,
        submission: Submission,
        functions: Functions,
    ) -> Route<'a> {
        Route::Mailbox(submission, functions)
    }

    /// What took [`Route::Store`] and has not reached the session's inbox yet.
    async fn deliveries(&self, _session: &str) -> Result<Vec<InboxRow>, store::Error> {
        Ok(Vec::new())
    }

    /// Set if this backend can lose a lease while it is at work under it.
    fn lease_holders(&self) -> Option<&LeaseHolders> {
        None
    }

    /// Sets the row's `place`, which says which backends may take its lease.
    async fn place(&self, _sandbox: &mut SandboxRow) -> Result<(), store::Error> {
        Ok(())
    }

    /// Changes when a peer leaves, since its sessions can then be taken over.
    fn departures(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Asks peers for this session's live updates.
    fn subscribe(&self, _session: &str) {}

    fn has_subscribers(&self, _session: &str) -> bool {
        false
    }

    /// Tells subscribed peers of live text, or else that the journal has grown up to `head`.
    fn publish(&self, _session: &str, _head: u64, _delta: Option<&Delta>) {}

    /// Tells peers which rows this backend has written.
    fn publish_writes(&self, _changed: &ChangedIds) {}
}

/// How a submission reaches its session.
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub enum Route<'a> {
    /// It goes to this backend's runner.
    Mailbox(Submission, Functions),
    /// This future leaves it in the store, for whichever backend has the lease.
    Store(BoxFuture<'a, Result<(), Error>>),
}

/// All sessions run on this machine.
pub struct SingleNode(pub Arc<dyn Store>);

#[async_trait]
impl Placement for SingleNode {
    async fn claim(&self, sandbox: &str) -> Result<Lease, store::Error> {
        self.0.claim(sandbox).await
    }
}
