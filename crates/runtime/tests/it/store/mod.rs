//! A store in memory, with the rules of the real ones. Those use threads and sockets, which no seed controls.

mod cluster;
mod connection;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use outboard_store::{ClusterEvent, Error, Store, Write};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

pub(crate) use self::connection::Connection;
pub(crate) use self::tables::{NodeId, Session, Tables};
use crate::conformance;

/// What all nodes share.
#[derive(Default)]
pub(crate) struct Database {
    /// Whether it acts like PostgreSQL, and not like SQLite.
    is_cluster: bool,
    pub tables: Mutex<Tables>,
    listeners: Mutex<BTreeMap<NodeId, mpsc::UnboundedSender<ClusterEvent>>>,
    /// A channel for each receiver, since one that is shared wakes its receivers in a random order.
    watchers: Mutex<Vec<(NodeId, watch::Sender<()>)>>,
}

/// The way between a node and the database, on which the simulation delays and fails requests.
#[async_trait]
pub(crate) trait Link: Send + Sync {
    /// After an error, the request has had no effect.
    async fn request(&self, _access: Access) -> Result<(), Error> {
        Ok(())
    }

    /// After an error, the request has had its effect all the same.
    async fn response(&self, _access: Access) -> Result<(), Error> {
        Ok(())
    }

    fn is_connected(&self) -> bool {
        true
    }

    /// Sees each write at the moment when it is stored or refused.
    fn observe(&self, _write: &Write, _result: &Result<(), Error>, _tables: &Tables) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Database {
    pub(crate) fn new(is_cluster: bool) -> Arc<Self> {
        Arc::new(Self { is_cluster, ..Self::default() })
    }

    /// The node has closed the store or been found dead, which frees its leases.
    pub(crate) fn remove_node(&self, node: NodeId) {
        self.tables.lock().dead_nodes.insert(node);
        self.broadcast(Some(node), &ClusterEvent::NodeLeft);
    }

    /// The heartbeat of a node that was taken for dead has come through.
    pub(crate) fn restore_node(&self, node: NodeId) {
        self.tables.lock().dead_nodes.remove(&node);
    }

    /// Sends an event to all nodes but its sender.
    pub(crate) fn broadcast(&self, sender: Option<NodeId>, event: &ClusterEvent) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|node, to| Some(*node) == sender || to.send(event.clone()).is_ok());
    }

    fn notify_watchers(&self, writer: NodeId) {
        if !self.is_cluster {
            self.watchers.lock().retain(|(node, to)| *node == writer || to.send(()).is_ok());
        }
    }
}

struct DirectLink;

impl Link for DirectLink {}

impl conformance::Database for Arc<Database> {
    async fn backend(&self) -> Arc<dyn Store> {
        let node = self.listeners.lock().len();
        Connection::open(self.clone(), node, Arc::new(DirectLink))
    }
}

conformance::conformance!(Database::new(false));
