//! Hands live updates to whoever follows a session, without ever waiting for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_api::{Delta, Error, Update};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Placement, to_stored};

/// How far a follower may fall behind before it is cut off and must catch up from the store.
const BACKLOG: usize = 512;
/// Past this it misses live text, and is sent to the store for events.
const BACKLOG_BYTES: u32 = 256 << 10;

#[derive(Clone)]
pub(crate) enum Item {
    /// With where the journal ended when it was made.
    Update(u64, Update),
    /// Up to this position, the store may know more than followers were told.
    Recheck(u64),
    /// What they wait for will not come.
    Failed(Error),
}

/// An item in one follower's backlog. All followers of the session share it.
pub(crate) struct Queued {
    item: Arc<Item>,
    _bytes: Option<OwnedSemaphorePermit>,
}

struct Subscriber {
    backlog: Sender<Queued>,
    free_bytes: Arc<Semaphore>,
}

pub struct Feeds {
    followers: Mutex<BTreeMap<String, Vec<Subscriber>>>,
    /// The way to the followers on other backends.
    placement: Arc<dyn Placement>,
}

impl Feeds {
    pub(crate) fn new(placement: Arc<dyn Placement>) -> Self {
        Self { followers: Mutex::default(), placement }
    }

    pub(crate) fn join(&self, session: &str) -> Receiver<Queued> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let mut all = self.followers.lock();
        let followers = all.entry(session.to_owned()).or_default();
        let free_bytes = Arc::new(Semaphore::new(BACKLOG_BYTES as usize));
        followers.push(Subscriber { backlog: sender, free_bytes });
        if followers.len() == 1 {
            self.placement.subscribe(session);
        }
        receiver
    }

    /// Forgets the followers that have left.
    pub(crate) fn remove_closed(&self, session: &str) {
        self.retain(session, |follower| !follower.backlog.is_closed());
    }

    /// Whether anyone follows it, on any backend.
    pub fn is_followed(&self, session: &str) -> bool {
        self.followers.lock().contains_key(session) || self.placement.has_subscribers(session)
    }

    /// The sessions that are followed on this backend.
    pub fn followed(&self) -> Vec<String> {
        self.followers.lock().keys().cloned().collect()
    }

    pub fn publish(&self, session: &str, head: u64, update: Update) {
        // Other backends read events from the store, where none can be missed.
        let delta = if let Update::Delta(delta) = &update { Some(delta) } else { None };
        self.placement.publish(session, head, delta);
        self.send(session, Item::Update(head, update));
    }

    /// Passes on live text from the backend that runs the session.
    pub fn show_here(&self, session: &str, head: u64, delta: Delta) {
        self.send(session, Item::Update(head, Update::Delta(delta)));
    }

    /// Sends only this backend's followers back to the store.
    pub fn recheck_here(&self, session: &str, head: u64) {
        self.send(session, Item::Recheck(head));
    }

    /// Sends a session's followers back to the store. They stay joined, and so miss no live text.
    pub fn reset(&self, session: &str) {
        self.reset_until(session, u64::MAX);
    }

    /// Like [`Self::reset`], when all that comes after `head` will be published here.
    pub fn reset_until(&self, session: &str, head: u64) {
        self.placement.publish(session, head, None);
        self.recheck_here(session, head);
    }

    pub fn fail(&self, session: &str, error: &Error) {
        self.send(session, Item::Failed(error.clone()));
    }

    pub fn reset_all(&self) {
        self.followers.lock().clear();
    }

    fn send(&self, session: &str, item: Item) {
        let (bytes, item) = (item.bytes(), Arc::new(item));
        self.retain(session, |follower| {
            let free_bytes = follower.free_bytes.clone().try_acquire_many_owned(bytes).ok();
            let item = match (&free_bytes, &*item) {
                (None, Item::Update(_, Update::Delta(_))) => return !follower.backlog.is_closed(),
                (None, Item::Update(seq, _)) => Arc::new(Item::Recheck(*seq)),
                _ => item.clone(),
            };
            follower.backlog.try_send(Queued { item, _bytes: free_bytes }).is_ok()
        });
    }

    fn retain(&self, session: &str, keep: impl FnMut(&Subscriber) -> bool) {
        let mut feeds = self.followers.lock();
        let Some(followers) = feeds.get_mut(session) else { return };
        followers.retain(keep);
        if followers.is_empty() {
            feeds.remove(session);
        }
    }
}

impl Queued {
    pub(crate) fn into_item(self) -> Item {
        Arc::unwrap_or_clone(self.item)
    }
}

impl Item {
    fn bytes(&self) -> u32 {
        let bytes = match self {
            // No store has it, so it may fill an empty backlog however large it is.
            Self::Update(_, Update::Delta(delta)) => delta.text.len().min(BACKLOG_BYTES as usize),
            Self::Update(_, event) => to_stored(event).len(),
            Self::Recheck(_) | Self::Failed(_) => 0,
        };
        u32::try_from(bytes).unwrap_or(u32::MAX)
    }
}
