//! The SQL behind each read. Each is one statement, and so sees one moment.

use tokio_postgres::types::ToSql;

use super::changes::refusal;
use super::pool::Pool;
use super::record::{Columns, bytes};
use crate::rows::signed;
use crate::{
    Entry, Error, InboxRow, Lease, Loaded, Page, Receipt, SandboxQuery, SandboxRow, SessionQuery,
    SessionRow, Settings, Span, Status,
};

/// The columns of `sessions s` that [`session_row`] reads.
const SESSION: &str = "s.id, s.parent, s.root, s.sandbox,
    coalesce((SELECT state FROM sandboxes WHERE id = s.sandbox), 'lost'), s.title,
    ARRAY(SELECT key FROM metadata WHERE session = s.number ORDER BY key),
    ARRAY(SELECT value FROM metadata WHERE session = s.number ORDER BY key),
    s.status, s.head, s.summary, s.created_at, s.updated_at";

const SANDBOXES: &str = "SELECT id, state, active, expires_at, place, body FROM sandboxes b";

/// How the lease of `sandboxes b` stands for the caller, who is `$1`. Each node asks this each second
/// of all that is at work, so the two usual answers are given without a call.
const STANDING: &str = "CASE WHEN b.holder = ($1::caller).id THEN 'held'
    WHEN b.holder = ANY (ARRAY(SELECT id FROM nodes WHERE address IS NOT NULL AND ($1).address IS NOT NULL))
    THEN 'owned' ELSE standing($1, b.id, b.holder, b.place, b.active) END";

pub(super) async fn session(db: &Pool, id: &str) -> Result<Option<SessionRow>, Error> {
    let sql = format!("SELECT {SESSION} FROM sessions s WHERE s.id = $1");
    db.one(&sql, &[&id.as_bytes()], session_row).await
}

pub(super) async fn sessions(db: &Pool, query: &SessionQuery) -> Result<Page<SessionRow>, Error> {
    let after = query.after.map_or(i64::MAX, signed);
    let limit = signed((query.limit as u64).saturating_add(1));
    let parent = query.parent.as_deref().map(str::as_bytes);
    let keys = bytes(query.metadata.iter().map(|(key, _)| key));
    let labels = bytes(query.metadata.iter().map(|(_, value)| value));

    let mut sql = format!(
        "SELECT s.number, {SESSION} FROM sessions s WHERE s.status <> 'deleting' AND s.number < $1"
    );
    let mut values: Vec<&(dyn ToSql + Sync)> = vec![&after, &limit];
    if let Some(status) = query.status {
        // Written out, so that the partial index can serve.
        sql += &format!(" AND s.status = '{}'", status.as_str());
    }
    if parent.is_some() {
        values.push(&parent);
        sql += " AND s.parent = $3";
    }
    if query.roots_only {
        sql += " AND s.parent IS NULL";
    }
    if !keys.is_empty() {
        values.push(&keys);
        values.push(&labels);
        let [keys, labels] = [1, 0].map(|back| format!("(${}::bytea[])", values.len() - back));
        // The first label finds the sessions, and all are then checked.
        sql += &format!(
            " AND s.number IN (SELECT session FROM metadata
                WHERE label(key, value) = label({keys}[1], {labels}[1]) AND session < $1)
              AND NOT EXISTS (SELECT * FROM unnest({keys}, {labels})
                EXCEPT SELECT key, value FROM metadata WHERE session = s.number)"
        );
    }
    sql += " ORDER BY s.number DESC LIMIT $2";

    let rows = db.all(&sql, &values, |row| Ok((row.number()?, session_row(row)?))).await?;
    Ok(Page::of(rows, query.limit))
}

pub(super) async fn tree(db: &Pool, sandbox: &str) -> Result<Vec<SessionRow>, Error> {
    let sql = format!("SELECT {SESSION} FROM sessions s WHERE s.sandbox = $1 ORDER BY s.number");
    db.all(&sql, &[&sandbox.as_bytes()], session_row).await
}

pub(super) async fn settings(db: &Pool, root: &str) -> Result<Option<Settings>, Error> {
    let sql =
        "SELECT body FROM settings WHERE session = (SELECT number FROM sessions WHERE id = $1)";
    db.one(sql, &[&root.as_bytes()], |row| row.text()).await
}

pub(super) async fn load(db: &Pool, id: &str) -> Result<Option<Loaded>, Error> {
    let sql = format!(
        "SELECT {SESSION}, settings.body, greatest(s.snapshot, 1),
            ARRAY(SELECT body FROM entries WHERE session = s.number AND seq >= s.snapshot ORDER BY seq),
            ARRAY(SELECT id FROM inbox WHERE session = s.number ORDER BY arrival),
            ARRAY(SELECT body FROM inbox WHERE session = s.number ORDER BY arrival),
            (SELECT lease FROM sandboxes WHERE id = s.sandbox AND holder = $2)
         FROM sessions s
         JOIN settings ON settings.session = (SELECT number FROM sessions WHERE id = s.root)
         WHERE s.id = $1"
    );
    db.one(&sql, &[&id.as_bytes(), &db.node.id], |columns| {
        let (row, settings) = (session_row(columns)?, columns.text()?);
        let entries = (columns.number()?..).zip(columns.texts()?);
        let inbox = columns.texts()?.into_iter().zip(columns.texts()?);
        let lease = columns.optional_number()?;
        Ok(Loaded {
            entries: entries.map(|(seq, body)| Entry { seq, body }).collect(),
            inbox: inbox.map(|(id, body)| InboxRow { id, body }).collect(),
            lease: lease.map(|number| Lease { sandbox: row.sandbox.clone(), number }),
            row,
            settings,
        })
    })
    .await
}

pub(super) async fn entries(db: &Pool, session: &str, span: Span) -> Result<Vec<Entry>, Error> {
    let (side, order, seq, limit) = match span {
        Span::After { seq, limit } => (">", "ASC", seq, limit),
        Span::Before { seq, limit } => ("<", "DESC", seq, limit),
    };
    // Lengths are known without unpacking, so only the bodies that are sent are read.
    let sql = format!(
        "SELECT e.seq, e.body FROM sessions s LEFT JOIN LATERAL (
             SELECT seq, body, sum(octet_length(body))
                 OVER (ORDER BY seq {order} ROWS UNBOUNDED PRECEDING) - octet_length(body) AS earlier
             FROM entries WHERE session = s.number AND seq {side} $2 ORDER BY seq {order} LIMIT $3
         ) e ON e.earlier < {}
         WHERE s.id = $1",
        Span::BYTES
    );
    let entry = |row: &mut Columns<'_>| {
        Ok(row.optional_number()?.zip(row.optional_text()?).map(|(seq, body)| Entry { seq, body }))
    };
    let rows =
        db.all(&sql, &[&session.as_bytes(), &signed(seq), &signed(limit as u64)], entry).await?;
    if rows.is_empty() {
        return Err(Error::Missing);
    }
    let mut entries: Vec<_> = rows.into_iter().flatten().collect();
    entries.sort_unstable_by_key(|entry| entry.seq);
    Ok(entries)
}

pub(super) async fn unfinished(db: &Pool) -> Result<Vec<String>, Error> {
    let sql = format!(
        "SELECT s.id FROM (
             SELECT number, id, sandbox FROM sessions WHERE status IN ('running', 'deleting')
             UNION ALL
             SELECT number, id, sandbox FROM sessions
             WHERE number = ANY (ARRAY(SELECT DISTINCT session FROM inbox)) AND status = 'idle'
         ) s
         WHERE coalesce((SELECT {STANDING} FROM sandboxes b WHERE b.id = s.sandbox), 'free')
             IN ('held', 'free')
         ORDER BY s.number"
    );
    db.all(&sql, &[&db.node.caller()], |row| row.text()).await
}

pub(super) async fn receipt(db: &Pool, key: &str) -> Result<Option<Receipt>, Error> {
    let sql = "SELECT fingerprint, outcome, at FROM receipts WHERE sha256(key) = sha256($1)";
    db.one(sql, &[&key.as_bytes()], |row| {
        let key = key.to_owned();
        Ok(Receipt { key, fingerprint: row.text()?, outcome: row.value()?, at: row.number()? })
    })
    .await
}

pub(super) async fn sandbox(db: &Pool, id: &str) -> Result<Option<SandboxRow>, Error> {
    db.one(&format!("{SANDBOXES} WHERE id = $1"), &[&id.as_bytes()], sandbox_row).await
}

pub(super) async fn sandboxes(db: &Pool, query: &SandboxQuery) -> Result<Vec<SandboxRow>, Error> {
    // The cheap test comes first, because what a retired node has left stays for good.
    let in_reach =
        "(place IS NULL OR place = ANY (($1::caller).places) OR holder = ($1::caller).id)";
    let ours = format!("{SANDBOXES} WHERE {in_reach} AND {STANDING} IN ('held', 'free')");
    match query {
        SandboxQuery::All { after, limit } => {
            let sql = format!("{SANDBOXES} WHERE id > $1 ORDER BY id LIMIT $2");
            let after = after.as_deref().unwrap_or_default().as_bytes();
            db.all(&sql, &[&after, &signed(*limit as u64)], sandbox_row).await
        }
        SandboxQuery::Active => {
            let sql = format!("{ours} AND active ORDER BY id");
            db.all(&sql, &[&db.node.caller()], sandbox_row).await
        }
        SandboxQuery::Due(time) => {
            // The `||` stops PostgreSQL from walking every sandbox to get them in order.
            let sql = format!("{ours} AND expires_at <= $2 ORDER BY id || ''::bytea");
            db.all(&sql, &[&db.node.caller(), &signed(*time)], sandbox_row).await
        }
    }
}

/// The lease if this node holds it, an error if it can't be had, and `None` if it is worth claiming.
pub(super) async fn lease(db: &Pool, sandbox: &str) -> Result<Option<Lease>, Error> {
    let sql = format!("SELECT {STANDING}, lease FROM sandboxes b WHERE id = $2");
    let read = |row: &mut Columns<'_>| match row.value()? {
        "held" => Ok(Some(Lease { sandbox: sandbox.to_owned(), number: row.number()? })),
        "free" => Ok(None),
        word => Err(refusal(word)),
    };
    Ok(db.one(&sql, &[&db.node.caller(), &sandbox.as_bytes()], read).await?.flatten())
}

fn session_row(row: &mut Columns<'_>) -> Result<SessionRow, Error> {
    Ok(SessionRow {
        id: row.text()?,
        parent: row.optional_text()?,
        root: row.text()?,
        sandbox: row.text()?,
        sandbox_state: row.text()?,
        title: row.optional_text()?,
        metadata: row.texts()?.into_iter().zip(row.texts()?).collect(),
        status: Status::parse(row.value()?).unwrap_or(Status::Failed),
        head: row.number()?,
        summary: row.text()?,
        created_at: row.number()?,
        updated_at: row.number()?,
    })
}

fn sandbox_row(row: &mut Columns<'_>) -> Result<SandboxRow, Error> {
    Ok(SandboxRow {
        id: row.text()?,
        state: row.text()?,
        active: row.value()?,
        expires_at: row.optional_number()?,
        place: row.optional_text()?,
        body: row.text()?,
    })
}
