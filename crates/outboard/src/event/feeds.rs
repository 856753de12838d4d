//! Hands live updates to whoever follows a session, without ever waiting for them.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::Update;
use crate::Error;

/// How far a follower may fall behind before it is cut off and must catch up from the store.
const BACKLOG: usize = 512;

#[derive(Clone)]
pub(super) enum Item {
    /// With where the journal ended when it was made.
    Update(u64, Update),
    /// Up to this position, the store may know more than followers were told.
    Recheck(u64),
    /// What they wait for will not come.
    Failed(Error),
}

#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<String, Vec<Sender<Item>>>>);

impl Feeds {
    pub(super) fn join(&self, session: &str) -> Receiver<Item> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        self.0.lock().entry(session.to_owned()).or_default().push(sender);
        receiver
    }

    /// Forgets the followers that have left.
    pub(super) fn tidy(&self, session: &str) {
        self.retain(session, |follower| !follower.is_closed());
    }

    pub(crate) fn is_followed(&self, session: &str) -> bool {
        self.0.lock().contains_key(session)
    }

    pub(crate) fn publish(&self, session: &str, head: u64, update: Update) {
        self.send(session, &Item::Update(head, update));
    }

    /// Sends a session's followers back to the store. They stay joined, and so miss no live text.
    pub(crate) fn reset(&self, session: &str) {
        self.reset_until(session, u64::MAX);
    }

    /// Like [`Self::reset`], when all that comes after `head` will be published here.
    pub(crate) fn reset_until(&self, session: &str, head: u64) {
        self.send(session, &Item::Recheck(head));
    }

    pub(crate) fn fail(&self, session: &str, error: &Error) {
        self.send(session, &Item::Failed(error.clone()));
    }

    pub(crate) fn reset_all(&self) {
        self.0.lock().clear();
    }

    fn send(&self, session: &str, item: &Item) {
        self.retain(session, |follower| follower.try_send(item.clone()).is_ok());
    }

    fn retain(&self, session: &str, keep: impl FnMut(&Sender<Item>) -> bool) {
        let mut feeds = self.0.lock();
        let Some(followers) = feeds.get_mut(session) else { return };
        followers.retain(keep);
        if followers.is_empty() {
            feeds.remove(session);
        }
    }
}
