//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

use std::sync::Arc;
use std::time::Duration;

pub use crate::memory::{Budget, Reservation};
use crate::{
    Cluster, Error, Event, EventRange, Follower, Message, Outboard, Page, Session, idempotency,
    input,
};
pub use outboard_runtime::PageMemory as Room;

/// Improves a message from serde: an unknown field or variant gets the nearest known one.
pub fn explain(message: &str) -> String {
    input::explain(message)
}

/// Runs `work` at most once for an idempotency `key`, and gives each repeat its first outcome.
///
/// `request` is whatever tells one request from another: the same key with other bytes is a
/// conflict, as is a repeat of work that a crash cut off. Work that was refused before it
/// had any effect may be tried again.
///
/// An outcome must not be empty. It is erased with the session or sandbox that `subject` finds for it.
pub async fn at_most_once(
    outboard: &Outboard,
    key: &str,
    request: &[u8],
    work: impl Future<Output = Result<Vec<u8>, Error>>,
    subject: impl FnOnce(&[u8]) -> Option<String>,
) -> Result<Vec<u8>, Error> {
    idempotency::at_most_once(&outboard.0, key, request, work, subject).await
}

/// Deletes expired idempotency keys, for a backend that does not call [`Outboard::recover`].
pub async fn delete_expired_keys(outboard: &Outboard) -> Result<(), Error> {
    crate::upkeep::delete_expired_keys(outboard.0.clone()).await
}

/// The value that any node first proposed under this name.
pub async fn agree(cluster: &Cluster, name: &str, proposal: &str) -> Result<String, Error> {
    cluster.agree(name, proposal).await
}

/// Has a message refused, with the code `overloaded`, if its images find no free memory within `timeout`.
pub fn limit_wait(message: &mut Message, timeout: Duration) {
    message.decode_timeout = Some(timeout);
}

/// Like [`Session::events`], but asks `room` before it loads any.
pub async fn events_within(
    session: &Session,
    which: EventRange,
    limit: usize,
    room: &dyn Room,
) -> Result<Page<Event>, Error> {
    session.events_within(which, limit, Some(room)).await
}

/// Like [`Session::follow`], but asks `room` before it loads any events.
pub fn follow_within(session: &Session, after: u64, room: Arc<dyn Room>) -> Follower {
    session.follow_within(after, Some(room))
}
