//! A connection pool that reconnects, and retries statements after transient errors.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, PoolError};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row};

use super::endpoint::describe;
use super::node::{CALL_TIMEOUT, Node};
use crate::Error;

/// The pause between attempts to reach the database.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) type Values<'a> = [&'a (dyn ToSql + Sync)];
type Rows = Result<Vec<Row>, Failure>;

pub(super) struct Pool {
    pub(super) node: Arc<Node>,
    connections: deadpool_postgres::Pool,
}

pub(super) enum Failure {
    Closed,
    TimedOut,
    Failed(tokio_postgres::Error),
}

impl Pool {
    /// Its connections are made when needed, and run `settings` first.
    pub(super) fn new(node: &Arc<Node>, size: usize, settings: &'static str) -> Self {
        let connector = Connector { node: node.clone(), settings };
        let manager = Manager::from_connect(Config::new(), connector, ManagerConfig::default());
        let connections = deadpool_postgres::Pool::builder(manager).max_size(size).build();
        Self { node: node.clone(), connections: connections.expect("only timeouts need a runtime") }
    }

    /// Runs a statement that is safe to repeat, for a call that began at `start`.
    pub(super) async fn run(&self, start: Instant, sql: &str, values: &Values<'_>) -> Rows {
        let mut is_first = true;
        loop {
            let error = match self.attempt(start, sql, values).await {
                Err(Failure::Failed(error)) if is_transient(&error) => error,
                outcome => return outcome,
            };
            // What ended this connection has probably ended the idle ones.
            self.connections.retain(|_, _| false);
            let is_late = start.elapsed() + 2 * RETRY_INTERVAL > CALL_TIMEOUT;
            if !std::mem::take(&mut is_first) {
                if is_late || self.node.is_disconnected() {
                    return Err(Failure::Failed(error));
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }

    async fn attempt(&self, start: Instant, sql: &str, values: &Values<'_>) -> Rows {
        let client = match self.node.with_deadline(start, self.connections.get()).await {
            Some(Ok(client)) => client,
            Some(Err(PoolError::Backend(error))) => return Err(Failure::Failed(error)),
            Some(Err(_)) => return Err(Failure::Closed),
            None => return Err(Failure::TimedOut),
        };
        let query = async { client.query(&client.prepare_cached(sql).await?, values).await };
        let answer = self.node.with_deadline(start, query).await;
        let outcome =
            answer.ok_or(Failure::TimedOut).and_then(|rows| rows.map_err(Failure::Failed));
        if let Err(failure) = &outcome {
            drop(Object::take(client));
            if failure.code() == Some(SqlState::DISK_FULL.code()) {
                self.node.record_disk_full();
            }
        }
        outcome
    }

    pub(super) fn close(&self) {
        self.connections.close();
    }
}

/// A lost connection, a restart, a failover or a conflict with another node.
fn is_transient(error: &tokio_postgres::Error) -> bool {
    let transient = ["08", "40", "57P", "53300", "25006"];
    error.code().is_none_or(|state| transient.iter().any(|class| state.code().starts_with(class)))
}

impl Failure {
    /// Whether the database rejected the data that was sent.
    pub(super) fn is_data_error(&self) -> bool {
        matches!(self.code().and_then(|code| code.get(..2)), Some("22" | "54"))
    }

    fn code(&self) -> Option<&str> {
        if let Self::Failed(error) = self { error.code().map(SqlState::code) } else { None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Closed => Self::Closed,
            Failure::TimedOut => Self::Database("PostgreSQL does not answer".into()),
            Failure::Failed(error) => Self::Database(describe(&error)),
        }
    }
}

struct Connector {
    node: Arc<Node>,
    settings: &'static str,
}

impl Connect for Connector {
    fn connect(
        &self,
        _: &Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(self.node.endpoint.connect(self.settings, None))
    }
}
