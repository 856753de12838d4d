//! Tells a database from one into which its dump has been loaded.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::endpoint::Endpoint;
use crate::Error;

/// See [`Store::location`](crate::Store::location).
///
/// A standby has its primary's system identifier. A database keeps its number when it is renamed, and
/// its name when it is dropped and restored. The last name only shows that its tables have been restored.
pub(super) async fn of(endpoint: &Endpoint, client: &Client) -> Result<Vec<String>, Error> {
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
