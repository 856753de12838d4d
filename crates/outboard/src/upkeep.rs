//! What a long-lived backend does unasked: resuming, taking over and expiring.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use outboard_runtime::from_store;
use outboard_store::{Change, Status};
use tokio::time::{sleep, timeout};

use crate::{Error, Timestamp, backend::Backend, idempotency, session};

const ROUND: Duration = Duration::from_secs(1);
const KEY_SWEEP: Duration = Duration::from_secs(60 * 60);

/// Sessions loaded at a time, so that a start-up with thousands does not hold up new requests.
const AT_ONCE: usize = 32;

pub(crate) async fn start(backend: &Arc<Backend>) -> Result<(), Error> {
    // Sessions first: a sandbox that is adopted must not sleep on a result that a turn still wants.
    let half_deleted = resume_sessions(backend).await?;
    if backend.records.is_recovering.set(()).is_ok() {
        start_jobs(backend);
    }
    finish_deleting(backend.clone(), half_deleted).await;
    Ok(())
}

fn start_jobs(backend: &Arc<Backend>) {
    repeat(backend, ROUND, async |backend| {
        let half_deleted = resume_sessions(&backend).await?;
        if !half_deleted.is_empty() {
            let work = finish_deleting(backend.clone(), half_deleted);
            backend.shutdown().spawn(work);
        }
        Ok(())
    });
    // Apart, like deletions, so that a daemon that hangs holds up no takeover.
    repeat(backend, ROUND, async |backend| {
        let recovered = backend.services.sandboxes.recover().await;
        Ok(recovered.and(backend.services.sandboxes.expire().await.map(drop))?)
    });
    repeat(backend, KEY_SWEEP, delete_expired_keys);
}

/// Does a job again and again, and at once when another node leaves.
fn repeat<F: Future<Output = Result<(), Error>> + Send>(
    backend: &Arc<Backend>,
    every: Duration,
    job: impl Fn(Arc<Backend>) -> F + Send + 'static,
) {
    let weak = Arc::downgrade(backend);
    let mut departures = backend.store.placement.departures();
    let rounds = async move {
        let mut last_failure = None;
        while let Some(backend) = weak.upgrade() {
            let failure = job(backend).await.err().map(|error| error.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(%error, "upkeep failed, and will be tried again");
            }
            last_failure = failure;
            match &mut departures {
                Some(departures) => drop(timeout(every, departures.changed()).await),
                None => sleep(every).await,
            }
        }
    };
    backend.shutdown().spawn(rounds);
}

pub(crate) async fn delete_expired_keys(backend: Arc<Backend>) -> Result<(), Error> {
    let oldest =
        Timestamp::now().unix_micros().saturating_sub(idempotency::KEPT_FOR.as_micros() as u64);
    backend.store.write(None, vec![Change::DeleteReceiptsBefore(oldest)]).await
}

/// Returns the sessions whose deletion was cut short.
async fn resume_sessions(backend: &Arc<Backend>) -> Result<Vec<String>, Error> {
    let mut unfinished = backend.store.rows.unfinished().await.map_err(from_store)?;
    unfinished.retain(|id| !backend.mailboxes().is_live(id));
    let each = |id: String| async move {
        let outcome = resume(backend, &id).await;
        let is_half_deleted = outcome.unwrap_or_else(|error| {
            tracing::debug!(session = id, %error, "cannot resume the session yet");
            false
        });
        is_half_deleted.then_some(id)
    };
    let outcomes = stream::iter(unfinished).map(each).buffer_unordered(AT_ONCE);
    Ok(outcomes.filter_map(ready).collect().await)
}

/// Returns whether it is to be deleted instead.
async fn resume(backend: &Arc<Backend>, id: &str) -> Result<bool, Error> {
    let Some(row) = backend.store.rows.session(id).await.map_err(from_store)? else {
        return Ok(false);
    };
    // Cheaper than loading a session only to find that a live process has it.
    match backend.store.rows.claim(&row.sandbox).await {
        Err(outboard_store::Error::Owned | outboard_store::Error::NodeGone) => Ok(false),
        _ if row.status == Status::Deleting => Ok(true),
        _ => backend.mailboxes().wake(id).await.map(|()| false),
    }
}

async fn finish_deleting(backend: Arc<Backend>, sessions: Vec<String>) {
    for id in sessions {
        if !session::is_being_deleted(&backend, &id)
            && let Err(error) = session::delete(&backend, &id).await
        {
            tracing::debug!(session = id, %error, "cannot finish deleting the session yet");
        }
    }
}
