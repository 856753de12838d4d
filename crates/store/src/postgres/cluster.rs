//! The SQL behind [`Cluster`].

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::record::{Columns, bytes};
use super::{CONNECTIONS, PostgresStore};
use crate::{Backlog, Cluster, ClusterEvent, DatabaseHealth, Error, InboxRow, Result};

#[async_trait]
impl Cluster for PostgresStore {
    async fn register(&self, address: Option<String>, places: Vec<String>) -> Result<()> {
        *self.node.registration.lock() = (address, places);
        self.heartbeat.beat().await
    }

    async fn address(&self, sandbox: &str) -> Result<Option<String>> {
        // The hash spreads a dead node's sandboxes, and the choice stays as other nodes come and go.
        let sql = "SELECT CASE WHEN n.id <> $2 THEN n.address END FROM sandboxes b, nodes n
            WHERE b.id = $1 AND (n.id = b.holder
                OR n.address IS NOT NULL AND (b.place IS NULL OR b.place = ANY (n.places)))
            ORDER BY n.id = b.holder DESC, sha256(b.id || int8send(n.id)) LIMIT 1";
        let address = |row: &mut Columns<'_>| row.optional_text();
        Ok(self.one(sql, &[&sandbox.as_bytes(), &self.node.id], address).await?.flatten())
    }

    async fn deliveries(&self, session: &str) -> Result<Vec<InboxRow>> {
        let sql = "SELECT id, body FROM deliveries
            WHERE session = (SELECT number FROM sessions WHERE id = $1) ORDER BY arrival";
        let item = |row: &mut Columns<'_>| Ok(InboxRow { id: row.text()?, body: row.text()? });
        self.all(sql, &[&session.as_bytes()], item).await
    }

    async fn backlog(&self, session: &str) -> Result<Backlog> {
        let sql = "SELECT count(*), coalesce(sum(octet_length(body)), 0)
            FROM (SELECT session, body FROM inbox UNION ALL SELECT session, body FROM deliveries) AS item
            WHERE session = (SELECT number FROM sessions WHERE id = $1)";
        let size = |row: &mut Columns<'_>| {
            Ok(Backlog { count: row.number()? as usize, bytes: row.number()? as usize })
        };
        Ok(self.one(sql, &[&session.as_bytes()], size).await?.unwrap_or_default())
    }

    async fn sessions_with_deliveries(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM sessions s
            WHERE number = ANY (ARRAY(SELECT DISTINCT session FROM deliveries))
                AND (SELECT holder FROM sandboxes WHERE id = s.sandbox) = $1
            ORDER BY number";
        self.all(sql, &[&self.node.id], |row| row.text()).await
    }

    async fn heads(&self, sessions: Vec<String>) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT id, head FROM sessions WHERE id = ANY ($1) AND status <> 'deleting'";
        let head = |row: &mut Columns<'_>| Ok((row.text()?, row.number()?));
        self.all(sql, &[&bytes(&sessions)], head).await
    }

    async fn shared_value_or_insert(&self, name: &str, value: &str) -> Result<String> {
        let sql = "INSERT INTO agreements AS a VALUES ($1, $2)
            ON CONFLICT (sha256(name)) DO UPDATE SET value = a.value RETURNING value";
        let stored = self.one(sql, &[&name.as_bytes(), &value.as_bytes()], |row| row.text()).await;
        stored?.ok_or(Error::Missing)
    }

    async fn shared_value(&self, name: &str) -> Result<Option<String>> {
        let sql = "SELECT value FROM agreements WHERE sha256(name) = sha256($1)";
        self.one(sql, &[&name.as_bytes()], |row| row.text()).await
    }

    async fn health(&self) -> Result<DatabaseHealth> {
        let sql = "SELECT split_part(current_setting('server_version'), ' ', 1), count(*),
                coalesce((SELECT NOT ssl AND NOT (client_addr << '127.0.0.0/8' OR client_addr = '::1')
                    FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE pid = pg_backend_pid()), false),
                current_setting('fsync')::boolean,
                (count(*) + 1) * $2 <= current_setting('max_connections')::int
                    - current_setting('superuser_reserved_connections')::int
            FROM nodes WHERE id <> $1";
        let health = |row: &mut Columns<'_>| {
            Ok(DatabaseHealth {
                location: self.node.endpoint.to_string(),
                version: row.value()?,
                other_nodes: row.number()?,
                is_unencrypted: row.value()?,
                fsync: row.value()?,
                has_enough_connections: row.value()?,
            })
        };
        let found = self.one(sql, &[&self.node.id, &CONNECTIONS], health).await;
        found?.ok_or(Error::Missing)
    }

    fn broadcast(&self, text: String) {
        self.broadcaster.send(text);
    }

    fn listen(&self) -> Option<mpsc::Receiver<ClusterEvent>> {
        self.listener.events.lock().take()
    }
}
