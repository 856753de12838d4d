//! A database's format version and location, and the migrations that lead to the current format.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::endpoint::Endpoint;
use super::record::Columns;
use crate::{Error, Result};

/// Format N is the result of the first N of these. Never edit one that was released: add another.
const MIGRATIONS: &[&str] = &[
    concat!(
        include_str!("migrations/001-tables.sql"),
        include_str!("migrations/001-nodes.sql"),
        include_str!("migrations/001-writes.sql"),
    ),
    concat!(include_str!("migrations/002-erasing.sql"), include_str!("migrations/002.sql")),
];

/// The advisory lock that guards changes of the schema: "outboard" in ASCII.
const LOCK: i64 = i64::from_be_bytes(*b"outboard");

const OLDEST_SERVER: i32 = 14;

const HAS_STORE: &str =
    "EXISTS (SELECT FROM pg_tables WHERE schemaname = 'outboard' AND tablename = 'store')";

/// Brings the database to the current format, and returns the store's id.
pub(super) async fn migrate(endpoint: &Endpoint, client: &Client) -> Result<String> {
    if let Some((id, format)) = inspect(endpoint, client).await?
        && format == MIGRATIONS.len()
    {
        return Ok(id);
    }
    // One statement, so that the lock is never held while the server waits for this node.
    let id = uuid::Uuid::new_v4().simple().to_string();
    let mut script = format!(
        "DO $script$ BEGIN
         PERFORM pg_advisory_xact_lock({LOCK});
         IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'outboard') THEN
             CREATE SCHEMA outboard;
         END IF;
         IF NOT {HAS_STORE} THEN
             CREATE TABLE outboard.store AS SELECT text '{id}' AS id, 0 AS format;
         END IF;"
    );
    for (format, migration) in MIGRATIONS.iter().enumerate() {
        script += &format!(
            "UPDATE outboard.store SET format = format + 1 WHERE format = {format};
             IF FOUND THEN EXECUTE $migration${migration}$migration$; END IF;"
        );
    }
    script += "END $script$";
    client.batch_execute(&script).await.map_err(|error| endpoint.explain(&error))?;
    let (id, _) = inspect(endpoint, client).await?.ok_or(Error::Missing)?;
    Ok(id)
}

/// The id and format of the store, if there is one. It changes nothing.
async fn inspect(endpoint: &Endpoint, client: &Client) -> Result<Option<(String, usize)>> {
    let ask = async |sql: &str| client.query_one(sql, &[]).await.map_err(|e| endpoint.explain(&e));
    let sql = format!(
        "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(),
             current_setting('server_encoding'), {HAS_STORE}"
    );
    let server = ask(&sql).await?;
    let mut server = Columns::of(&server);
    let version: i32 = server.value()?;
    if version < OLDEST_SERVER {
        let cause = format!("it is version {version}; upgrade it to {OLDEST_SERVER} or later");
        return Err(endpoint.unusable(&cause));
    }
    if server.value()? {
        return Err(endpoint.unusable("it is a standby; name the primary server in the URL"));
    }
    let encoding: &str = server.value()?;
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        let cause = format!("its encoding is {encoding}; make a database with ENCODING 'UTF8'");
        return Err(endpoint.unusable(&cause));
    }
    if !server.value::<bool>()? {
        return Ok(None);
    }
    let store = ask("SELECT id, format::bigint FROM outboard.store").await?;
    let mut store = Columns::of(&store);
    let (id, found) = (store.value()?, store.number()? as u32);
    let supported = MIGRATIONS.len() as u32;
    if found > supported {
        return Err(Error::NewerFormat { found, supported });
    }
    Ok(Some((id, found as usize)))
}

/// The names that tell this database from a restored dump of it: see [`Store::location`](crate::Store::location).
///
/// A standby has its primary's system identifier. A database keeps its number when it is renamed, and
/// its name when it is dropped and restored. The last name only shows that its tables have been restored.
pub(super) async fn location(endpoint: &Endpoint, client: &Client) -> Result<Vec<String>> {
    let sql = "SELECT oid::text, datname::text, to_regclass('outboard.store')::oid::text
        FROM pg_database WHERE datname = current_database()";
    let database = client.query_one(sql, &[]).await.map_err(|error| endpoint.explain(&error))?;
    let (number, name): (&str, &str) = (database.get(0), database.get(1));
    let sql = "SELECT system_identifier::text FROM pg_control_system()";
    let withheld = [SqlState::INSUFFICIENT_PRIVILEGE, SqlState::UNDEFINED_FUNCTION];
    let mut names = match client.query_one_scalar::<String, _>(sql, &[]).await {
        Ok(server) => vec![format!("{server} number {number}"), format!("{server} name {name}")],
        Err(error) if error.code().is_some_and(|code| withheld.contains(code)) => {
            vec![format!("number {number} name {name}")]
        }
        Err(error) => return Err(endpoint.explain(&error)),
    };
    if let Some(table) = database.get::<_, Option<&str>>(2) {
        names.push(format!("{} table {table}", names[0]));
    }
    Ok(names)
}
