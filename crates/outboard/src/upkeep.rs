//! What a long-lived backend does unasked: resuming, taking over and expiring.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use outboard_store::{Change, Status, Write};
use tokio::time::{Instant, sleep};

use crate::backend::Backend;
use crate::error::from_store;
use crate::{Error, Timestamp, idempotency, session};

const ROUND: Duration = Duration::from_secs(1);
const KEY_SWEEP: Duration = Duration::from_secs(60 * 60);

/// Sessions loaded at a time, so that a start-up with thousands leaves room for new requests.
const AT_ONCE: usize = 32;

pub(crate) async fn start(backend: &Arc<Backend>) -> Result<(), Error> {
    // Sessions first: a sandbox that is adopted must not sleep on a result that a turn still wants.
    resume_sessions(backend).await?;
    if backend.upkeep.set(()).is_err() {
        return Ok(());
    }
    let (weak, closing) = (Arc::downgrade(backend), backend.pausing.clone());
    let rounds = async move {
        let (mut next_sweep, mut last_failure) = (Instant::now(), None);
        while let Some(backend) = weak.upgrade() {
            let failure = round(&backend, &mut next_sweep).await.err();
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(%error, "upkeep failed, and is tried again each second");
            }
            last_failure = failure;
            drop(backend);
            sleep(ROUND).await;
        }
    };
    backend.tasks.spawn(closing.run_until_cancelled_owned(rounds));
    Ok(())
}

async fn round(backend: &Arc<Backend>, next_sweep: &mut Instant) -> Result<(), Error> {
    let sessions = resume_sessions(backend).await;
    let sandboxes = backend.sandboxes.recover().await.and(backend.sandboxes.expire().await);
    if Instant::now() >= *next_sweep {
        *next_sweep = Instant::now() + KEY_SWEEP;
        let oldest = Timestamp::now().0.saturating_sub(idempotency::KEPT_FOR.as_micros() as u64);
        backend
            .store
            .write(Write::new(vec![Change::ForgetBefore(oldest)]))
            .await
            .map_err(from_store)?;
    }
    sessions.and(sandboxes.map(drop).map_err(Into::into))
}

async fn resume_sessions(backend: &Arc<Backend>) -> Result<(), Error> {
    let mut unfinished = backend.store.unfinished().await.map_err(from_store)?;
    unfinished.retain(|id| !backend.runners.is_live(id));
    let each = |id: String| async move {
        if let Err(error) = resume(backend, &id).await {
            tracing::debug!(session = id, %error, "cannot resume the session yet");
        }
    };
    futures_util::stream::iter(unfinished).for_each_concurrent(AT_ONCE, each).await;
    Ok(())
}

async fn resume(backend: &Arc<Backend>, id: &str) -> Result<(), Error> {
    let Some(row) = backend.store.session(id).await.map_err(from_store)? else { return Ok(()) };
    // Cheaper than loading a session only to find that a live process has it.
    match backend.store.claim(&row.sandbox).await {
        Err(outboard_store::Error::Owned) => Ok(()),
        _ if row.status == Status::Deleting => session::delete(backend, id).await,
        _ => backend.resume(id, Vec::new(), false).await,
    }
}
