//! The SQL behind each read.

use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, params};

use super::position;
use crate::rows::signed;
use crate::{
    Entry, Error, InboxRow, Lease, LoadedSession, Receipt, SandboxQuery, SandboxRow, SessionRow,
    Settings, Span, Status,
};

const SESSIONS: &str = "SELECT s.number, s.id, s.parent, s.root, s.sandbox,
        coalesce((SELECT state FROM sandboxes WHERE id = s.sandbox), 'lost'),
        s.title, s.status, s.head, s.summary, s.created_at, s.updated_at,
        s.last_turn, (SELECT body FROM entries WHERE position = (s.number << 32) + s.last_turn)
    FROM sessions s";

const SANDBOXES: &str = "SELECT id, state, active, expires_at, body FROM sandboxes";

pub(super) fn session(db: &Connection, id: &str) -> Result<Option<SessionRow>, Error> {
    Ok(select_sessions(db, "WHERE s.id = ?1", [id])?.pop().map(|(_, row)| row))
}

pub(super) fn tree(db: &Connection, sandbox: &str) -> Result<Vec<SessionRow>, Error> {
    let rows = select_sessions(db, "WHERE s.sandbox = ?1 ORDER BY s.number", [sandbox])?;
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

pub(super) fn settings(db: &Connection, root: &str) -> Result<Option<Settings>, Error> {
    let sql =
        "SELECT body FROM settings WHERE session = (SELECT number FROM sessions WHERE id = ?1)";
    one(db, sql, [root], |row| row.get(0))
}

pub(super) fn load(
    db: &Transaction<'_>,
    id: &str,
    node: &str,
) -> Result<Option<LoadedSession>, Error> {
    let Some((number, row)) = select_sessions(db, "WHERE s.id = ?1", [id])?.pop() else {
        return Ok(None);
    };
    let Some(settings) = settings(db, &row.root)? else { return Ok(None) };
    let entries = all(
        db,
        "SELECT position, body FROM entries
         WHERE position BETWEEN ?2 + (SELECT snapshot FROM sessions WHERE number = ?1) AND ?3",
        [number, position(number, 0), position(number, u64::MAX)],
        entry,
    )?;
    let sql = "SELECT id, body FROM inbox WHERE session = ?1 ORDER BY arrival";
    let inbox = all(db, sql, [number], |row| Ok(InboxRow { id: row.get(0)?, body: row.get(1)? }))?;
    let lease = lease_held_by(db, &row.sandbox, node)?;
    Ok(Some(LoadedSession { row, settings, entries, inbox, lease }))
}

pub(super) fn entries(
    db: &Transaction<'_>,
    session: &str,
    span: Span,
) -> Result<Vec<Entry>, Error> {
    let (sql, values) = select_span(db, "position, body", session, span)?;
    let mut statement = db.prepare_cached(&sql)?;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for found in statement.query_map(values, entry)? {
        let found = found?;
        bytes += found.body.len();
        entries.push(found);
        if bytes >= Span::BYTES {
            break;
        }
    }
    if matches!(span, Span::Before { .. }) {
        entries.reverse();
    }
    Ok(entries)
}

pub(super) fn sizes(db: &Transaction<'_>, session: &str, span: Span) -> Result<Vec<usize>, Error> {
    let (sql, values) = select_span(db, "octet_length(body)", session, span)?;
    all(db, &sql, values, |row| Ok(unsigned(row, 0)? as usize))
}

/// The statement that selects `columns` of a span's entries, and its parameters.
fn select_span(
    db: &Connection,
    columns: &str,
    session: &str,
    span: Span,
) -> Result<(String, [i64; 3]), Error> {
    let number = number(db, session)?.ok_or(Error::Missing)?;
    let (order, above, below, limit) = match span {
        Span::After { seq, limit } => ("ASC", seq, u64::MAX, limit),
        Span::Before { seq, limit } => ("DESC", 0, seq, limit),
    };
    // With a bare parameter as its limit, SQLite would compile the statement again at each use.
    let sql = format!(
        "SELECT {columns} FROM entries WHERE position > ?1 AND position < ?2
         ORDER BY position {order} LIMIT +?3"
    );
    Ok((sql, [position(number, above), position(number, below), signed(limit as u64)]))
}

pub(super) fn unfinished(db: &Connection) -> Result<Vec<String>, Error> {
    // The `+` stops SQLite from walking every idle session.
    let sql = "SELECT id FROM sessions WHERE status IN ('running', 'deleting')
         UNION ALL
         SELECT id FROM sessions WHERE number IN (SELECT session FROM inbox) AND +status = 'idle'";
    all(db, sql, [], |row| row.get(0))
}

pub(super) fn receipt(db: &Connection, key: &str) -> Result<Option<Receipt>, Error> {
    one(db, "SELECT key, fingerprint, outcome, at FROM receipts WHERE key = ?1", [key], |row| {
        let at = unsigned(row, 3)?;
        Ok(Receipt { key: row.get(0)?, fingerprint: row.get(1)?, outcome: row.get(2)?, at })
    })
}

pub(super) fn sandbox(db: &Connection, id: &str) -> Result<Option<SandboxRow>, Error> {
    one(db, &format!("{SANDBOXES} WHERE id = ?1"), [id], sandbox_row)
}

pub(super) fn sandboxes(db: &Connection, query: &SandboxQuery) -> Result<Vec<SandboxRow>, Error> {
    match query {
        SandboxQuery::All { after, limit } => all(
            db,
            &format!("{SANDBOXES} WHERE id > ?1 ORDER BY id LIMIT ?2"),
            params![after.as_deref().unwrap_or_default(), signed(*limit as u64)],
            sandbox_row,
        ),
        SandboxQuery::Active => {
            all(db, &format!("{SANDBOXES} WHERE active = 1 ORDER BY id"), [], sandbox_row)
        }
        SandboxQuery::Due(time) => {
            // `+id` stops SQLite from walking every sandbox to get them in order.
            let sql = format!("{SANDBOXES} WHERE expires_at <= ?1 ORDER BY +id");
            all(db, &sql, [signed(*time)], sandbox_row)
        }
    }
}

/// The holder and number of a sandbox's lease.
pub(super) fn lease(db: &Connection, sandbox: &str) -> Result<Option<(String, u64)>, Error> {
    let sql = "SELECT holder, lease FROM sandboxes WHERE id = ?1";
    one(db, sql, [sandbox], |row| Ok((row.get(0)?, unsigned(row, 1)?)))
}

pub(super) fn lease_held_by(
    db: &Connection,
    sandbox: &str,
    node: &str,
) -> Result<Option<Lease>, Error> {
    let held = lease(db, sandbox)?.filter(|(holder, _)| holder == node);
    Ok(held.map(|(_, number)| Lease { sandbox: sandbox.to_owned(), number }))
}

pub(super) fn number(db: &Connection, session: &str) -> Result<Option<i64>, Error> {
    one(db, "SELECT number FROM sessions WHERE id = ?1", [session], |row| row.get(0))
}

pub(super) fn select_sessions(
    db: &Connection,
    conditions: &str,
    values: impl Params,
) -> Result<Vec<(i64, SessionRow)>, Error> {
    let mut labels =
        db.prepare_cached("SELECT key, value FROM metadata WHERE session = ?1 ORDER BY key")?;
    let mut totals =
        db.prepare_cached("SELECT name, amount FROM totals WHERE session = ?1 ORDER BY name")?;
    all(db, &format!("{SESSIONS} {conditions}"), values, |row| {
        let number: i64 = row.get(0)?;
        let metadata = labels.query_map([number], |pair| pair.try_into())?;
        let totals = totals.query_map([number], |pair| Ok((pair.get(0)?, unsigned(pair, 1)?)))?;
        let last_turn = row.get::<_, Option<i64>>(12)?.zip(row.get::<_, Option<String>>(13)?);
        let session = SessionRow {
            id: row.get(1)?,
            parent: row.get(2)?,
            root: row.get(3)?,
            sandbox: row.get(4)?,
            sandbox_state: row.get(5)?,
            title: row.get(6)?,
            metadata: metadata.collect::<Result<_, _>>()?,
            status: Status::parse(&row.get::<_, String>(7)?),
            head: unsigned(row, 8)?,
            summary: row.get(9)?,
            last_turn: last_turn.map(|(seq, body)| Entry { seq: seq.cast_unsigned(), body }),
            totals: totals.collect::<Result<_, _>>()?,
            created_at: unsigned(row, 10)?,
            updated_at: unsigned(row, 11)?,
        };
        Ok((number, session))
    })
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    Ok(Entry { seq: unsigned(row, 0)? & u64::from(u32::MAX), body: row.get(1)? })
}

fn sandbox_row(row: &Row<'_>) -> rusqlite::Result<SandboxRow> {
    Ok(SandboxRow {
        id: row.get(0)?,
        state: row.get(1)?,
        active: row.get(2)?,
        expires_at: row.get::<_, Option<i64>>(3)?.map(i64::cast_unsigned),
        place: None,
        body: row.get(4)?,
    })
}

fn unsigned(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn one<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Option<T>, Error> {
    Ok(db.prepare_cached(sql)?.query_row(values, read).optional()?)
}

fn all<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>, Error> {
    Ok(db.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
}
