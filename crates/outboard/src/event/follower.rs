use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::feeds::{Item, Queued};
use super::{Bounds, Room, read_events};
use crate::backend::Backend;
use crate::cluster::OUTAGE_PAUSE;
use crate::{Error, Event, EventKind, EventRange, Update};

const PAGE: usize = 256;
/// All that one which is not read holds of the journal, unless a single event is larger.
const PAGE_BYTES: usize = 64 << 10;

/// Yields a session's events from some point on, each once and in order, with live text between.
///
/// It never slows the session. One that falls behind skips deltas and catches up from the store.
pub struct Follower {
    backend: Arc<Backend>,
    session: String,
    seen: u64,
    /// The last event that makes earlier live text out of date.
    settled: u64,
    /// Joined before the store is read, so that no event falls between the two.
    live: mpsc::Receiver<Queued>,
    foreign_writes: watch::Receiver<()>,
    stored: VecDeque<Event>,
    /// How far the store is still to be read.
    unread: Option<u64>,
    pub(crate) room: Option<Arc<dyn Room>>,
}

impl Follower {
    pub(crate) fn new(backend: Arc<Backend>, session: String, after: u64) -> Self {
        let (live, foreign_writes) = (backend.feeds.join(&session), backend.store.foreign_writes());
        Self {
            backend,
            session,
            seen: after,
            settled: 0,
            live,
            foreign_writes,
            stored: VecDeque::new(),
            unread: Some(u64::MAX),
            room: None,
        }
    }

    /// Waits for the next update. It fails if the session is deleted or can't be run, or the backend closes.
    ///
    /// In a cluster it waits for a database that is away. Dropping the future loses nothing, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(event) = self.stored.pop_front() {
                self.seen = event.seq;
                if !is_aside(&event.kind) {
                    self.settled = event.seq;
                }
                return Ok(Update::Event(Box::new(event)));
            }
            if let Some(until) = self.unread {
                let bounds = Bounds { events: PAGE, bytes: PAGE_BYTES, room: self.room.as_deref() };
                let read =
                    read_events(&self.backend, &self.session, EventRange::After(self.seen), bounds);
                let page = match read.await {
                    Err(error) if error.code() == "store" && self.backend.node.is_some() => {
                        tokio::time::sleep(OUTAGE_PAUSE).await;
                        continue;
                    }
                    page => page?,
                };
                let goes_on =
                    page.next.is_some() && page.data.last().is_some_and(|last| last.seq < until);
                self.unread = goes_on.then_some(until);
                self.stored = page.data.into_iter().filter(|event| event.seq <= until).collect();
                continue;
            }
            tokio::select! {
                biased;
                item = self.live.recv() => match item.map(Queued::into_item) {
                    Some(Item::Update(seq, Update::Event(event))) if seq > self.seen => self.stored.push_back(*event),
                    Some(Item::Update(head, delta @ Update::Delta(_))) if head >= self.settled => return Ok(delta),
                    // The store has already told us of this, or of what replaced it.
                    Some(Item::Update(..)) => {}
                    Some(Item::Recheck(until)) if until <= self.seen => {}
                    Some(Item::Recheck(until)) => self.unread = Some(until),
                    Some(Item::Failed(error)) => return Err(error),
                    None => {
                        self.live = self.backend.feeds.join(&self.session);
                        self.unread = Some(u64::MAX);
                    }
                },
                Ok(()) = self.foreign_writes.changed() => self.unread = Some(u64::MAX),
            }
        }
    }

    /// Waits for the next stored event, passing over live text.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            if let Update::Event(event) = self.next().await? {
                return Ok(*event);
            }
        }
    }
}

/// Whether it can happen in the middle of a reply or of a command's output.
fn is_aside(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::SandboxState { .. }
            | EventKind::ProcessStarted { .. }
            | EventKind::ProcessExited { .. }
            | EventKind::Warning { .. }
            | EventKind::ModelUsed { .. }
            | EventKind::McpState { .. }
    )
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.live.close();
        self.backend.feeds.tidy(&self.session);
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower")
            .field("session", &self.session)
            .field("seen", &self.seen)
            .finish()
    }
}
