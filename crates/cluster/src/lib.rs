//! Internal to Outboard: runs a backend as one node among several that share PostgreSQL.
//!
//! The database decides who holds what. A [`Node`] adds only three things: it says which sandboxes it can reach, it
//! leaves requests for whichever node holds a session, and it passes on live updates.

#![allow(missing_docs)]

mod delivery;
mod gossip;
mod places;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use outboard_api::{Delta, Error};
use outboard_runtime::{
    Functions, LeaseHolders, Placement, Route, Runtime, Submission, from_store,
};
use outboard_sandbox::unstable::remote_kinds;
use outboard_sandbox::{Kind, Sandboxes};
use outboard_store::{self as store, ChangeQueue, ChangedIds, InboxRow, Lease, SandboxRow, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use self::gossip::Gossip;
pub use self::places::{Reach, folder_place};

pub struct Node {
    store: Arc<dyn Store>,
    /// The place of the sandboxes that are in this node's data folder.
    folder: String,
    registration: tokio::sync::Mutex<Registration>,
    /// The sessions that other nodes follow, and when each subscription expires.
    subscriptions: Mutex<HashMap<String, Instant>>,
    departures: watch::Sender<()>,
    lease_holders: LeaseHolders,
    local: OnceLock<Local>,
}

/// The parts of this node's backend. They own the node, and are made after it.
struct Local {
    runtime: Weak<Runtime>,
    sandboxes: Weak<Sandboxes>,
    /// The kinds of sandbox that every node can reach.
    remote_kinds: Vec<Kind>,
    /// Gets the rows that other nodes write.
    changes: Arc<ChangeQueue>,
}

#[derive(Clone, Default)]
struct Registration {
    address: Option<String>,
    /// The place of the containers of this node's Docker daemon.
    daemon: Option<String>,
}

#[async_trait]
impl Placement for Node {
    async fn claim(&self, sandbox: &str) -> Result<Lease, store::Error> {
        match self.store.claim(sandbox).await {
            // This node may reach it, and not have said so yet.
            Err(store::Error::NodeGone) if self.sandboxes().is_some() => {
                Box::pin(self.look_for_daemon()).await?;
                self.store.claim(sandbox).await
            }
            claimed => claimed,
        }
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn route<'a>(
        &'a self,
        session: &'a str,
        submission: Submission,
        functions: Functions,
    ) -> Route<'a> {
        Route::Store(Box::pin(self.deliver(session, submission, functions)))
    }

    async fn deliveries(&self, session: &str) -> Result<Vec<InboxRow>, store::Error> {
        self.cluster().deliveries(session).await
    }

    fn lease_holders(&self) -> Option<&LeaseHolders> {
        Some(&self.lease_holders)
    }

    async fn place(&self, sandbox: &mut SandboxRow) -> Result<(), store::Error> {
        sandbox.place = self.place_of(&sandbox.body).await?;
        Ok(())
    }

    fn departures(&self) -> Option<watch::Receiver<()>> {
        Some(self.departures.subscribe())
    }

    fn subscribe(&self, session: &str) {
        self.broadcast(&Gossip::Following(vec![session.to_owned()]));
    }

    fn has_subscribers(&self, session: &str) -> bool {
        self.subscriptions.lock().contains_key(session)
    }

    fn publish(&self, session: &str, head: u64, delta: Option<&Delta>) {
        if self.has_subscribers(session) {
            let session = session.to_owned();
            self.broadcast(&match delta {
                Some(delta) => Gossip::Live { session, head, delta: delta.clone() },
                None => Gossip::Grew { session, head },
            });
        }
    }

    fn publish_writes(&self, changed: &ChangedIds) {
        let ChangedIds { sessions, sandboxes, is_everything } = changed.clone();
        self.broadcast(&Gossip::Wrote { sessions, sandboxes, is_everything });
    }
}

impl Node {
    /// `None` if the store is not shared between machines.
    pub async fn join(store: &Arc<dyn Store>, data_dir: &Path) -> Result<Option<Arc<Self>>, Error> {
        if store.cluster().is_none() {
            return Ok(None);
        }
        Self::new(store, folder_place(data_dir).await?).await.map(Some)
    }

    /// Joins the cluster of `store`, which must have one. `folder` is a [`folder_place`].
    pub async fn new(store: &Arc<dyn Store>, folder: String) -> Result<Arc<Self>, Error> {
        let node = Self {
            store: store.clone(),
            folder,
            registration: Default::default(),
            subscriptions: Mutex::default(),
            departures: watch::Sender::new(()),
            lease_holders: LeaseHolders::default(),
            local: OnceLock::new(),
        };
        node.register(|_| {}).await.map_err(from_store)?;
        Ok(Arc::new(node))
    }

    /// Listens to the other nodes and polls the database, until the backend closes.
    pub fn start(
        self: &Arc<Self>,
        runtime: &Arc<Runtime>,
        sandboxes: Weak<Sandboxes>,
        changes: Arc<ChangeQueue>,
    ) {
        let _ = self.local.set(Local {
            runtime: Arc::downgrade(runtime),
            remote_kinds: sandboxes.upgrade().as_deref().map(remote_kinds).unwrap_or_default(),
            sandboxes,
            changes,
        });
        let Some(mut events) = self.cluster().listen() else { return };
        self.broadcast(&Gossip::WhoFollows);
        let (node, shutdown) = (self.clone(), &runtime.mailboxes.shutdown);
        shutdown.spawn(async move {
            while let (Some(event), Some(runtime)) = (events.recv().await, node.runtime()) {
                node.handle_event(&runtime, event);
            }
        });
        shutdown.spawn(self.clone().keep_polling());
        shutdown.spawn(self.clone().keep_looking_for_daemon());
    }

    /// Tells the other nodes where this one takes requests.
    pub async fn serve_at(&self, address: &str) -> Result<(), Error> {
        self.register(|next| next.address = Some(address.to_owned())).await.map_err(from_store)
    }

    pub fn cluster(&self) -> &dyn store::Cluster {
        self.store.cluster().expect("a node is made only for a store with a cluster")
    }

    fn runtime(&self) -> Option<Arc<Runtime>> {
        self.local.get()?.runtime.upgrade()
    }

    fn sandboxes(&self) -> Option<Arc<Sandboxes>> {
        self.local.get()?.sandboxes.upgrade()
    }

    async fn register(&self, change: impl FnOnce(&mut Registration)) -> Result<(), store::Error> {
        let mut registration = self.registration.lock().await;
        let mut next = registration.clone();
        change(&mut next);
        let places = next.daemon.iter().chain([&self.folder]).cloned().collect();
        self.cluster().register(next.address.clone(), places).await?;
        *registration = next;
        Ok(())
    }
}

/// How often the database is polled, in case a message between nodes was lost.
const POLL: Duration = Duration::from_secs(1);
