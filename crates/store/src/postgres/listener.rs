//! Receives the other nodes' notifications with `LISTEN`, and reconnects when the connection is lost.

use std::sync::Arc;

use deadpool_postgres::ClientWrapper;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_postgres::Notification;

use super::node::Node;
use super::payload::Unpacker;
use super::pool::{Failure, RETRY_INTERVAL};
use crate::{ClusterEvent, Result};

/// How many events may wait to be read. More are dropped, and a gap follows.
const BACKLOG: usize = 4096;

pub(super) struct Listener {
    pub(super) events: Mutex<Option<mpsc::Receiver<ClusterEvent>>>,
    task: JoinHandle<()>,
}

struct Connection {
    notifications: mpsc::Receiver<Notification>,
    _client: ClientWrapper,
}

impl Listener {
    /// Every message that is sent after this returns is received, or reported as a gap.
    pub(super) async fn start(node: &Arc<Node>) -> Result<Self> {
        let connection = connect(node).await?;
        let (to, events) = mpsc::channel(BACKLOG);
        let task = tokio::spawn(serve(node.clone(), connection, to));
        Ok(Self { events: Mutex::new(Some(events)), task })
    }

    pub(super) fn stop(&self) {
        self.task.abort();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn connect(node: &Node) -> Result<Connection, Failure> {
    let (to, notifications) = mpsc::channel(64);
    let listen = format!("SET idle_session_timeout = 0; LISTEN \"{}\"", node.channel);
    let connected =
        node.with_deadline(Instant::now(), node.endpoint.connect(&listen, Some(to))).await;
    let (client, task) = connected.ok_or(Failure::TimedOut)?.map_err(Failure::Failed)?;
    Ok(Connection { notifications, _client: ClientWrapper::new(client, task) })
}

async fn serve(node: Arc<Node>, mut connection: Connection, to: mpsc::Sender<ClusterEvent>) {
    let (mut unpacker, mut is_gap_pending) = (Unpacker::new(node.id), false);
    loop {
        let notification = tokio::select! {
            biased;
            permit = to.reserve(), if is_gap_pending => {
                let Ok(permit) = permit else { return };
                permit.send(ClusterEvent::Gap);
                is_gap_pending = false;
                continue;
            }
            notification = connection.notifications.recv() => notification,
        };
        if let Some(notification) = notification {
            for event in unpacker.unpack(notification.payload()) {
                is_gap_pending = is_gap_pending || to.try_send(event).is_err();
            }
            continue;
        }
        connection = loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            if let Ok(connection) = connect(&node).await {
                break connection;
            }
        };
        (unpacker, is_gap_pending) = (Unpacker::new(node.id), true);
    }
}
