//! What a connection offers when the database acts like PostgreSQL.

use async_trait::async_trait;
use outboard_store::{Backlog, Cluster, ClusterEvent, DatabaseHealth, Error, InboxRow, Status};
use tokio::sync::mpsc;

use super::{Access, Connection, Session};

#[async_trait]
impl Cluster for Connection {
    async fn register(&self, address: Option<String>, _: Vec<String>) -> Result<(), Error> {
        self.database.tables.lock().servers.extend(address.map(|_| self.node));
        Ok(())
    }

    async fn deliveries(&self, session: &str) -> Result<Vec<InboxRow>, Error> {
        self.read(|db| db.session(session).map_or(Vec::new(), |it| it.deliveries.clone())).await
    }

    async fn backlog(&self, session: &str) -> Result<Backlog, Error> {
        self.read(|db| {
            let sessions = db.session(session).into_iter();
            let items = sessions.flat_map(|it| it.inbox.iter().chain(&it.deliveries));
            Backlog { count: items.clone().count(), bytes: items.map(|it| it.body.len()).sum() }
        })
        .await
    }

    async fn sessions_with_deliveries(&self) -> Result<Vec<String>, Error> {
        self.select(|db, Session { row, deliveries, .. }| {
            deliveries.first().and(db.lease_held_by(self.node, &row.sandbox))?;
            Some(row.id.clone())
        })
        .await
    }

    async fn heads(&self, sessions: Vec<String>) -> Result<Vec<(String, u64)>, Error> {
        self.select(|_, Session { row, .. }| {
            let is_wanted = sessions.contains(&row.id) && row.status != Status::Deleting;
            is_wanted.then(|| (row.id.clone(), row.head))
        })
        .await
    }

    fn broadcast(&self, text: String) {
        if self.link.is_connected() {
            self.database.broadcast(Some(self.node), &ClusterEvent::Message(text));
        }
    }

    fn listen(&self) -> Option<mpsc::Receiver<ClusterEvent>> {
        let (mut sent, link) = (self.events.lock().take()?, self.link.clone());
        let (received, events) = mpsc::channel(64);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while sent.recv_many(&mut batch, usize::MAX).await > 0 && !received.is_closed() {
                let arrives = link.request(Access::Read).await.is_ok();
                for event in batch.drain(..).filter(|_| arrives) {
                    let _ = received.send(event).await;
                }
            }
        });
        Some(events)
    }

    async fn address(&self, _: &str) -> Result<Option<String>, Error> {
        unreachable!("only the server forwards requests")
    }

    async fn shared_value_or_insert(&self, _: &str, _: &str) -> Result<String, Error> {
        unreachable!("no node has a Docker daemon")
    }

    async fn shared_value(&self, _: &str) -> Result<Option<String>, Error> {
        unreachable!("no node has a Docker daemon")
    }

    async fn health(&self) -> Result<DatabaseHealth, Error> {
        unreachable!("only `outboard doctor` asks")
    }
}
