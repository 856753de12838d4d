//! Encodes writes for the procedure `store_batch`. The kinds of change have the names that `migrations/` gives them.

use super::record::{Record, bytes};
use crate::rows::signed;
use crate::{Change, Condition, Error, SandboxRow, Status, Write};

#[derive(Default)]
pub(super) struct Batch<'a> {
    pub(super) writes: Vec<Record<'a>>,
    /// The rows to lock first.
    pub(super) sandboxes: Vec<&'a [u8]>,
    pub(super) sessions: Vec<&'a [u8]>,
    /// Whether it also counts as a heartbeat.
    pub(super) renews: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn add_write(&mut self, write: &'a Write) {
        let changes: Vec<_> = write.changes.iter().map(|change| self.encode(change)).collect();
        let mut record = Record::default().with("changes", changes);
        if let Some(lease) = &write.lease {
            self.sandboxes.push(lease.sandbox.as_bytes());
            self.renews |= write.changes.is_empty();
            record = record
                .with("sandbox", lease.sandbox.as_bytes())
                .with("lease", signed(lease.number))
                .with("creates", write.creates(lease));
        }
        self.writes.push(record);
    }

    pub(super) fn add_claim(&mut self, sandbox: &'a str) {
        let claim = self.on_sandbox("claim", sandbox);
        // A node that has been taken for dead would lose the lease again at once.
        self.renews = true;
        self.writes.push(Record::default().with("changes", vec![claim]));
    }

    fn encode(&mut self, change: &'a Change) -> Record<'a> {
        match change {
            Change::CreateSession(new) => {
                self.sessions.extend(bytes(&new.parent));
                with_labels(on("create session", &new.id), new.title.as_deref(), &new.metadata)
                    .with("parent", new.parent.as_deref().map(str::as_bytes))
                    .with("root", new.root.as_bytes())
                    .with("sandbox", new.sandbox.as_bytes())
                    .with("body", new.settings.as_deref().map(str::as_bytes))
                    .with("at", signed(new.at))
            }
            Change::Append(new) => self
                .on_session("append", &new.session)
                .with("head", signed(new.head))
                .with("entries", bytes(&new.entries))
                .with("consumed", bytes(&new.consumed))
                .with("snapshot", new.snapshot.map(signed))
                .with("status", new.status.as_str())
                .with("summary", new.summary.as_bytes())
                .with("at", signed(new.at)),
            Change::EndTurn { session, seq, reason } => self
                .on_session("end turn", session)
                .with("head", signed(*seq))
                .with("status", *reason),
            Change::AddTotals { session, amounts } => self
                .on_session("count", session)
                .with("label_keys", Vec::from_iter(amounts.iter().map(|(name, _)| name.as_bytes())))
                .with("amounts", Vec::from_iter(amounts.iter().map(|(_, amount)| signed(*amount)))),
            Change::Enqueue { session, item } => self
                .on_session("enqueue", session)
                .with("item", item.id.as_bytes())
                .with("body", item.body.as_bytes()),
            Change::InsertDelivery { session, item, only_if } => {
                let delivery = self
                    .on_session("deliver", session)
                    .with("item", item.id.as_bytes())
                    .with("body", item.body.as_bytes());
                match only_if {
                    Some(Condition::Idle) => delivery.with("status", Status::Idle.as_str()),
                    Some(Condition::Head(head)) => delivery.with("head", signed(*head)),
                    None => delivery,
                }
            }
            Change::DeleteDelivery { session, id } => {
                self.on_session("collect", session).with("item", id.as_bytes())
            }
            Change::SetLabels { session, title, metadata } => {
                with_labels(self.on_session("describe", session), title.as_deref(), metadata)
            }
            Change::SaveSettings { session, settings } => {
                self.on_session("configure", session).with("body", settings.as_bytes())
            }
            Change::SetStatus { session, status, summary } => self
                .on_session("mark", session)
                .with("status", status.as_str())
                .with("summary", summary.as_bytes()),
            Change::DeleteSession { session } => self.on_session("delete session", session),
            Change::CreateSandbox(row) => with_sandbox(on("create sandbox", &row.id), row),
            Change::SaveSandbox(row) => with_sandbox(self.on_sandbox("save sandbox", &row.id), row),
            Change::TakeOverSandbox(row) => with_sandbox(self.on_sandbox("give up", &row.id), row),
            Change::DeleteSandbox { id } => self.on_sandbox("delete sandbox", id),
            Change::InsertReceipt(receipt) => on("remember", &receipt.key)
                .with("fingerprint", receipt.fingerprint.as_bytes())
                .with("body", &receipt.outcome)
                .with("at", signed(receipt.at)),
            Change::CompleteReceipt { key, outcome, subject } => on("settle", key)
                .with("body", outcome)
                .with("item", subject.as_deref().map(str::as_bytes)),
            Change::DeleteReceipt { key } => on("forget", key),
            Change::DeleteReceiptsBefore(time) => on("forget before", "").with("at", signed(*time)),
        }
    }

    fn on_session(&mut self, kind: &'static str, id: &'a str) -> Record<'a> {
        self.sessions.push(id.as_bytes());
        on(kind, id)
    }

    fn on_sandbox(&mut self, kind: &'static str, id: &'a str) -> Record<'a> {
        self.sandboxes.push(id.as_bytes());
        on(kind, id)
    }
}

fn on<'a>(kind: &'static str, id: &'a str) -> Record<'a> {
    Record::default().with("kind", kind).with("id", id.as_bytes())
}

fn with_labels<'a>(
    record: Record<'a>,
    title: Option<&'a str>,
    labels: &'a [(String, String)],
) -> Record<'a> {
    record
        .with("title", title.map(str::as_bytes))
        .with("label_keys", bytes(labels.iter().map(|(key, _)| key)))
        .with("label_values", bytes(labels.iter().map(|(_, value)| value)))
}

fn with_sandbox<'a>(record: Record<'a>, row: &'a SandboxRow) -> Record<'a> {
    record
        .with("state", row.state.as_bytes())
        .with("active", row.active)
        .with("at", row.expires_at.map(signed))
        .with("place", row.place.as_deref().map(str::as_bytes))
        .with("body", row.body.as_bytes())
}

/// The bytes of the parts of a write that can be large.
pub(super) fn size_of_write(write: &Write) -> usize {
    let of = |change: &Change| match change {
        Change::Append(new) => new.entries.iter().map(String::len).sum(),
        Change::Enqueue { item, .. } | Change::InsertDelivery { item, .. } => item.body.len(),
        Change::CreateSession(new) => new.settings.as_ref().map_or(0, String::len),
        Change::SaveSettings { settings, .. } => settings.len(),
        Change::InsertReceipt(receipt) => receipt.outcome.as_ref().map_or(0, Vec::len),
        Change::CompleteReceipt { outcome, .. } => outcome.len(),
        _ => 0,
    };
    write.changes.iter().map(of).sum()
}

/// The error for a code with which the SQL functions refuse a write.
pub(super) fn refusal(word: &str) -> Error {
    match word {
        "exists" => Error::Exists,
        "fenced" => Error::Fenced,
        "missing" => Error::Missing,
        "owned" => Error::Owned,
        "stale" => Error::Stale,
        "stranded" => Error::NodeGone,
        other => Error::Database(format!("it refused a write as {other}")),
    }
}
