//! The format version, and the migrations that lead to it.

use rusqlite::{Connection, TransactionBehavior};

use crate::{Error, Result};

/// Format N is the result of the first N of these. Never edit one that was released: add another.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001.sql"),
    concat!(include_str!("migrations/002-erasing.sql"), include_str!("migrations/002.sql")),
];

/// Brings the database to the current format, and returns the store's id.
pub(super) fn migrate(connection: &mut Connection) -> Result<String> {
    apply(connection, MIGRATIONS)?;
    Ok(connection.query_row("SELECT id FROM store", [], |row| row.get(0))?)
}

fn apply(connection: &mut Connection, migrations: &[&str]) -> Result<()> {
    let supported = migrations.len() as u32;
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(pending) = migrations.get(found as usize..) else {
        return Err(Error::NewerFormat { found, supported });
    };
    if pending.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in pending {
        transaction.execute_batch(migration)?;
    }
    if found == 0 {
        let id = uuid::Uuid::new_v4().simple().to_string();
        transaction.execute("INSERT INTO store (id) VALUES (?1)", [id])?;
    }
    transaction.pragma_update(None, "user_version", supported)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_of(connection: &Connection) -> u32 {
        connection.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
    }

    #[test]
    fn later_migrations_run_once_and_keep_the_id() {
        let mut connection = Connection::open_in_memory().unwrap();
        let id = migrate(&mut connection).unwrap();
        let later = [MIGRATIONS, &["CREATE TABLE added (x)"]].concat();
        apply(&mut connection, &later).unwrap();
        apply(&mut connection, &later).unwrap();
        assert_eq!(format_of(&connection) as usize, later.len());
        let kept: String = connection.query_row("SELECT id FROM store", [], |r| r.get(0)).unwrap();
        assert_eq!(kept, id);
    }

    #[test]
    fn a_migration_that_fails_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection).unwrap();
        let broken = [MIGRATIONS, &["DROP TABLE entries", "NOT SQL"]].concat();
        apply(&mut connection, &broken).unwrap_err();
        assert_eq!(format_of(&connection) as usize, MIGRATIONS.len());
        assert!(connection.table_exists(None, "entries").unwrap());
    }

    #[test]
    fn a_newer_format_is_refused() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.pragma_update(None, "user_version", 999).unwrap();
        let supported = MIGRATIONS.len() as u32;
        assert_eq!(migrate(&mut connection), Err(Error::NewerFormat { found: 999, supported }));
    }
}
