//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

mod at_most_once;

use std::time::Duration;

pub use outboard_api::unstable::explain;
pub use outboard_runtime::PageMemory;

pub use self::at_most_once::at_most_once;
pub use crate::memory::{MemoryBudget, MemoryReservation};
pub use crate::session::{events_within, follow_within};
use crate::{Cluster, Error, Message, Outboard};

/// Deletes expired idempotency keys, for a backend that does not call [`Outboard::recover`].
pub async fn delete_expired_keys(outboard: &Outboard) -> Result<(), Error> {
    crate::upkeep::delete_expired_keys(outboard.0.clone()).await
}

/// The value that any node first proposed under this name.
pub async fn agree(cluster: &Cluster, name: &str, proposal: &str) -> Result<String, Error> {
    let name = format!("user {name}");
    let value = cluster.node.cluster().shared_value_or_insert(&name, proposal);
    value.await.map_err(outboard_runtime::from_store)
}

/// Has a message refused, with the code `overloaded`, if its images find no free memory within `timeout`.
pub fn limit_wait(message: &mut Message, timeout: Duration) {
    message.decode_timeout = Some(timeout);
}
