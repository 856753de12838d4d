//! Hands live updates to whoever follows a session, without ever waiting for them.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::Update;
use crate::Error;

/// How far a follower may fall behind before it is cut off and must catch up from the store.
const BACKLOG: usize = 512;

/// An update, and where the journal ended when it was made.
pub(super) type Item = Result<(u64, Update), Error>;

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

    pub(crate) fn publish(&self, session: &str, head: u64, update: &Update) {
        self.retain(session, |follower| follower.try_send(Ok((head, update.clone()))).is_ok());
    }

    /// Sends a session's followers back to the store, because it may know more than they were told.
    pub(crate) fn reset(&self, session: &str) {
        self.0.lock().remove(session);
    }

    /// Tells a session's followers that what they wait for will not come.
    pub(crate) fn fail(&self, session: &str, error: &Error) {
        for follower in self.0.lock().remove(session).into_iter().flatten() {
            let _ = follower.try_send(Err(error.clone()));
        }
    }

    pub(crate) fn reset_all(&self) {
        self.0.lock().clear();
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
