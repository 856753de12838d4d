//! Hears the other nodes, on a connection that is remade when it is lost.

use std::sync::Arc;

use deadpool_postgres::ClientWrapper;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_postgres::Notification;

use super::node::Node;
use super::payload::Unpacker;
use super::pool::{Failure, RETRY};
use crate::{ClusterEvent, Error};

/// How much news may wait to be read. More is dropped, and a gap follows.
const BACKLOG: usize = 4096;

pub(super) struct Listener {
    news: Mutex<Option<mpsc::Receiver<ClusterEvent>>>,
    task: JoinHandle<()>,
}

struct Line {
    notifications: mpsc::Receiver<Notification>,
    _client: ClientWrapper,
}

impl Listener {
    /// All that is said after this returns is heard, or marked by a gap.
    pub(super) async fn start(node: &Arc<Node>) -> Result<Self, Error> {
        let line = connect(node).await?;
        let (to, news) = mpsc::channel(BACKLOG);
        Ok(Self { news: Mutex::new(Some(news)), task: tokio::spawn(serve(node.clone(), line, to)) })
    }

    pub(super) fn take(&self) -> Option<mpsc::Receiver<ClusterEvent>> {
        self.news.lock().take()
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

async fn connect(node: &Node) -> Result<Line, Failure> {
    let (to, notifications) = mpsc::channel(64);
    let listen = format!("SET idle_session_timeout = 0; LISTEN \"{}\"", node.channel);
    let connected = node.in_time(Instant::now(), node.endpoint.connect(&listen, Some(to))).await;
    let (client, task) = connected.ok_or(Failure::Silent)?.map_err(Failure::Failed)?;
    Ok(Line { notifications, _client: ClientWrapper::new(client, task) })
}

async fn serve(node: Arc<Node>, mut line: Line, to: mpsc::Sender<ClusterEvent>) {
    let (mut unpacker, mut owes_gap) = (Unpacker::new(node.id), false);
    loop {
        let notification = tokio::select! {
            biased;
            room = to.reserve(), if owes_gap => {
                let Ok(room) = room else { return };
                room.send(ClusterEvent::Gap);
                owes_gap = false;
                continue;
            }
            notification = line.notifications.recv() => notification,
        };
        if let Some(notification) = notification {
            for heard in unpacker.unpack(notification.payload()) {
                owes_gap = owes_gap || to.try_send(heard).is_err();
            }
            continue;
        }
        line = loop {
            tokio::time::sleep(RETRY).await;
            if let Ok(line) = connect(&node).await {
                break line;
            }
        };
        (unpacker, owes_gap) = (Unpacker::new(node.id), true);
    }
}
