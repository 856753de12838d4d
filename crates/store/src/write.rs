//! What writes take and return.

use crate::{InboxRow, Lease, Receipt, SandboxRow, Settings, Status};

/// Changes that are stored together or not at all.
#[derive(Debug, Clone, Default)]
pub struct Write {
    /// If set, the write fails with [`Error::Fenced`](crate::Error::Fenced) unless this is still the current lease.
    pub lease: Option<Lease>,
    /// Applied in order.
    pub changes: Vec<Change>,
}

impl Write {
    /// A write that needs no lease.
    pub fn new(changes: Vec<Change>) -> Self {
        Self { lease: None, changes }
    }

    /// A write that only the holder of `lease` may make.
    pub fn fenced(lease: Lease, changes: Vec<Change>) -> Self {
        Self { lease: Some(lease), changes }
    }

    /// Whether it creates the sandbox whose lease it carries.
    pub(crate) fn creates(&self, lease: &Lease) -> bool {
        let is_it = |change: &Change| matches!(change, Change::CreateSandbox(row) if row.id == lease.sandbox);
        self.changes.iter().any(is_it)
    }
}

/// One change. Fields called `session` and `id` are ids.
#[derive(Debug, Clone)]
pub enum Change {
    /// Adds a session with an empty journal. Its sandbox must exist.
    CreateSession(NewSession),
    /// Adds to the end of a journal.
    Append(Append),
    /// Records the entry that ended a session's last turn, and the reason, which lists filter by.
    EndTurn { session: String, seq: u64, reason: &'static str },
    /// Adds to the totals of a session and of its ancestors. Deleting the session subtracts nothing.
    AddTotals { session: String, amounts: Vec<(&'static str, u64)> },
    /// Adds to the end of an inbox.
    Enqueue { session: String, item: InboxRow },
    /// Leaves an item for the holder of a session's lease, which is how any node reaches any session.
    ///
    /// Only for a store with a [`Cluster`](crate::Cluster). An id that is among the session's
    /// deliveries is [`Error::Exists`](crate::Error::Exists). For as long as a session has deliveries, the statuses idle
    /// and waiting are stored as running.
    InsertDelivery { session: String, item: InboxRow, only_if: Option<Condition> },
    /// Removes a delivery. One that is not there is [`Error::Stale`](crate::Error::Stale).
    DeleteDelivery { session: String, id: String },
    /// Replaces a session's title and labels.
    SetLabels { session: String, title: Option<String>, metadata: Vec<(String, String)> },
    /// Replaces a root session's settings.
    SaveSettings { session: String, settings: Settings },
    /// Sets a session's status and summary while leaving its journal alone.
    SetStatus { session: String, status: Status, summary: String },
    /// Removes a session, with its journal and inbox, if it exists.
    DeleteSession { session: String },
    /// Adds a sandbox, and gives this backend [`Lease::first`] on it.
    CreateSandbox(SandboxRow),
    /// Replaces a sandbox's record, and leaves its lease as it is.
    SaveSandbox(SandboxRow),
    /// Replaces the record of a sandbox whose [node is gone](crate::Error::NodeGone), and takes its lease.
    /// Fails with [`Error::Owned`](crate::Error::Owned) for any other sandbox.
    TakeOverSandbox(SandboxRow),
    /// Removes a sandbox's record and lease.
    DeleteSandbox { id: String },
    /// Adds a receipt, or fails with [`Error::Exists`](crate::Error::Exists).
    InsertReceipt(Receipt),
    /// Sets a receipt's outcome. It is emptied when `subject`, a session or a sandbox, is deleted.
    CompleteReceipt { key: String, outcome: Vec<u8>, subject: Option<String> },
    /// Removes a receipt, if it exists.
    DeleteReceipt { key: String },
    /// Removes the receipts that are older than this time.
    DeleteReceiptsBefore(u64),
}

/// What must hold of a session for a delivery to be made. If it does not, that is [`Error::Stale`](crate::Error::Stale).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Idle,
    /// Its journal ends here.
    Head(u64),
}

#[derive(Debug, Clone)]
pub struct NewSession {
    pub id: String,
    pub parent: Option<String>,
    /// Its topmost ancestor, or its own id.
    pub root: String,
    pub sandbox: String,
    pub title: Option<String>,
    pub metadata: Vec<(String, String)>,
    /// Set for a root, and only for a root.
    pub settings: Option<Settings>,
    pub at: u64,
}

/// Entries to add to a journal, and the session's status and summary after them.
#[derive(Debug, Clone)]
pub struct Append {
    pub session: String,
    /// Where the writer believes the journal ends. Anything else is [`Error::Stale`](crate::Error::Stale).
    pub head: u64,
    pub entries: Vec<String>,
    /// Inbox items that these entries replace. One that is not there is [`Error::Stale`](crate::Error::Stale).
    pub consumed: Vec<String>,
    /// The position of a new entry from which loading can start.
    pub snapshot: Option<u64>,
    pub status: Status,
    pub summary: String,
    /// The time of the last of them.
    pub at: u64,
}
