//! A runner's way to the store. One write is under way at a time, and the next fills meanwhile.
//!
//! Whatever tells the world of a change (an acknowledgement, an event, a call that writes) waits
//! in the same batch as the change, and is let go when that batch is on disk.

use std::mem;

use outboard_engine::{Entry, InboxItem, Output, Record};
use outboard_sandbox::{Awake, Sandbox};
use outboard_store::{Append, Change, Commit, InboxRow, Lease, Status, Write};
use tokio::sync::oneshot;

use super::mail::Ack;
use super::{now, to_stored};
use crate::backend::Backend;
use crate::error::from_store;
use crate::event::event_of;
use crate::idempotency::Ticket;
use crate::{Delta, EndReason, Error, Update};

/// A model that is faster than the disk stops being read once this much is waiting to be stored.
const BACKLOG: usize = 64;

pub(super) struct Journal {
    session: String,
    lease: Lease,
    /// Where the journal will end once the write under way is done.
    head: u64,
    /// Where it ends on disk.
    stored: u64,
    open: Batch,
    flying: Option<(Commit, Batch)>,
    unsaved: Option<Unsaved>,
}

/// A write that failed and is worth another try.
pub(super) struct Unsaved {
    pub write: Write,
    /// Those that it holds. No later runner rejoins their calls, so none would release them.
    results: Vec<Waiter>,
}

#[derive(Default)]
struct Batch {
    changes: Vec<Change>,
    arrived: Vec<InboxItem>,
    consumed: Vec<String>,
    records: Vec<Record>,
    /// The row must be written although no record is.
    touched: bool,
    /// With the head at which each was made, so that it is shown after the events before it.
    deltas: Vec<(u64, Delta)>,
    waiting: Vec<Waiter>,
    /// Whether a caller will be told that it failed, if it does. It must then never be stored.
    has_post: bool,
    /// Its write, without the entries.
    outline: Vec<Change>,
}

pub(super) enum Waiter {
    Ack(Ack),
    /// Repeats of its request wait until it is dropped.
    Key {
        _ticket: Ticket,
    },
    /// A result that the guest keeps until the journal has it.
    Result {
        sandbox: Sandbox,
        operation: String,
        _awake: Option<Awake>,
    },
}

impl Journal {
    pub(super) fn new(session: String, lease: Lease, head: u64, changes: Vec<Change>) -> Self {
        Self {
            session,
            lease,
            head,
            stored: head,
            open: Batch { changes, ..Batch::default() },
            flying: None,
            unsaved: None,
        }
    }

    pub(super) fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Whether the session's creation is on disk.
    pub(super) fn exists(&self) -> bool {
        self.stored > 0
    }

    pub(super) fn is_settled(&self) -> bool {
        self.flying.is_none() && self.open.is_empty()
    }

    pub(super) fn is_behind(&self) -> bool {
        self.open.records.len() > BACKLOG
    }

    /// Whether [`Self::flush`] would now store the start of a turn.
    pub(super) fn begins_turn(&self) -> bool {
        self.flying.is_none()
            && self.open.records.iter().any(|record| matches!(record.entry, Entry::TurnStarted))
    }

    pub(super) fn arrive(&mut self, item: InboxItem) {
        self.open.arrived.push(item);
    }

    /// A caller waits to hear whether this item was stored.
    pub(super) fn promise(&mut self, item: &str, ticket: Option<Ticket>) {
        self.open.changes.extend(ticket.as_ref().map(|ticket| ticket.remember(Some(item))));
        self.open.waiting.extend(ticket.map(|_ticket| Waiter::Key { _ticket }));
        self.open.has_post = true;
    }

    /// This item is among the session's deliveries, and is to leave them.
    pub(super) fn collect(&mut self, item: &str) {
        self.also(Change::DeleteDelivery { session: self.session.clone(), id: item.to_owned() });
    }

    pub(super) fn add(&mut self, output: &mut Output) {
        self.open.records.append(&mut output.records);
        for id in output.consumed.drain(..) {
            // What is taken in the write that would have stored it need never be in the inbox.
            match self.open.arrived.iter().position(|item| item.id == id) {
                Some(index) => drop(self.open.arrived.remove(index)),
                None => self.open.consumed.push(id),
            }
        }
    }

    /// Adds a change to other rows, to be stored with the next records.
    pub(super) fn also(&mut self, change: Change) {
        self.open.changes.push(change);
    }

    pub(super) fn touch(&mut self) {
        self.open.touched = true;
    }

    /// Lets `waiter` go once all that has been added so far is on disk.
    pub(super) fn then(&mut self, waiter: Waiter) {
        match self.newest() {
            Some(batch) => batch.waiting.push(waiter),
            None => waiter.finish(&Ok(())),
        }
    }

    /// Resolves with `Ok` once all that has been added so far is on disk.
    pub(super) fn gate(&mut self) -> oneshot::Receiver<Result<(), Error>> {
        let (ack, gate) = oneshot::channel();
        self.then(Waiter::Ack(ack));
        gate
    }

    pub(super) fn show(&mut self, backend: &Backend, delta: Delta) {
        let head = self.head + self.open.records.len() as u64;
        match self.newest() {
            Some(batch) => batch.deltas.push((head, delta)),
            None => backend.feeds.publish(&self.session, head, Update::Delta(delta)),
        }
    }

    /// Starts the next write, if there is one and none is under way.
    pub(super) fn flush(&mut self, backend: &Backend, progress: impl FnOnce() -> (Status, String)) {
        if self.flying.is_some() || self.open.is_empty() {
            return;
        }
        let mut batch = mem::take(&mut self.open);
        let mut changes = mem::take(&mut batch.changes);
        changes.extend(batch.arrived.drain(..).map(|item| Change::Enqueue {
            session: self.session.clone(),
            item: InboxRow { body: to_stored(&item.body), id: item.id },
        }));
        changes.extend(batch.records.iter().rev().find_map(|it| end_of_turn(&self.session, it)));
        let (status, summary) = progress();
        changes.push(Change::Append(Append {
            session: self.session.clone(),
            head: self.head,
            entries: Vec::new(),
            consumed: mem::take(&mut batch.consumed),
            snapshot: batch
                .records
                .iter()
                .rfind(|record| record.entry.snapshot().is_some())
                .map(|r| r.seq),
            status,
            summary,
            at: now().0,
        }));
        if self.exists() && !batch.has_post {
            batch.outline = changes.clone();
        }
        self.head += batch.records.len() as u64;
        self.flying = Some((backend.store.write(self.write_of(changes, &batch.records)), batch));
    }

    /// The write that failed, if it is worth another try: it may hold a reply that was paid for.
    pub(super) fn take_unsaved(&mut self) -> Option<Unsaved> {
        self.unsaved.take()
    }

    fn write_of(&self, mut outline: Vec<Change>, records: &[Record]) -> Write {
        if let Some(Change::Append(append)) = outline.last_mut() {
            append.entries = records.iter().map(to_stored).collect();
        }
        Write::fenced(self.lease.clone(), outline)
    }

    /// Waits for the write under way, for ever if there is none. Safe to drop and call again.
    ///
    /// After an error the journal is of no more use: the engine is ahead of the store.
    pub(super) async fn committed(&mut self, backend: &Backend) -> Result<(), Error> {
        let Some((commit, _)) = &mut self.flying else { return std::future::pending().await };
        let result = commit.await.map_err(from_store);
        let mut batch = self.flying.take().map(|(_, batch)| batch).unwrap_or_default();
        let mut waiting = mem::take(&mut batch.waiting);
        match &result {
            Ok(()) => {
                self.stored = self.head;
                self.publish(backend, batch);
            }
            Err(_) => {
                if !batch.outline.is_empty() {
                    let (results, others): (Vec<_>, Vec<_>) =
                        waiting.into_iter().partition(|it| matches!(it, Waiter::Result { .. }));
                    waiting = others;
                    let write = self.write_of(batch.outline, &batch.records);
                    self.unsaved = Some(Unsaved { write, results });
                }
                waiting.append(&mut self.open.waiting);
            }
        }
        waiting.into_iter().for_each(|waiter| waiter.finish(&result));
        result
    }

    fn publish(&self, backend: &Backend, batch: Batch) {
        let mut stats = backend.stats.lock();
        batch.records.iter().for_each(|record| stats.count(&record.entry));
        drop(stats);
        batch.records.iter().for_each(log);
        if !backend.feeds.is_followed(&self.session) {
            return;
        }
        let send = |head, update| backend.feeds.publish(&self.session, head, update);
        let mut deltas = batch.deltas.into_iter().peekable();
        for record in batch.records {
            while let Some((head, delta)) = deltas.next_if(|(head, _)| *head < record.seq) {
                send(head, Update::Delta(delta));
            }
            if let Some(event) = event_of(&self.session, record) {
                send(event.seq, Update::Event(Box::new(event)));
            }
        }
        deltas.for_each(|(head, delta)| send(head, Update::Delta(delta)));
    }

    fn newest(&mut self) -> Option<&mut Batch> {
        if self.open.is_empty() {
            self.flying.as_mut().map(|(_, batch)| batch)
        } else {
            Some(&mut self.open)
        }
    }
}

impl Unsaved {
    /// Its write is on disk now.
    pub(super) fn stored(self) {
        self.results.into_iter().for_each(|waiter| waiter.finish(&Ok(())));
    }
}

impl Batch {
    fn is_empty(&self) -> bool {
        let nothing_to_store =
            self.changes.is_empty() && self.arrived.is_empty() && self.consumed.is_empty();
        nothing_to_store && self.records.is_empty() && !self.touched
    }
}

impl Waiter {
    fn finish(self, result: &Result<(), Error>) {
        match self {
            Self::Ack(ack) => drop(ack.send(result.clone())),
            Self::Result { sandbox, operation, .. } if result.is_ok() => {
                sandbox.release(&operation)
            }
            Self::Result { .. } | Self::Key { .. } => {}
        }
    }
}

/// If `record` ends a turn, the change that makes it the session's `last_turn`.
pub(crate) fn end_of_turn(session: &str, record: &Record) -> Option<Change> {
    let Entry::TurnEnded { reason, .. } = record.entry else { return None };
    let reason = EndReason::from(reason).as_str();
    Some(Change::EndTurn { session: session.to_owned(), seq: record.seq, reason })
}

/// Never the text of messages, inputs or results: logs travel further than journals.
fn log(Record { turn, entry, .. }: &Record) {
    match entry {
        Entry::TurnStarted => tracing::info!(turn, "turn started"),
        // Not its message, which may quote the conversation.
        Entry::TurnEnded { reason: outboard_engine::EndReason::Error, error } => {
            let code = error.as_ref().map(|error| &error.code);
            tracing::warn!(turn, code, "the turn failed; the session's `last_turn` has the cause");
        }
        Entry::TurnEnded { reason, error } => {
            tracing::info!(
                turn,
                ?reason,
                code = error.as_ref().map(|error| &error.code),
                "turn ended"
            );
        }
        Entry::Retrying { attempt, delay_ms, error, .. } => {
            tracing::info!(turn, attempt, delay_ms, code = error.code, "retrying the model");
        }
        Entry::CallFinished { call, result, .. } => {
            tracing::debug!(%call, result.is_error, "call finished")
        }
        Entry::HarnessRestarted { attempt, delay_ms, .. } => {
            tracing::warn!(turn, attempt, delay_ms, "restarting the harness");
        }
        Entry::Compacted(done) => {
            tracing::info!(turn, done.tokens_before, done.tokens_after, "compacted")
        }
        _ => {}
    }
}
