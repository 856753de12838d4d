//! The rows, and what each change does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outboard_runtime::clock::now;
use outboard_store::{
    Append, Change, Condition, Entry, Error, InboxRow, Lease, NewSession, Receipt, SandboxRow,
    SessionRow, Span, Status, Write,
};

pub(crate) type NodeId = usize;

#[derive(Clone, Default)]
pub(crate) struct Tables {
    /// Oldest first.
    pub sessions: Vec<Arc<Session>>,
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// Each with its subject.
    pub receipts: BTreeMap<String, (Receipt, Option<String>)>,
    pub dead_nodes: BTreeSet<NodeId>,
    /// The nodes that have registered an address.
    pub servers: BTreeSet<NodeId>,
    sessions_created: u64,
}

#[derive(Clone)]
pub(crate) struct Session {
    pub number: u64,
    pub row: SessionRow,
    pub settings: Option<String>,
    pub snapshot: u64,
    pub last_reason: Option<&'static str>,
    pub inbox: Vec<InboxRow>,
    pub deliveries: Vec<InboxRow>,
    entries: Vec<Arc<str>>,
}

#[derive(Clone)]
pub(crate) struct Sandbox {
    pub row: SandboxRow,
    pub holder: NodeId,
    pub lease: u64,
}

impl Tables {
    pub(crate) fn session(&self, id: &str) -> Option<&Session> {
        self.sessions.iter().map(|session| &**session).find(|session| session.row.id == id)
    }

    pub(crate) fn lease_held_by(&self, node: NodeId, sandbox: &str) -> Option<Lease> {
        let held = self.sandboxes.get(sandbox).filter(|it| it.holder == node)?;
        Some(Lease { sandbox: sandbox.to_owned(), number: held.lease })
    }

    /// Fails unless `node` holds the lease or could take it.
    pub(super) fn check_claim(&self, node: NodeId, sandbox: &str) -> Result<(), Error> {
        let Sandbox { row, holder, .. } = self.sandboxes.get(sandbox).ok_or(Error::Missing)?;
        let mut rows = self.sessions.iter().map(|session| &session.row);
        let is_kept = row.active
            || rows.any(|row| row.sandbox == sandbox && row.status == Status::Running)
            || (self.servers.contains(holder) && self.servers.contains(&node));
        let is_owned = *holder != node && !self.dead_nodes.contains(holder) && is_kept;
        if is_owned { Err(Error::Owned) } else { Ok(()) }
    }

    pub(super) fn claim(&mut self, node: NodeId, sandbox: &str) -> Result<(), Error> {
        self.check_claim(node, sandbox)?;
        if let Some(it) = self.sandboxes.get_mut(sandbox).filter(|it| it.holder != node) {
            (it.holder, it.lease) = (node, now().0.max(it.lease + 1));
        }
        Ok(())
    }

    /// Applies all of its changes or none.
    pub(super) fn write(&mut self, node: NodeId, write: &Write) -> Result<(), Error> {
        if let Some(lease) = &write.lease {
            match (self.sandboxes.get(&lease.sandbox), write.changes.first()) {
                (Some(sandbox), _) if sandbox.lease != lease.number => return Err(Error::Fenced),
                (Some(_), _) | (None, Some(Change::CreateSandbox(_))) => {}
                (None, _) => return Err(Error::Missing),
            }
        }
        let mut next = self.clone();
        write.changes.iter().try_for_each(|change| next.apply(node, change.clone()))?;
        *self = next;
        Ok(())
    }

    fn apply(&mut self, node: NodeId, change: Change) -> Result<(), Error> {
        match change {
            Change::CreateSession(new) => self.create_session(new)?,
            Change::Append(append) => self.writable(&append.session)?.append(append)?,
            Change::EndTurn { session, seq, reason } => {
                let session = self.writable(&session)?;
                // The entry may come later in the same write.
                session.row.last_turn = Some(Entry { seq, body: String::new() });
                session.last_reason = Some(reason);
            }
            Change::AddTotals { session, amounts } => self.add_totals(&session, &amounts)?,
            Change::Enqueue { session, item } => insert(&mut self.writable(&session)?.inbox, item)?,
            Change::InsertDelivery { session, item, only_if } => {
                self.writable(&session)?.deliver(item, only_if)?
            }
            Change::DeleteDelivery { session, id } => {
                remove(&mut self.session_mut(&session)?.deliveries, &id)?
            }
            Change::SetLabels { session, title, mut metadata } => {
                let row = &mut self.writable(&session)?.row;
                metadata.sort();
                (row.title, row.metadata) = (title, metadata);
            }
            Change::SaveSettings { session, settings } => {
                self.writable(&session)?.settings = Some(settings)
            }
            Change::SetStatus { session, status, summary } => {
                self.session_mut(&session)?.set_status(status, summary)
            }
            Change::DeleteSession { session } => {
                self.sessions.retain(|it| it.row.id != session);
                self.erase_outcomes(&session);
            }
            Change::CreateSandbox(row) => {
                let (id, sandbox) = (row.id.clone(), Sandbox { row, holder: node, lease: 1 });
                self.sandboxes.insert(id, sandbox).map_or(Ok(()), |_| Err(Error::Exists))?
            }
            Change::SaveSandbox(row) => {
                let sandbox = self.sandboxes.get_mut(&row.id).ok_or(Error::Missing)?;
                sandbox.row = row;
            }
            // Every node reaches every sandbox.
            Change::TakeOverSandbox(_) => return Err(Error::Owned),
            Change::DeleteSandbox { id } => {
                self.sandboxes.remove(&id).ok_or(Error::Missing)?;
                self.erase_outcomes(&id);
            }
            Change::InsertReceipt(receipt) => {
                let earlier = self.receipts.insert(receipt.key.clone(), (receipt, None));
                earlier.map_or(Ok(()), |_| Err(Error::Exists))?
            }
            Change::CompleteReceipt { key, outcome, subject } => {
                let exists = |id| self.session(id).is_some() || self.sandboxes.contains_key(id);
                let outcome =
                    if subject.as_deref().is_none_or(exists) { outcome } else { Vec::new() };
                let stored = self.receipts.get_mut(&key).ok_or(Error::Missing)?;
                (stored.0.outcome, stored.1) = (Some(outcome), subject);
            }
            Change::DeleteReceipt { key } => drop(self.receipts.remove(&key)),
            Change::DeleteReceiptsBefore(time) => self.receipts.retain(|_, it| it.0.at >= time),
        }
        Ok(())
    }

    fn create_session(&mut self, new: NewSession) -> Result<(), Error> {
        let NewSession { id, parent, root, sandbox, title, metadata, settings, at } = new;
        if self.session(&id).is_some() {
            return Err(Error::Exists);
        }
        if let Some(parent) = &parent {
            self.writable(parent)?;
        }
        let row = SessionRow {
            id,
            parent,
            root,
            sandbox,
            sandbox_state: "none".into(),
            title,
            metadata,
            status: Status::Idle,
            head: 0,
            summary: String::new(),
            last_turn: None,
            totals: Vec::new(),
            created_at: at,
            updated_at: at,
        };
        self.sessions_created += 1;
        self.sessions.push(Arc::new(Session {
            number: self.sessions_created,
            row,
            settings,
            snapshot: 1,
            last_reason: None,
            inbox: Vec::new(),
            deliveries: Vec::new(),
            entries: Vec::new(),
        }));
        Ok(())
    }

    fn add_totals(&mut self, session: &str, amounts: &[(&str, u64)]) -> Result<(), Error> {
        let mut next = Some(self.writable(session)?.row.id.clone());
        while let Some(Session { row, .. }) = next.and_then(|id| self.session_mut(&id).ok()) {
            let mut totals = BTreeMap::from_iter(row.totals.drain(..));
            for (name, amount) in amounts {
                *totals.entry(name.to_string()).or_default() += amount;
            }
            row.totals.extend(totals);
            next = row.parent.clone();
        }
        Ok(())
    }

    fn erase_outcomes(&mut self, id: &str) {
        for (receipt, subject) in self.receipts.values_mut() {
            if subject.take_if(|subject| subject == id).is_some() {
                receipt.outcome = Some(Vec::new());
            }
        }
    }

    fn session_mut(&mut self, id: &str) -> Result<&mut Session, Error> {
        self.sessions.iter_mut().find(|it| it.row.id == id).map(Arc::make_mut).ok_or(Error::Missing)
    }

    fn writable(&mut self, id: &str) -> Result<&mut Session, Error> {
        let session = self.session_mut(id)?;
        if session.row.status == Status::Deleting { Err(Error::Missing) } else { Ok(session) }
    }
}

impl Session {
    pub(super) fn to_row(&self) -> SessionRow {
        let last_turn = self.row.last_turn.as_ref().map(|entry| self.entry(entry.seq));
        SessionRow { last_turn, ..self.row.clone() }
    }

    /// In the span's direction.
    pub(super) fn entries(&self, span: Span) -> Vec<Entry> {
        let (all, entry) = (1..=self.row.head, |seq| self.entry(seq));
        match span {
            Span::After { seq, limit } => {
                all.filter(|it| *it > seq).take(limit).map(entry).collect()
            }
            Span::Before { seq, limit } => {
                all.rev().filter(|it| *it < seq).take(limit).map(entry).collect()
            }
        }
    }

    fn entry(&self, seq: u64) -> Entry {
        Entry { seq, body: self.entries[seq as usize - 1].to_string() }
    }

    fn append(&mut self, append: Append) -> Result<(), Error> {
        if append.head != self.row.head {
            return Err(Error::Stale);
        }
        append.consumed.iter().try_for_each(|id| remove(&mut self.inbox, id))?;
        self.entries.extend(append.entries.into_iter().map(Arc::from));
        self.snapshot = append.snapshot.unwrap_or(self.snapshot);
        (self.row.head, self.row.updated_at) = (self.entries.len() as u64, append.at);
        self.set_status(append.status, append.summary);
        Ok(())
    }

    fn deliver(&mut self, item: InboxRow, only_if: Option<Condition>) -> Result<(), Error> {
        insert(&mut self.deliveries, item)?;
        match only_if {
            Some(Condition::Idle) if self.row.status != Status::Idle => return Err(Error::Stale),
            Some(Condition::Head(head)) if self.row.head != head => return Err(Error::Stale),
            _ => self.set_status(self.row.status, self.row.summary.clone()),
        }
        Ok(())
    }

    fn set_status(&mut self, status: Status, summary: String) {
        self.row.summary = summary;
        self.row.status = match status {
            Status::Idle | Status::Waiting if !self.deliveries.is_empty() => Status::Running,
            status => status,
        };
    }
}

fn insert(items: &mut Vec<InboxRow>, item: InboxRow) -> Result<(), Error> {
    if items.iter().any(|it| it.id == item.id) {
        return Err(Error::Exists);
    }
    items.push(item);
    Ok(())
}

fn remove(items: &mut Vec<InboxRow>, id: &str) -> Result<(), Error> {
    items.remove(items.iter().position(|item| item.id == id).ok_or(Error::Stale)?);
    Ok(())
}
