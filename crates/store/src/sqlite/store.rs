//! [`Store`] on SQLite, with the SQL behind each read.

use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::types::Value;
use rusqlite::{Connection, Params, Row, Transaction, params_from_iter};
use tokio::sync::watch;

use super::{SqliteStore, all, list, one, position};
use crate::job::Task;
use crate::rows::signed;
use crate::{
    ChangeQueue, Commit, Entry, Error, InboxRow, Lease, LoadedSession, Page, Receipt, Result,
    SandboxQuery, SandboxRow, SessionQuery, SessionRow, Settings, Span, Status, Store, Write,
};

const SESSIONS: &str = "SELECT s.number, s.id, s.parent, s.root, s.sandbox,
        coalesce((SELECT state FROM sandboxes WHERE id = s.sandbox), 'lost'),
        s.title, s.status, s.head, s.summary, s.created_at, s.updated_at,
        s.last_turn, (SELECT body FROM entries WHERE position = (s.number << 32) + s.last_turn)
    FROM sessions s";

const SANDBOXES: &str = "SELECT id, state, active, expires_at, body FROM sandboxes";

#[async_trait]
impl Store for SqliteStore {
    fn id(&self) -> &str {
        &self.id
    }

    fn write(&self, write: Write) -> Commit {
        self.submit(Task::Write(write))
    }

    fn open_reserve(&self, sandbox: &str) {
        self.shared.reserve.open_to(sandbox);
    }

    fn check(&self) -> Result<()> {
        self.shared.check()
    }

    async fn claim(&self, sandbox: &str) -> Result<Lease> {
        let held = || {
            let (sandbox, node) = (sandbox.to_owned(), self.node.clone());
            self.read(move |db| lease_held_by(db, &sandbox, &node))
        };
        if let Some(lease) = held().await? {
            return Ok(lease);
        }
        self.submit(Task::Claim(sandbox.to_owned())).await?;
        held().await?.ok_or(Error::Owned)
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRow>> {
        let id = id.to_owned();
        let mut rows = self.read(move |db| select_sessions(db, "WHERE s.id = ?1", [id])).await?;
        Ok(rows.pop().map(|(_, row)| row))
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Page<SessionRow>> {
        self.read(move |db| list::sessions(&db.transaction()?, &query)).await
    }

    async fn tree(&self, sandbox: &str) -> Result<Vec<SessionRow>> {
        let (conditions, sandbox) = ("WHERE s.sandbox = ?1 ORDER BY s.number", sandbox.to_owned());
        let rows = self.read(move |db| select_sessions(db, conditions, [sandbox])).await?;
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    async fn settings(&self, root: &str) -> Result<Option<Settings>> {
        let root = root.to_owned();
        self.read(move |db| settings(db, &root)).await
    }

    async fn load(&self, id: &str) -> Result<Option<LoadedSession>> {
        let (id, node) = (id.to_owned(), self.node.clone());
        self.read(move |db| load(&db.transaction()?, &id, &node)).await
    }

    async fn entries(&self, session: &str, span: Span) -> Result<Vec<Entry>> {
        let session = session.to_owned();
        self.read(move |db| entries(&db.transaction()?, &session, span)).await
    }

    async fn sizes(&self, session: &str, span: Span) -> Result<Vec<usize>> {
        let session = session.to_owned();
        self.read(move |db| {
            let db = &db.transaction()?;
            let (sql, values) = select_span(db, "octet_length(body)", &session, span)?;
            all(db, &sql, values, |row| Ok(unsigned(row, 0)? as usize))
        })
        .await
    }

    async fn unfinished(&self) -> Result<Vec<String>> {
        // The `+` stops SQLite from walking every idle session.
        let sql = "SELECT id FROM sessions WHERE status IN ('running', 'deleting')
            UNION ALL
            SELECT id FROM sessions WHERE number IN (SELECT session FROM inbox) AND +status = 'idle'";
        self.read(|db| all(db, sql, [], |row| row.get(0))).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>> {
        let sql = "SELECT key, fingerprint, outcome, at FROM receipts WHERE key = ?1";
        let key = key.to_owned();
        let receipt = |row: &Row<'_>| {
            let at = unsigned(row, 3)?;
            Ok(Receipt { key: row.get(0)?, fingerprint: row.get(1)?, outcome: row.get(2)?, at })
        };
        self.read(move |db| one(db, sql, [key], receipt)).await
    }

    async fn sandbox(&self, id: &str) -> Result<Option<SandboxRow>> {
        let id = id.to_owned();
        self.read(move |db| one(db, &format!("{SANDBOXES} WHERE id = ?1"), [id], sandbox_row)).await
    }

    async fn sandboxes(&self, query: SandboxQuery) -> Result<Vec<SandboxRow>> {
        let (conditions, values): (_, Vec<Value>) = match query {
            SandboxQuery::All { after, limit } => {
                let (after, limit) = (after.unwrap_or_default(), signed(limit as u64));
                ("id > ?1 ORDER BY id LIMIT ?2", vec![after.into(), limit.into()])
            }
            SandboxQuery::Active => ("active = 1 ORDER BY id", Vec::new()),
            // `+id` stops SQLite from walking every sandbox to get them in order.
            SandboxQuery::Due(time) => ("expires_at <= ?1 ORDER BY +id", vec![signed(time).into()]),
        };
        let sql = format!("{SANDBOXES} WHERE {conditions}");
        self.read(move |db| all(db, &sql, params_from_iter(values), sandbox_row)).await
    }

    fn own_writes(&self) -> &Arc<ChangeQueue> {
        &self.shared.own_writes
    }

    fn foreign_writes(&self) -> watch::Receiver<()> {
        self.shared.foreign_writes.subscribe()
    }

    async fn close(&self) {
        self.readers.permits.close();
        self.readers.idle.lock().clear();
        let _ = self.submit(Task::Stop).await;
    }
}

fn settings(db: &Connection, root: &str) -> Result<Option<Settings>> {
    let sql =
        "SELECT body FROM settings WHERE session = (SELECT number FROM sessions WHERE id = ?1)";
    one(db, sql, [root], |row| row.get(0))
}

fn load(db: &Transaction<'_>, id: &str, node: &str) -> Result<Option<LoadedSession>> {
    let Some((number, row)) = select_sessions(db, "WHERE s.id = ?1", [id])?.pop() else {
        return Ok(None);
    };
    let Some(settings) = settings(db, &row.root)? else { return Ok(None) };
    let sql = "SELECT position, body FROM entries
         WHERE position BETWEEN ?2 + (SELECT snapshot FROM sessions WHERE number = ?1) AND ?3";
    let entries = all(db, sql, [number, position(number, 0), position(number, u64::MAX)], entry)?;
    let sql = "SELECT id, body FROM inbox WHERE session = ?1 ORDER BY arrival";
    let inbox = all(db, sql, [number], |row| Ok(InboxRow { id: row.get(0)?, body: row.get(1)? }))?;
    let lease = lease_held_by(db, &row.sandbox, node)?;
    Ok(Some(LoadedSession { row, settings, entries, inbox, lease }))
}

fn entries(db: &Transaction<'_>, session: &str, span: Span) -> Result<Vec<Entry>> {
    let (sql, values) = select_span(db, "position, body", session, span)?;
    let mut statement = db.prepare_cached(&sql)?;
    let mut rows = statement.query_map(values, entry)?;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while bytes < Span::BYTES
        && let Some(entry) = rows.next().transpose()?
    {
        bytes += entry.body.len();
        entries.push(entry);
    }
    entries.sort_unstable_by_key(|entry| entry.seq);
    Ok(entries)
}

/// The statement that selects `columns` of a span's entries, and its parameters.
fn select_span(
    db: &Connection,
    columns: &str,
    session: &str,
    span: Span,
) -> Result<(String, [i64; 3])> {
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

/// The holder and number of a sandbox's lease.
pub(super) fn lease(db: &Connection, sandbox: &str) -> Result<Option<(String, u64)>> {
    let sql = "SELECT holder, lease FROM sandboxes WHERE id = ?1";
    one(db, sql, [sandbox], |row| Ok((row.get(0)?, unsigned(row, 1)?)))
}

fn lease_held_by(db: &Connection, sandbox: &str, node: &str) -> Result<Option<Lease>> {
    let held = lease(db, sandbox)?.filter(|(holder, _)| holder == node);
    Ok(held.map(|(_, number)| Lease { sandbox: sandbox.to_owned(), number }))
}

pub(super) fn number(db: &Connection, session: &str) -> Result<Option<i64>> {
    one(db, "SELECT number FROM sessions WHERE id = ?1", [session], |row| row.get(0))
}

pub(super) fn select_sessions(
    db: &Connection,
    conditions: &str,
    values: impl Params,
) -> Result<Vec<(i64, SessionRow)>> {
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
