//! What reads take and return. Times are Unix microseconds.

/// A session as lists show it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SessionRow {
    pub id: String,
    /// The session whose subagent it is.
    pub parent: Option<String>,
    /// Its topmost ancestor, which holds the settings; its own id if it has no parent.
    pub root: String,
    /// The sandbox that its tree shares, and the name of the tree's lease.
    pub sandbox: String,
    pub sandbox_state: String,
    pub title: Option<String>,
    /// The user's labels, in the order of their keys.
    pub metadata: Vec<(String, String)>,
    pub status: Status,
    /// The position of its last entry.
    pub head: u64,
    /// Statistics that save a reader from replaying the journal.
    pub summary: String,
    /// The entry that [`Change::EndTurn`](crate::Change::EndTurn) last named.
    pub last_turn: Option<Entry>,
    /// What [`Change::AddTotals`](crate::Change::AddTotals) has added for it and its descendants, by name.
    pub totals: Vec<(String, u64)>,
    pub created_at: u64,
    /// When its journal last grew.
    pub updated_at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Status {
    /// No turn is open.
    Idle,
    /// A turn is open and needs a backend.
    Running,
    /// A turn is open and needs an answer from outside.
    Waiting,
    /// It has failed, and is resumed only on request.
    Failed,
    /// Its deletion has begun. It is in no list, and takes no more entries, inbox items or subagents.
    Deleting,
}

impl Status {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Deleting => "deleting",
        }
    }

    /// An unknown status counts as failed, so that no backend resumes the session.
    pub(crate) fn parse(text: &str) -> Self {
        let others = [Self::Idle, Self::Running, Self::Waiting, Self::Deleting];
        others.into_iter().find(|status| status.as_str() == text).unwrap_or(Self::Failed)
    }
}

/// A root session's settings. They may hold secrets, which is why they are not in the journal.
pub type Settings = String;

/// One entry of a journal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its position, from 1 and without gaps.
    pub seq: u64,
    pub body: String,
}

/// Something that arrived from outside and is not in the journal yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InboxRow {
    /// Unique in its session's inbox.
    pub id: String,
    pub body: String,
}

/// A session, ready to be resumed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadedSession {
    pub row: SessionRow,
    /// Its root's settings.
    pub settings: Settings,
    /// Its journal, from the last snapshot on.
    pub entries: Vec<Entry>,
    /// Its inbox, in the order of arrival.
    pub inbox: Vec<InboxRow>,
    /// Its lease, if this backend holds it.
    pub lease: Option<Lease>,
}

/// The right to change a sandbox and the sessions that share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub sandbox: String,
    /// Rises with each new holder.
    pub number: u64,
}

impl Lease {
    /// The lease that a backend gets by creating the sandbox's record.
    pub fn first(sandbox: impl Into<String>) -> Self {
        Self { sandbox: sandbox.into(), number: 1 }
    }
}

/// The record of a request with an idempotency key, so that a repeat of it does nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub key: String,
    /// A hash of the request, to tell a repeat from another request with the same key.
    pub fingerprint: String,
    /// The response; `None` while the request is in flight.
    pub outcome: Option<Vec<u8>>,
    pub at: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxRow {
    pub id: String,
    /// Its state, as sessions show it.
    pub state: String,
    /// Whether it needs a backend to supervise it.
    pub active: bool,
    /// When it is due to be deleted.
    pub expires_at: Option<u64>,
    /// Set if only some nodes can reach it: those that have registered this place. Only a store
    /// with a [`Cluster`](crate::Cluster) keeps it.
    pub place: Option<String>,
    /// The rest of the record.
    pub body: String,
}

/// Which sessions to list. All the conditions must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct SessionQuery {
    pub status: Option<Status>,
    /// Only the subagents of this session.
    pub parent: Option<String>,
    /// Only those that are not subagents.
    pub roots_only: bool,
    /// Only those with all these labels.
    pub metadata: Vec<(String, String)>,
    /// Only those whose last turn ended for this reason.
    pub last_reason: Option<&'static str>,
    pub created_after: Option<u64>,
    /// The `next` of the page before.
    pub after: Option<u64>,
    pub limit: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SandboxQuery {
    /// A page of all of them. `after` is the last id of the page before.
    All { after: Option<String>, limit: usize },
    /// Those that need a backend to supervise them.
    Active,
    /// Those that expire at or before this time.
    Due(u64),
}

/// A range of a journal. It ends early once it holds [`Span::BYTES`], but never before one entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Span {
    /// The first `limit` entries after `seq`, which is 0 for the start.
    After { seq: u64, limit: usize },
    /// The last `limit` entries before `seq`.
    Before { seq: u64, limit: usize },
}

impl Span {
    /// Bounds the memory of one read, since entries may hold images.
    pub const BYTES: usize = 4 << 20;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<u64>,
}

impl<T> Page<T> {
    /// The first `limit` of these rows, each of which comes with its cursor.
    pub(crate) fn of(mut rows: Vec<(u64, T)>, limit: usize) -> Self {
        let more = rows.len() > limit;
        rows.truncate(limit);
        let next = rows.last().filter(|_| more).map(|(cursor, _)| *cursor);
        Self { rows: rows.into_iter().map(|(_, row)| row).collect(), next }
    }
}

/// Both databases have only signed integers.
pub(crate) fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Queries of 20,000 sessions, with how many each returns.
    ///
    /// The three oldest are idle roots whose turn failed, and the rest are waiting subagents of the first.
    pub(crate) fn selective_queries() -> [(SessionQuery, usize); 10] {
        let label = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        let (common, rare) = (label("app", "shop"), label("user", "2"));
        let all = SessionQuery { limit: 3, ..SessionQuery::default() };
        let shop = SessionQuery { metadata: vec![common.clone()], ..all.clone() };
        let below = SessionQuery { parent: Some("s1".into()), ..all.clone() };
        [
            (all.clone(), 3),
            (SessionQuery { metadata: vec![common.clone(), rare.clone()], ..all.clone() }, 3),
            (SessionQuery { metadata: vec![rare.clone(), common], ..all.clone() }, 3),
            (SessionQuery { metadata: vec![rare], ..below.clone() }, 2),
            (SessionQuery { status: Some(Status::Idle), ..shop.clone() }, 3),
            (SessionQuery { roots_only: true, ..shop.clone() }, 3),
            (SessionQuery { last_reason: Some("error"), ..shop.clone() }, 3),
            (SessionQuery { created_after: Some(19_998), ..shop }, 2),
            (SessionQuery { last_reason: Some("done"), roots_only: true, ..all }, 0),
            (SessionQuery { after: Some(6), ..below }, 2),
        ]
    }
}
