//! Connections that are remade when lost, and statements that are sent again when that happens.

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
use super::node::{Node, PATIENCE};
use super::record::Columns;
use crate::Error;

/// The pause before trying a database that is away again.
pub(super) const RETRY: Duration = Duration::from_millis(100);

pub(super) type Values<'a> = [&'a (dyn ToSql + Sync)];

pub(super) struct Pool {
    pub(super) node: Arc<Node>,
    connections: deadpool_postgres::Pool,
}

pub(super) enum Failure {
    Closed,
    Silent,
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

    pub(super) async fn all<T>(
        &self,
        sql: &str,
        values: &Values<'_>,
        read: impl Fn(&mut Columns<'_>) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let rows = self.run(Instant::now(), sql, values).await?;
        rows.iter().map(|row| read(&mut Columns::of(row))).collect()
    }

    pub(super) async fn one<T>(
        &self,
        sql: &str,
        values: &Values<'_>,
        read: impl Fn(&mut Columns<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        Ok(self.all(sql, values, read).await?.pop())
    }

    /// Runs a statement that is safe to repeat, for a call that began at `start`.
    pub(super) async fn run(
        &self,
        start: Instant,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let mut is_first = true;
        loop {
            let error = match self.attempt(start, sql, values).await {
                Err(Failure::Failed(error)) if may_pass(&error) => error,
                outcome => return outcome,
            };
            // What ended this connection has probably ended the spare ones.
            self.connections.retain(|_, _| false);
            if !std::mem::take(&mut is_first) {
                if self.node.is_cut_off() || start.elapsed() + 2 * RETRY > PATIENCE {
                    return Err(Failure::Failed(error));
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn attempt(
        &self,
        start: Instant,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let client = match self.node.in_time(start, self.connections.get()).await {
            Some(Ok(client)) => client,
            Some(Err(PoolError::Backend(error))) => return Err(Failure::Failed(error)),
            Some(Err(_)) => return Err(Failure::Closed),
            None => return Err(Failure::Silent),
        };
        let query = async { client.query(&client.prepare_cached(sql).await?, values).await };
        let answer = self.node.in_time(start, query).await;
        let outcome = answer.ok_or(Failure::Silent).and_then(|rows| rows.map_err(Failure::Failed));
        if outcome.is_err() {
            drop(Object::take(client));
        }
        if matches!(&outcome, Err(Failure::Failed(error)) if error.code() == Some(&SqlState::DISK_FULL))
        {
            self.node.note_full();
        }
        outcome
    }

    pub(super) fn close(&self) {
        self.connections.close();
    }
}

/// Whether it comes of a lost connection, a restart, a failover or a clash with another node.
fn may_pass(error: &tokio_postgres::Error) -> bool {
    let passing = ["08", "40", "57P", "53300", "25006"];
    error.code().is_none_or(|state| passing.iter().any(|class| state.code().starts_with(class)))
}

impl Failure {
    /// Whether the database refused the very data that was sent.
    pub(super) fn is_about_data(&self) -> bool {
        let Self::Failed(error) = self else { return false };
        error
            .code()
            .map(SqlState::code)
            .is_some_and(|code| matches!(code.get(..2), Some("22" | "54")))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Closed => Self::Closed,
            Failure::Silent => Self::Database("PostgreSQL does not answer".into()),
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
