//! The SQL behind each change. The writer supplies the transaction.

use rusqlite::{Connection, Params, params};

use super::presence::Presence;
use super::{one, position, store};
use crate::rows::signed;
use crate::{Append, Change, Error, NewSession, Result, Write};

pub(super) fn apply(db: &Connection, node: &str, write: &Write) -> Result<()> {
    if let Some(lease) = &write.lease {
        match store::lease(db, &lease.sandbox)? {
            Some((_, current)) if current == lease.number => {}
            Some(_) => return Err(Error::Fenced),
            None if write.creates(lease) => {}
            None => return Err(Error::Missing),
        }
    }
    write.changes.iter().try_for_each(|change| apply_change(db, node, change))
}

pub(super) fn claim(db: &Connection, presence: &Presence, sandbox: &str) -> Result<()> {
    let (holder, _) = store::lease(db, sandbox)?.ok_or(Error::Missing)?;
    if holder == presence.node {
        return Ok(());
    }
    let is_running = "SELECT 1 FROM sandboxes WHERE id = ?1 AND active = 1
         UNION ALL
         SELECT 1 FROM sessions WHERE sandbox = ?1 AND +status = 'running'";
    if presence.is_alive(&holder) && db.prepare_cached(is_running)?.exists([sandbox])? {
        return Err(Error::Owned);
    }
    // Using the clock keeps a restored store's lease numbers above those that the guest has seen.
    let take = "UPDATE sandboxes
         SET holder = ?2, lease = max(lease + 1, CAST(unixepoch('subsec') * 1000000 AS INTEGER))
         WHERE id = ?1";
    change_one(db, take, [sandbox, &presence.node])
}

fn apply_change(db: &Connection, node: &str, change: &Change) -> Result<()> {
    match change {
        Change::CreateSession(session) => create_session(db, session),
        Change::Append(new) => append(db, new),
        Change::EndTurn { session, seq, reason } => {
            let number = number(db, session)?;
            let update = "UPDATE sessions SET last_turn = ?2 WHERE number = ?1";
            execute(db, update, [number, signed(*seq)])?;
            // Setting the reason to what it is would still rewrite a page of its index.
            let update =
                "UPDATE sessions SET last_reason = ?2 WHERE number = ?1 AND last_reason IS NOT ?2";
            execute(db, update, params![number, reason])
        }
        Change::AddTotals { session, amounts } => add_totals(db, number(db, session)?, amounts),
        Change::Enqueue { session, item } => {
            let insert = "INSERT INTO inbox (session, id, body) VALUES (?1, ?2, ?3)";
            change_one(db, insert, params![number(db, session)?, item.id, item.body])
        }
        Change::InsertDelivery { .. }
        | Change::DeleteDelivery { .. }
        | Change::TakeOverSandbox(_) => Err(Error::Database("SQLite has no other nodes".into())),
        Change::SetLabels { session, title, metadata } => {
            let number = number(db, session)?;
            let update = "UPDATE sessions SET title = ?2 WHERE number = ?1";
            execute(db, update, params![number, title])?;
            execute(db, "DELETE FROM metadata WHERE session = ?1", [number])?;
            add_metadata(db, number, metadata)
        }
        Change::SaveSettings { session, settings } => {
            let update = "UPDATE settings SET body = ?2 WHERE session = ?1";
            change_one(db, update, params![number(db, session)?, settings])
        }
        Change::SetStatus { session, status, summary } => {
            let update = "UPDATE sessions SET status = ?2, summary = ?3 WHERE id = ?1";
            change_one(db, update, params![session, status.as_str(), summary])
        }
        Change::DeleteSession { session } => delete_session(db, session),
        Change::CreateSandbox(row) => change_one(
            db,
            "INSERT INTO sandboxes (id, state, active, expires_at, body, holder, lease)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1)",
            params![row.id, row.state, row.active, row.expires_at.map(signed), row.body, node],
        ),
        Change::SaveSandbox(row) => change_one(
            db,
            "UPDATE sandboxes SET state = ?2, active = ?3, expires_at = ?4, body = ?5 WHERE id = ?1",
            params![row.id, row.state, row.active, row.expires_at.map(signed), row.body],
        ),
        Change::DeleteSandbox { id } => {
            change_one(db, "DELETE FROM sandboxes WHERE id = ?1", [id])?;
            erase_outcomes(db, id)
        }
        Change::InsertReceipt(new) => {
            let insert =
                "INSERT INTO receipts (key, fingerprint, at, outcome) VALUES (?1, ?2, ?3, ?4)";
            change_one(db, insert, params![new.key, new.fingerprint, signed(new.at), new.outcome])
        }
        Change::CompleteReceipt { key, outcome, subject } => change_one(
            db,
            "UPDATE receipts SET subject = ?3, outcome = CASE
                 WHEN ?3 IS NULL OR EXISTS (SELECT 1 FROM sandboxes WHERE id = ?3)
                     OR EXISTS (SELECT 1 FROM sessions WHERE id = ?3) THEN ?2 ELSE x'' END
             WHERE key = ?1",
            params![key, outcome, subject],
        ),
        Change::DeleteReceipt { key } => execute(db, "DELETE FROM receipts WHERE key = ?1", [key]),
        Change::DeleteReceiptsBefore(time) => {
            execute(db, "DELETE FROM receipts WHERE at < ?1", [signed(*time)])
        }
    }
}

fn create_session(db: &Connection, new: &NewSession) -> Result<()> {
    execute(
        db,
        "INSERT INTO sessions
             (number, id, parent, root, sandbox, title, status, head, snapshot, summary, created_at, updated_at)
         VALUES (1 + max(coalesce((SELECT max(number) FROM sessions), 0),
                         coalesce((SELECT max(number) FROM deleted_sessions), 0)),
             ?1, ?2, ?3, ?4, ?5, 'idle', 0, 1, '', ?6, ?6)",
        params![new.id, new.parent, new.root, new.sandbox, new.title, signed(new.at)],
    )?;
    let created = db.last_insert_rowid();
    if let Some(parent) = &new.parent {
        // A subagent that is made while its parent is being deleted would be left behind.
        number(db, parent)?;
    }
    if let Some(settings) = &new.settings {
        let insert = "INSERT INTO settings (session, body) VALUES (?1, ?2)";
        execute(db, insert, params![created, settings])?;
    }
    add_metadata(db, created, &new.metadata)
}

fn append(db: &Connection, new: &Append) -> Result<()> {
    let sql = "SELECT number, head, status FROM sessions WHERE id = ?1 AND status <> 'deleting'";
    let found: Option<(i64, i64, String)> = one(db, sql, [&new.session], |row| row.try_into())?;
    let (number, head, status) = found.ok_or(Error::Missing)?;
    if head != signed(new.head) {
        return Err(Error::Stale);
    }
    for id in &new.consumed {
        let delete = "DELETE FROM inbox WHERE session = ?1 AND id = ?2";
        if db.prepare_cached(delete)?.execute(params![number, id])? == 0 {
            return Err(Error::Stale);
        }
    }
    let mut insert = db.prepare_cached("INSERT INTO entries (position, body) VALUES (?1, ?2)")?;
    for (seq, body) in (new.head + 1..).zip(&new.entries) {
        insert.execute(params![position(number, seq), body])?;
    }
    let head = signed(new.head + new.entries.len() as u64);
    execute(
        db,
        "UPDATE sessions SET head = ?2, snapshot = coalesce(?3, snapshot), summary = ?4, updated_at = ?5
         WHERE number = ?1",
        params![number, head, new.snapshot.map(signed), new.summary, signed(new.at)],
    )?;
    // Setting the status to what it is would still rewrite a page of its index.
    if status != new.status.as_str() {
        let update = "UPDATE sessions SET status = ?2 WHERE number = ?1";
        execute(db, update, params![number, new.status.as_str()])?;
    }
    Ok(())
}

fn add_totals(db: &Connection, session: i64, amounts: &[(&str, u64)]) -> Result<()> {
    let add = "INSERT INTO totals VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET amount = amount + excluded.amount";
    let parent =
        "SELECT number FROM sessions WHERE id = (SELECT parent FROM sessions WHERE number = ?1)";
    let mut next = Some(session);
    while let Some(number) = next {
        for (name, amount) in amounts {
            execute(db, add, params![number, name, signed(*amount)])?;
        }
        next = one(db, parent, [number], |row| row.get(0))?;
    }
    Ok(())
}

fn delete_session(db: &Connection, id: &str) -> Result<()> {
    let Some(number) = store::number(db, id)? else { return Ok(()) };
    // Its journal and inbox may be large, so the eraser removes them.
    execute(db, "INSERT INTO deleted_sessions VALUES (?1)", [number])?;
    for table in ["metadata", "totals", "settings"] {
        execute(db, &format!("DELETE FROM {table} WHERE session = ?1"), [number])?;
    }
    execute(db, "DELETE FROM sessions WHERE number = ?1", [number])?;
    erase_outcomes(db, id)
}

fn erase_outcomes(db: &Connection, subject: &str) -> Result<()> {
    let erase = "UPDATE receipts SET outcome = x'', subject = NULL WHERE subject = ?1";
    execute(db, erase, [subject])
}

fn add_metadata(db: &Connection, session: i64, pairs: &[(String, String)]) -> Result<()> {
    let insert = "INSERT INTO metadata (session, key, value) VALUES (?1, ?2, ?3)";
    pairs.iter().try_for_each(|(key, value)| change_one(db, insert, params![session, key, value]))
}

fn number(db: &Connection, session: &str) -> Result<i64> {
    let sql = "SELECT number FROM sessions WHERE id = ?1 AND status <> 'deleting'";
    one(db, sql, [session], |row| row.get(0))?.ok_or(Error::Missing)
}

/// Fails with [`Error::Missing`] if the statement changes no row.
fn change_one(db: &Connection, sql: &str, values: impl Params) -> Result<()> {
    if db.prepare_cached(sql)?.execute(values)? == 0 { Err(Error::Missing) } else { Ok(()) }
}

pub(super) fn execute(db: &Connection, sql: &str, values: impl Params) -> Result<()> {
    Ok(db.prepare_cached(sql)?.execute(values).map(drop)?)
}
