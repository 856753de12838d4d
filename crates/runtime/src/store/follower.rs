use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use outboard_api::{EndReason, Error, ErrorCode, Event, EventKind, EventRange, Problem, Update};
use tokio::sync::{mpsc, watch};

use super::feeds::{Item, Queued};
use crate::{DropGuard, OUTAGE_PAUSE, PageLimits, PageMemory, SessionStore, read_events};

const PAGE: usize = 256;
/// All that one which is not read holds of the journal, unless a single event is larger.
const PAGE_BYTES: usize = 64 << 10;

/// Yields a session's events from some point on, each once and in order, with live text between.
///
/// It never slows the session. One that falls behind skips deltas and catches up from the store.
pub struct Follower {
    store: Arc<SessionStore>,
    session: String,
    seen: u64,
    /// The last event that makes earlier live text out of date.
    stale_before: u64,
    /// Joined before the store is read, so that no event falls between the two.
    live: mpsc::Receiver<Queued>,
    foreign_writes: watch::Receiver<()>,
    stored: VecDeque<Event>,
    /// How far the store is still to be read.
    unread: Option<u64>,
    memory: Option<Arc<dyn PageMemory>>,
    _owner: Option<DropGuard>,
}

pub struct TurnOutcome {
    /// The model's last words.
    pub text: String,
    pub reason: EndReason,
    pub error: Option<Problem>,
    /// The `seq` of its end.
    pub seq: u64,
}

impl Follower {
    #[doc(hidden)]
    pub fn new(store: Arc<SessionStore>, session: String, after: u64) -> Self {
        let (live, foreign_writes) = (store.feeds.join(&session), store.rows.foreign_writes());
        Self {
            store,
            session,
            seen: after,
            stale_before: 0,
            live,
            foreign_writes,
            stored: VecDeque::new(),
            unread: Some(u64::MAX),
            memory: None,
            _owner: None,
        }
    }

    /// Keeps `owner` alive with it, and asks `memory` before it loads any events.
    #[doc(hidden)]
    pub fn with(mut self, owner: DropGuard, memory: Option<Arc<dyn PageMemory>>) -> Self {
        (self._owner, self.memory) = (Some(owner), memory);
        self
    }

    /// Waits for the next update. It fails if the session is deleted or can't be run, or the backend closes.
    ///
    /// It waits for a database that is unreachable. Dropping the future loses nothing, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(event) = self.stored.pop_front() {
                self.seen = event.seq;
                if !is_background(&event.kind) {
                    self.stale_before = event.seq;
                }
                return Ok(Update::Event(Box::new(event)));
            }
            if let Some(until) = self.unread {
                let is_shared = self.store.placement.is_shared();
                let limits =
                    PageLimits { events: PAGE, bytes: PAGE_BYTES, memory: self.memory.as_deref() };
                let read =
                    read_events(&self.store, &self.session, EventRange::After(self.seen), limits);
                let page = match read.await {
                    Err(error) if is_shared && error.error_code() == ErrorCode::Store => {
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
                    Some(Item::Update(head, delta @ Update::Delta(_))) if head >= self.stale_before => return Ok(delta),
                    // The store has already told us of this, or of what replaced it.
                    Some(Item::Update(..)) => {}
                    Some(Item::Recheck(until)) if until <= self.seen => {}
                    Some(Item::Recheck(until)) => self.unread = Some(until),
                    Some(Item::Failed(error)) => return Err(error),
                    None => {
                        self.live = self.store.feeds.join(&self.session);
                        self.unread = Some(u64::MAX);
                    }
                },
                Ok(()) = self.foreign_writes.changed() => self.unread = Some(u64::MAX),
            }
        }
    }

    /// Reads on to the next end of a turn.
    #[doc(hidden)]
    pub async fn next_turn_end(&mut self) -> Result<TurnOutcome, Error> {
        let (mut text, mut continues) = (String::new(), false);
        loop {
            let event = self.next_event().await?;
            match event.kind {
                EventKind::AgentMessage { text: more, unfinished, .. } => {
                    if !std::mem::replace(&mut continues, unfinished) && !more.trim().is_empty() {
                        text.clear();
                    }
                    text.push_str(&more);
                }
                EventKind::TurnEnded { reason, error, .. } => {
                    return Ok(TurnOutcome { text, reason, error, seq: event.seq });
                }
                _ => {}
            }
        }
    }

    /// Waits for the next stored event, skipping live text.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            if let Update::Event(event) = self.next().await? {
                return Ok(*event);
            }
        }
    }
}

/// Whether it can happen in the middle of a reply or of a command's output.
fn is_background(kind: &EventKind) -> bool {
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
        self.store.feeds.remove_closed(&self.session);
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { session, seen, .. } = self;
        f.debug_struct("Follower").field("session", session).field("seen", seen).finish()
    }
}
