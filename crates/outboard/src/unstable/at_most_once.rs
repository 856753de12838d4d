//! Work that can't share a transaction with its idempotency key: the key is stored first, and the outcome after.

use outboard_runtime::{OUTAGE_PAUSE, from_store};
use outboard_store::{Change, Error as StoreError, Write};

use crate::idempotency::{Lookup, look_up};
use crate::{Error, ErrorCode, ErrorKind, Outboard};

/// Runs `work` at most once for an idempotency `key`, and gives each repeat its first outcome.
///
/// `request` is whatever tells one request from another: the same key with other bytes is a
/// conflict, as is a repeat of work that a crash cut off. Work that was refused before it
/// had any effect may be tried again.
///
/// An outcome must not be empty. It is erased with the session or sandbox that `subject` finds for it.
pub async fn at_most_once(
    Outboard(backend): &Outboard,
    key: &str,
    request: &[u8],
    work: impl Future<Output = Result<Vec<u8>, Error>>,
    subject: impl FnOnce(&[u8]) -> Option<String>,
) -> Result<Vec<u8>, Error> {
    let write = |change| backend.store.rows.write(Write::new(vec![change]));
    let new_key = loop {
        let new_key = match look_up(backend, key, &[request]).await? {
            Lookup::New(new_key) => new_key,
            Lookup::Done(outcome) if outcome.is_empty() => {
                let message = "the first request with that idempotency key was carried out, and its \
                               session or sandbox has since been deleted, along with the answer";
                return Err(Error::from_code(ErrorCode::NotFound, message));
            }
            Lookup::Done(outcome) => return Ok(outcome),
        };
        match write(new_key.insert(None)).await {
            // Another process got the same request at the same moment.
            Err(StoreError::Exists) => {}
            stored => break stored.map(|()| new_key).map_err(from_store)?,
        }
    };
    let (key, result) = (key.to_owned(), work.await);
    let completion = match &result {
        Ok(outcome) => {
            Change::CompleteReceipt { key, outcome: outcome.clone(), subject: subject(outcome) }
        }
        Err(error) if may_have_had_effect(error) => return result,
        Err(_) => Change::DeleteReceipt { key },
    };
    match write(completion.clone()).await {
        Ok(()) => {}
        Err(StoreError::Database(_)) if backend.store.placement.is_shared() => {
            let (store, write) = (backend.store.rows.clone(), Write::new(vec![completion]));
            // A repeat that comes meanwhile waits its turn, and so gets the outcome.
            backend.shutdown().spawn(async move {
                while let Err(StoreError::Database(_)) = store.write(write.clone()).await {
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                }
                drop(new_key);
            });
        }
        Err(error) => {
            tracing::warn!(%error, "an outcome was not stored, so a repeat of its request will be refused");
        }
    }
    result
}

/// Only a refusal that is known to come before any effect frees the key for another try.
fn may_have_had_effect(error: &Error) -> bool {
    use ErrorKind::{Invalid, NotFound, StorageFull, TooLarge, TooMany};
    let refusals = [
        ErrorCode::Busy,
        ErrorCode::Closing,
        ErrorCode::NodeGone,
        ErrorCode::NotWaiting,
        ErrorCode::Owned,
        ErrorCode::PushRejected,
        ErrorCode::SessionFailed,
        ErrorCode::SandboxForeign,
        ErrorCode::SandboxLost,
        ErrorCode::SandboxSetupFailed,
        ErrorCode::SandboxStartFailed,
    ];
    !matches!(error.kind(), Invalid | NotFound | StorageFull | TooLarge | TooMany)
        && !refusals.contains(&error.error_code())
}
