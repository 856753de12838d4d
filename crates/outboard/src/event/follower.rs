use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::feeds::Item;
use super::{Event, Events, Update, read_events};
use crate::Error;
use crate::backend::Backend;

const PAGE: usize = 256;

/// Yields a session's events from some point on, each once and in order, with live text between.
///
/// It never slows the session. One that falls behind skips deltas and catches up from the store.
pub struct Follower {
    backend: Arc<Backend>,
    session: String,
    seen: u64,
    /// Joined before the store is read, so that no event falls between the two.
    live: mpsc::Receiver<Item>,
    foreign_writes: watch::Receiver<()>,
    stored: VecDeque<Event>,
    caught_up: bool,
}

impl Follower {
    pub(crate) fn new(backend: Arc<Backend>, session: String, after: u64) -> Self {
        let (live, foreign_writes) = (backend.feeds.join(&session), backend.store.foreign_writes());
        Self {
            backend,
            session,
            seen: after,
            live,
            foreign_writes,
            stored: VecDeque::new(),
            caught_up: false,
        }
    }

    /// Waits for the next update. It fails if the session is deleted or can't be run, or the backend closes.
    ///
    /// Dropping the future loses nothing, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(event) = self.stored.pop_front() {
                self.seen = event.seq;
                return Ok(Update::Event(Box::new(event)));
            }
            if !self.caught_up {
                let page =
                    read_events(&self.backend, &self.session, Events::After(self.seen), PAGE)
                        .await?;
                self.caught_up = page.next.is_none();
                self.stored = page.data.into();
                continue;
            }
            tokio::select! {
                biased;
                item = self.live.recv() => match item.transpose()? {
                    Some((seq, event @ Update::Event(_))) if seq > self.seen => {
                        self.seen = seq;
                        return Ok(event);
                    }
                    Some((head, delta @ Update::Delta(_))) if head >= self.seen => return Ok(delta),
                    // The store has already told us of this, or of what came after it.
                    Some(_) => {}
                    None => {
                        self.live = self.backend.feeds.join(&self.session);
                        self.caught_up = false;
                    }
                },
                Ok(()) = self.foreign_writes.changed() => self.caught_up = false,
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
