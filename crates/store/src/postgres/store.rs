//! [`Store`] on PostgreSQL. Each read is one statement, and so sees one snapshot.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::changes::refusal;
use super::record::Columns;
use super::{PostgresStore, list};
use crate::job::Task;
use crate::rows::signed;
use crate::{
    ChangeQueue, Cluster, Commit, Entry, Error, InboxRow, Lease, LoadedSession, Page, Receipt,
    Result, SandboxQuery, SandboxRow, SessionQuery, SessionRow, Settings, Span, Status, Store,
    Write,
};

/// The columns of `sessions s` that [`session_row`] reads.
pub(super) const SESSION: &str = "s.id, s.parent, s.root, s.sandbox,
    coalesce((SELECT state FROM sandboxes WHERE id = s.sandbox), 'lost'), s.title,
    ARRAY(SELECT key FROM metadata WHERE session = s.number ORDER BY key),
    ARRAY(SELECT value FROM metadata WHERE session = s.number ORDER BY key),
    s.status, s.head, s.summary,
    s.last_turn, (SELECT body FROM entries WHERE session = s.number AND seq = s.last_turn),
    ARRAY(SELECT name FROM totals WHERE session = s.number ORDER BY name),
    ARRAY(SELECT amount FROM totals WHERE session = s.number ORDER BY name),
    s.created_at, s.updated_at";

const SANDBOXES: &str = "SELECT id, state, active, expires_at, place, body FROM sandboxes b";

/// The state of the lease of `sandboxes b` for the node `$1`. Each node asks this every second for all
/// running sandboxes, so the two usual cases avoid the function call.
const LEASE_STATE: &str = "CASE WHEN b.holder = ($1::caller).id THEN 'held'
    WHEN b.holder = ANY (ARRAY(SELECT id FROM nodes WHERE address IS NOT NULL AND ($1).address IS NOT NULL))
    THEN 'owned' ELSE standing($1, b.id, b.holder, b.place, b.active) END";

#[async_trait]
impl Store for PostgresStore {
    fn id(&self) -> &str {
        &self.id
    }

    fn location(&self) -> &[String] {
        &self.location
    }

    fn write(&self, write: Write) -> Commit {
        self.writer.submit(Task::Write(write))
    }

    fn check(&self) -> Result<()> {
        self.node.check()
    }

    async fn claim(&self, sandbox: &str) -> Result<Lease> {
        if let Some(lease) = self.lease(sandbox).await? {
            return Ok(lease);
        }
        self.writer.submit(Task::Claim(sandbox.to_owned())).await?;
        self.lease(sandbox).await?.ok_or(Error::Owned)
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRow>> {
        let sql = format!("SELECT {SESSION} FROM sessions s WHERE s.id = $1");
        self.one(&sql, &[&id.as_bytes()], session_row).await
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Page<SessionRow>> {
        let (sql, values) = list::statement(&query);
        let with_cursor = |row: &mut Columns<'_>| Ok((row.number()?, session_row(row)?));
        Ok(Page::of(self.all(&sql, &values.borrowed(), with_cursor).await?, query.limit))
    }

    async fn tree(&self, sandbox: &str) -> Result<Vec<SessionRow>> {
        let sql =
            format!("SELECT {SESSION} FROM sessions s WHERE s.sandbox = $1 ORDER BY s.number");
        self.all(&sql, &[&sandbox.as_bytes()], session_row).await
    }

    async fn settings(&self, root: &str) -> Result<Option<Settings>> {
        let sql =
            "SELECT body FROM settings WHERE session = (SELECT number FROM sessions WHERE id = $1)";
        self.one(sql, &[&root.as_bytes()], |row| row.text()).await
    }

    async fn load(&self, id: &str) -> Result<Option<LoadedSession>> {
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
        self.one(&sql, &[&id.as_bytes(), &self.node.id], |columns| {
            let (row, settings) = (session_row(columns)?, columns.text()?);
            let entries = (columns.number()?..).zip(columns.texts()?);
            let inbox = columns.texts()?.into_iter().zip(columns.texts()?);
            let lease = columns.optional_number()?;
            Ok(LoadedSession {
                entries: entries.map(|(seq, body)| Entry { seq, body }).collect(),
                inbox: inbox.map(|(id, body)| InboxRow { id, body }).collect(),
                lease: lease.map(|number| Lease { sandbox: row.sandbox.clone(), number }),
                row,
                settings,
            })
        })
        .await
    }

    async fn entries(&self, session: &str, span: Span) -> Result<Vec<Entry>> {
        let (side, order, seq, limit) = span_clauses(span);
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
        let rows = self.all(&sql, &[&session.as_bytes(), &seq, &limit], entry).await?;
        if rows.is_empty() {
            return Err(Error::Missing);
        }
        let mut entries: Vec<_> = rows.into_iter().flatten().collect();
        entries.sort_unstable_by_key(|entry| entry.seq);
        Ok(entries)
    }

    async fn sizes(&self, session: &str, span: Span) -> Result<Vec<usize>> {
        let (side, order, seq, limit) = span_clauses(span);
        let sql = format!(
            "SELECT ARRAY(SELECT octet_length(body)::bigint FROM entries
             WHERE session = s.number AND seq {side} $2 ORDER BY seq {order} LIMIT $3)
         FROM sessions s WHERE s.id = $1"
        );
        let sizes =
            self.one(&sql, &[&session.as_bytes(), &seq, &limit], |row| row.numbers()).await?;
        Ok(sizes.ok_or(Error::Missing)?.into_iter().map(|size| size as usize).collect())
    }

    async fn unfinished(&self) -> Result<Vec<String>> {
        // The `||` stops PostgreSQL from walking every idle session.
        let sql = format!(
            "SELECT s.id FROM (
                 SELECT number, id, sandbox FROM sessions WHERE status IN ('running', 'deleting')
                 UNION ALL
                 SELECT number, id, sandbox FROM sessions
                 WHERE number = ANY (ARRAY(SELECT DISTINCT session FROM inbox)) AND status || '' = 'idle'
             ) s
             WHERE coalesce((SELECT {LEASE_STATE} FROM sandboxes b WHERE b.id = s.sandbox), 'free')
                 IN ('held', 'free')
             ORDER BY s.number"
        );
        self.all(&sql, &[&self.node.caller()], |row| row.text()).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Receipt>> {
        let sql = "SELECT fingerprint, outcome, at FROM receipts WHERE sha256(key) = sha256($1)";
        self.one(sql, &[&key.as_bytes()], |row| {
            let key = key.to_owned();
            Ok(Receipt { key, fingerprint: row.text()?, outcome: row.value()?, at: row.number()? })
        })
        .await
    }

    async fn sandbox(&self, id: &str) -> Result<Option<SandboxRow>> {
        self.one(&format!("{SANDBOXES} WHERE id = $1"), &[&id.as_bytes()], sandbox_row).await
    }

    async fn sandboxes(&self, query: SandboxQuery) -> Result<Vec<SandboxRow>> {
        // The cheap test comes first, because what a retired node has left stays for good.
        let in_reach =
            "(place IS NULL OR place = ANY (($1::caller).places) OR holder = ($1::caller).id)";
        let ours = format!("{SANDBOXES} WHERE {in_reach} AND {LEASE_STATE} IN ('held', 'free')");
        match query {
            SandboxQuery::All { after, limit } => {
                let sql = format!("{SANDBOXES} WHERE id > $1 ORDER BY id LIMIT $2");
                let after = after.as_deref().unwrap_or_default().as_bytes();
                self.all(&sql, &[&after, &signed(limit as u64)], sandbox_row).await
            }
            SandboxQuery::Active => {
                let sql = format!("{ours} AND active ORDER BY id");
                self.all(&sql, &[&self.node.caller()], sandbox_row).await
            }
            SandboxQuery::Due(time) => {
                // The `||` stops PostgreSQL from walking every sandbox to get them in order.
                let sql = format!("{ours} AND expires_at <= $2 ORDER BY id || ''::bytea");
                self.all(&sql, &[&self.node.caller(), &signed(time)], sandbox_row).await
            }
        }
    }

    fn own_writes(&self) -> &Arc<ChangeQueue> {
        &self.node.own_writes
    }

    fn foreign_writes(&self) -> watch::Receiver<()> {
        self.foreign_writes.subscribe()
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    async fn close(&self) {
        self.readers.close();
        self.listener.stop();
        let _ = tokio::join!(self.writer.submit(Task::Stop), self.broadcaster.stop());
        self.heartbeat.leave().await;
    }
}

impl PostgresStore {
    /// The lease if this node holds it, an error if it can't be had, and `None` if it is worth claiming.
    async fn lease(&self, sandbox: &str) -> Result<Option<Lease>> {
        let sql = format!("SELECT {LEASE_STATE}, lease FROM sandboxes b WHERE id = $2");
        let read = |row: &mut Columns<'_>| match row.value()? {
            "held" => Ok(Some(Lease { sandbox: sandbox.to_owned(), number: row.number()? })),
            "free" => Ok(None),
            word => Err(refusal(word)),
        };
        Ok(self.one(&sql, &[&self.node.caller(), &sandbox.as_bytes()], read).await?.flatten())
    }
}

/// The comparison and the order that select a span, and their parameters.
fn span_clauses(span: Span) -> (&'static str, &'static str, i64, i64) {
    match span {
        Span::After { seq, limit } => (">", "ASC", signed(seq), signed(limit as u64)),
        Span::Before { seq, limit } => ("<", "DESC", signed(seq), signed(limit as u64)),
    }
}

fn session_row(row: &mut Columns<'_>) -> Result<SessionRow> {
    Ok(SessionRow {
        id: row.text()?,
        parent: row.optional_text()?,
        root: row.text()?,
        sandbox: row.text()?,
        sandbox_state: row.text()?,
        title: row.optional_text()?,
        metadata: row.texts()?.into_iter().zip(row.texts()?).collect(),
        status: Status::parse(row.value()?),
        head: row.number()?,
        summary: row.text()?,
        last_turn: entry(row)?,
        totals: row.texts()?.into_iter().zip(row.numbers()?).collect(),
        created_at: row.number()?,
        updated_at: row.number()?,
    })
}

fn entry(row: &mut Columns<'_>) -> Result<Option<Entry>> {
    Ok(row.optional_number()?.zip(row.optional_text()?).map(|(seq, body)| Entry { seq, body }))
}

fn sandbox_row(row: &mut Columns<'_>) -> Result<SandboxRow> {
    Ok(SandboxRow {
        id: row.text()?,
        state: row.text()?,
        active: row.value()?,
        expires_at: row.optional_number()?,
        place: row.optional_text()?,
        body: row.text()?,
    })
}
