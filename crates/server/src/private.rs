//! The housekeeping of a [private](crate::Server::private) server, which does not call [`Outboard::recover`].

use std::time::Duration;

use futures_util::future::join_all;
use outboard::{Outboard, SessionFilter, Status, sandbox, unstable};
use tokio::time::sleep;

use crate::error::Result;

/// The first sweep waits this long, so that it does not slow the program's first request.
const FIRST_SWEEP: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Deletes expired sandboxes and idempotency keys, since this data folder may never have another kind of server.
pub(crate) async fn sweep_forever(outboard: &Outboard) {
    sleep(FIRST_SWEEP).await;
    loop {
        let sandboxes = outboard.sandboxes().sweep().await.map_err(Into::into);
        if let Err(error) = sandboxes.and(unstable::delete_expired_keys(outboard).await) {
            tracing::warn!(%error, "cannot delete what has expired, and will try again");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

/// Does now what their idle timers would do later. A running turn keeps its sandbox, for the next server to rejoin.
pub(crate) async fn sleep_idle_sandboxes(outboard: &Outboard) -> Result<()> {
    let mut idle = sandbox::unstable::idle_sandboxes(outboard.sandboxes());
    if !idle.is_empty() {
        let running = SessionFilter::default().status(Status::Running).limit(1000);
        let running = outboard.sessions(running).await?.data;
        idle.retain(|id| running.iter().all(|session| session.sandbox.id != *id));
    }
    let sleeps = idle.iter().map(async |id| outboard.sandboxes().get(id).await?.sleep().await);
    join_all(sleeps).await.into_iter().try_for_each(|outcome| Ok(outcome?))
}
