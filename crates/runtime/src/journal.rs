//! A runner's way to the store. One write is under way at a time, and the next fills meanwhile.
//!
//! Whatever tells the world of a change (an acknowledgement, an event, a call that writes) waits
//! in the same batch as the change, and is released when that batch is on disk.

use std::mem;
use std::sync::Arc;

use outboard_api::{Delta, EndReason, Error, Update};
use outboard_engine::{Entry, InboxItem, Output, Record, event_of};
use outboard_store::{Append, Change, Commit, InboxRow, Lease, Status, Write};
use tokio::sync::oneshot;

use crate::command::{Ack, DropGuard, IdempotencyKey};
use crate::{SessionStore, clock::now, from_store, tasks::Release, to_stored};

/// A model that is faster than the disk stops being read once this much is waiting to be stored.
const BACKLOG: usize = 64;

pub(crate) struct Journal {
    pub store: Arc<SessionStore>,
    session: String,
    pub lease: Lease,
    /// Where the journal will end once the write under way is done.
    head: u64,
    /// Where it ends on disk.
    stored: u64,
    open: Batch,
    in_flight: Option<(Commit, Batch)>,
    pub failed: Option<FailedWrite>,
}

/// A write that failed and is worth another try: it may hold a reply that was paid for.
pub(crate) struct FailedWrite {
    pub write: Write,
    /// Those that it holds. No later runner rejoins their calls, so none would release them.
    results: Vec<AfterCommit>,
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
    waiting: Vec<AfterCommit>,
    /// Whether a caller will be told that it failed, if it does. It must then never be stored.
    has_submission: bool,
    /// Its write, without the entries.
    outline: Vec<Change>,
}

pub(crate) enum AfterCommit {
    Ack(Ack),
    /// Repeats of its request wait until it is dropped.
    Unlock {
        _lock: DropGuard,
    },
    /// A result that the guest keeps until the journal has it, and what keeps its sandbox awake until then.
    Release(Release, Option<DropGuard>),
}

/// Resolves once all that a journal had been given is on disk.
pub struct Committed(oneshot::Receiver<Result<(), Error>>);

impl Committed {
    pub async fn succeeded(self) -> bool {
        matches!(self.0.await, Ok(Ok(())))
    }

    /// For work that ends with its runner, which a failed write drops. It then never resolves.
    pub async fn wait(self) {
        if !self.succeeded().await {
            std::future::pending().await
        }
    }
}

impl Journal {
    pub(crate) fn new(store: Arc<SessionStore>, session: &str, lease: Lease, head: u64) -> Self {
        let (session, open) = (session.to_owned(), Batch::default());
        Self { store, session, lease, head, stored: head, open, in_flight: None, failed: None }
    }

    /// Whether the session's creation is on disk.
    pub(crate) fn exists(&self) -> bool {
        self.stored > 0
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.in_flight.is_none() && self.open.is_empty()
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.open.records.len() > BACKLOG
    }

    /// Whether [`Self::flush`] would now store the start of a turn.
    pub(crate) fn begins_turn(&self) -> bool {
        self.in_flight.is_none()
            && self.open.records.iter().any(|record| matches!(record.entry, Entry::TurnStarted))
    }

    pub(crate) fn enqueue(&mut self, item: InboxItem) {
        self.open.arrived.push(item);
    }

    /// A caller waits to learn whether this item was stored.
    pub(crate) fn add_submission(&mut self, item: &str, key: Option<IdempotencyKey>) {
        self.open.changes.extend(key.as_ref().map(|key| key.insert(Some(item))));
        self.open.waiting.extend(key.map(|key| AfterCommit::Unlock { _lock: key.lock }));
        self.open.has_submission = true;
    }

    pub(crate) fn add(&mut self, output: &mut Output) {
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
    pub(crate) fn also(&mut self, change: Change) {
        self.open.changes.push(change);
    }

    pub(crate) fn touch(&mut self) {
        self.open.touched = true;
    }

    /// Releases `waiter` once all that has been added so far is on disk.
    pub(crate) fn then(&mut self, waiter: AfterCommit) {
        match self.newest() {
            Some(batch) => batch.waiting.push(waiter),
            None => waiter.finish(&Ok(())),
        }
    }

    pub(crate) fn committed(&mut self) -> Committed {
        let (ack, committed) = oneshot::channel();
        self.then(AfterCommit::Ack(ack));
        Committed(committed)
    }

    pub(crate) fn show(&mut self, delta: Delta) {
        let head = self.head + self.open.records.len() as u64;
        match self.newest() {
            Some(batch) => batch.deltas.push((head, delta)),
            None => self.store.feeds.publish(&self.session, head, Update::Delta(delta)),
        }
    }

    /// Starts the next write, if there is one and none is under way.
    pub(crate) fn flush(&mut self, status: Status, summary: impl FnOnce() -> String) {
        if self.in_flight.is_some() || self.open.is_empty() {
            return;
        }
        let mut batch = mem::take(&mut self.open);
        let mut changes = mem::take(&mut batch.changes);
        changes.extend(batch.arrived.drain(..).map(|item| Change::Enqueue {
            session: self.session.clone(),
            item: InboxRow { body: to_stored(&item.body), id: item.id },
        }));
        changes.extend(batch.records.iter().rev().find_map(|it| end_of_turn(&self.session, it)));
        let snapshot = batch.records.iter().rfind(|record| record.entry.snapshot().is_some());
        changes.push(Change::Append(Append {
            session: self.session.clone(),
            head: self.head,
            entries: Vec::new(),
            consumed: mem::take(&mut batch.consumed),
            snapshot: snapshot.map(|record| record.seq),
            status,
            summary: summary(),
            at: now().0,
        }));
        if self.exists() && !batch.has_submission {
            batch.outline = changes.clone();
        }
        self.head += batch.records.len() as u64;
        self.in_flight =
            Some((self.store.rows.write(self.write_of(changes, &batch.records)), batch));
    }

    fn write_of(&self, mut outline: Vec<Change>, records: &[Record]) -> Write {
        if let Some(Change::Append(append)) = outline.last_mut() {
            append.entries = records.iter().map(to_stored).collect();
        }
        Write::fenced(self.lease.clone(), outline)
    }

    /// Waits for the write under way, for ever if there is none. Cancel safe.
    ///
    /// After an error the journal is of no more use: the engine is ahead of the store.
    pub(crate) async fn next_commit(&mut self) -> Result<(), Error> {
        let Some((commit, _)) = &mut self.in_flight else { return std::future::pending().await };
        let result = commit.await.map_err(from_store);
        let mut batch = self.in_flight.take().map(|(_, batch)| batch).unwrap_or_default();
        let mut waiting = mem::take(&mut batch.waiting);
        match &result {
            Ok(()) => {
                self.stored = self.head;
                self.publish(batch);
            }
            Err(_) => {
                if !batch.outline.is_empty() {
                    let is_result = |it: &mut AfterCommit| matches!(it, AfterCommit::Release(..));
                    let results = waiting.extract_if(.., is_result).collect();
                    let write = self.write_of(batch.outline, &batch.records);
                    self.failed = Some(FailedWrite { write, results });
                }
                waiting.append(&mut self.open.waiting);
            }
        }
        waiting.into_iter().for_each(|waiter| waiter.finish(&result));
        result
    }

    fn publish(&self, batch: Batch) {
        let mut stats = self.store.stats.lock();
        batch.records.iter().for_each(|record| stats.count(&record.entry));
        drop(stats);
        batch.records.iter().for_each(log);
        if !self.store.feeds.is_followed(&self.session) {
            return;
        }
        let send = |head, update| self.store.feeds.publish(&self.session, head, update);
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
            self.in_flight.as_mut().map(|(_, batch)| batch)
        } else {
            Some(&mut self.open)
        }
    }
}

impl FailedWrite {
    /// Its write is on disk now.
    pub(crate) fn committed(self) {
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

impl AfterCommit {
    fn finish(self, result: &Result<(), Error>) {
        match self {
            Self::Ack(ack) => drop(ack.send(result.clone())),
            Self::Release(release, _awake) if result.is_ok() => release(),
            Self::Release(..) | Self::Unlock { .. } => {}
        }
    }
}

/// If `record` ends a turn, the change that makes it the session's `last_turn`.
pub fn end_of_turn(session: &str, record: &Record) -> Option<Change> {
    let Entry::TurnEnded { reason, .. } = record.entry else { return None };
    let reason = reason.as_str();
    Some(Change::EndTurn { session: session.to_owned(), seq: record.seq, reason })
}

/// Never the text of messages, inputs or results: logs travel further than journals.
fn log(Record { turn, entry, .. }: &Record) {
    match entry {
        Entry::TurnStarted => tracing::info!(turn, "turn started"),
        // Not its message, which may quote the conversation.
        Entry::TurnEnded { reason: EndReason::Error, error } => {
            let code = error.as_ref().map(|error| &error.code);
            tracing::warn!(turn, code, "the turn failed; the session's `last_turn` has the cause");
        }
        Entry::TurnEnded { reason, error } => {
            let code = error.as_ref().map(|error| &error.code);
            tracing::info!(turn, ?reason, code, "turn ended");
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
