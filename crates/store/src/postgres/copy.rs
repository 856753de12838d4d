//! Copies a SQLite store into PostgreSQL, row by row and in one transaction.

use std::path::PathBuf;

use rusqlite::types::ValueRef;
use tokio::runtime::Handle;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Column};

use super::endpoint::Endpoint;
use super::schema;
use crate::sqlite::Export;
use crate::{Error, Result};

/// Each table, and what SQLite has for its columns, in their order.
const TABLES: [(&str, &str); 8] = [
    // The place follows from the body. No node has the id 0, so every lease is free.
    ("sandboxes", "id, state, active, expires_at, body, 0, lease, body"),
    (
        "sessions",
        "number, id, parent, root, sandbox, title, status, head, snapshot, summary, created_at, \
         updated_at, last_turn, last_reason",
    ),
    ("entries", "position >> 32, position & 0xffffffff, body"),
    ("settings", "session, body"),
    ("metadata", "session, key, value"),
    ("totals", "session, name, amount"),
    ("inbox", "arrival, session, id, body"),
    ("receipts", "key, fingerprint, at, outcome, subject"),
];

/// What [`copy_to_postgres`] copied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Copied {
    /// The server and the database, without a password.
    pub location: String,
    pub sandboxes: u64,
    pub sessions: u64,
    pub entries: u64,
}

/// A sandbox's record as the copy is to hold it.
pub struct MovedSandbox {
    pub body: String,
    pub place: Option<String>,
}

/// Copies the SQLite store in `folder`, which no backend may have open, into an empty database.
///
/// `move_sandbox` is given each sandbox's body and the copy's [location](crate::Store::location). The sandboxes
/// are then the copy's, which is why the original refuses to open.
pub async fn copy_to_postgres(
    folder: PathBuf,
    url: &str,
    move_sandbox: impl Fn(&str, &[String]) -> MovedSandbox + Send + 'static,
) -> Result<Copied> {
    let (endpoint, runtime) = (Endpoint::parse(url)?, Handle::current());
    let copy = move || {
        let source = Export::open(&folder)?;
        runtime.block_on(async {
            let client = endpoint.connect_first().await?;
            let location = schema::location(&endpoint, &client).await?;
            let move_sandbox = |body: &str| move_sandbox(body, &location);
            Copy { source, endpoint, client: &client, move_sandbox: &move_sandbox }.run().await
        })
    };
    tokio::task::spawn_blocking(copy).await.map_err(|cause| Error::Database(cause.to_string()))?
}

struct Copy<'a> {
    source: Export,
    endpoint: Endpoint,
    client: &'a Client,
    move_sandbox: &'a dyn Fn(&str) -> MovedSandbox,
}

impl Copy<'_> {
    async fn run(&self) -> Result<Copied> {
        let failed = |error| self.endpoint.explain(&error);
        schema::migrate(&self.endpoint, self.client).await?;
        // Once before the lock, which would hold up a store that is in use.
        self.check_empty().await?;
        let begin = "SET idle_in_transaction_session_timeout = 0; BEGIN; LOCK TABLE store";
        self.client.batch_execute(begin).await.map_err(failed)?;
        self.check_empty().await?;

        let mut counts = [0; TABLES.len()];
        for (count, (table, columns)) in counts.iter_mut().zip(TABLES) {
            *count = self.table(table, columns).await?;
        }
        let set_id = "UPDATE store SET id = $1";
        self.client.execute(set_id, &[&self.source.id]).await.map_err(failed)?;
        let finish = "SELECT setval(pg_get_serial_sequence('sessions', 'number'), max(number)) FROM sessions;
            SELECT setval(pg_get_serial_sequence('inbox', 'arrival'), max(arrival)) FROM inbox;
            ANALYZE sandboxes, sessions, entries, metadata";
        self.client.batch_execute(finish).await.map_err(failed)?;

        let location = self.endpoint.to_string();
        // Before the commit, so that no failure leaves two stores that can both be opened.
        self.source.mark_moved(&location)?;
        if let Err(error) = self.client.batch_execute("COMMIT").await {
            let severity = error.as_db_error().and_then(DbError::parsed_severity);
            if severity != Some(Severity::Error) {
                let cause = "the connection was lost as the copy was committed; if the database has no \
                     sessions, delete the data folder's file `moved` and copy again";
                return Err(self.endpoint.unusable(cause));
            }
            self.source.unmark();
            return Err(failed(error));
        }
        let [sandboxes, sessions, entries, ..] = counts;
        Ok(Copied { location, sandboxes, sessions, entries })
    }

    async fn check_empty(&self) -> Result<()> {
        let sql = "SELECT CASE
            WHEN EXISTS (SELECT FROM sandboxes) OR EXISTS (SELECT FROM sessions) OR EXISTS (SELECT FROM receipts)
                THEN 'it already holds sessions or sandboxes; name an empty database in the URL'
            WHEN EXISTS (SELECT FROM nodes WHERE seen_at > clock_timestamp() - interval '5 s')
                THEN 'an Outboard process is using it; stop that, and try again'
            END";
        let obstacle = self.client.query_one_scalar::<Option<String>, _>(sql, &[]).await;
        let obstacle = obstacle.map_err(|error| self.endpoint.explain(&error))?;
        obstacle.map_or(Ok(()), |cause| Err(self.endpoint.unusable(&cause)))
    }

    async fn table(&self, table: &str, columns: &str) -> Result<u64> {
        let failed = |error| self.endpoint.explain(&error);
        let shape = self.client.prepare(&format!("TABLE {table}")).await.map_err(failed)?;
        let types: Vec<_> = shape.columns().iter().map(|column| column.type_().clone()).collect();
        let sink = self.client.copy_in(&format!("COPY {table} FROM STDIN BINARY")).await;
        let mut writer = std::pin::pin!(BinaryCopyInWriter::new(sink.map_err(failed)?, &types));

        let mut select =
            self.source.connection.prepare(&format!("SELECT {columns} FROM {table}"))?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let convert =
                |(index, column)| self.convert(table, column, row.get_ref::<usize>(index)?);
            let values = shape.columns().iter().enumerate().map(convert);
            let values = values.collect::<rusqlite::Result<Vec<_>>>()?;
            writer.as_mut().write_raw(values).await.map_err(failed)?;
        }
        writer.finish().await.map_err(failed)
    }

    fn convert<'a>(
        &self,
        table: &str,
        column: &Column,
        value: ValueRef<'a>,
    ) -> rusqlite::Result<Box<dyn ToSql + Sync + 'a>> {
        Ok(match *column.type_() {
            _ if column.name() == "place" => {
                Box::new((self.move_sandbox)(value.as_str()?).place.map(String::into_bytes))
            }
            _ if (table, column.name()) == ("sandboxes", "body") => {
                Box::new((self.move_sandbox)(value.as_str()?).body.into_bytes())
            }
            Type::BOOL => Box::new(value.as_i64()? != 0),
            Type::INT8 => Box::new(value.as_i64_or_null()?),
            Type::TEXT => Box::new(value.as_str_or_null()?),
            _ => Box::new(value.as_bytes_or_null()?),
        })
    }
}
