//! Idempotency keys: a request that is sent again does nothing and gets its first answer.

use std::time::Duration;

use outboard_runtime::{OUTAGE_PAUSE, Ticket, digest, from_store};
use outboard_store::{Change, Receipt, Write};

use crate::backend::Backend;
use crate::{Error, ErrorCode, ErrorKind, Timestamp};

/// How long a key is remembered.
pub(crate) const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const MAX_KEY: usize = 255;
const PAUSES_MS: [u64; 6] = [10, 40, 150, 400, 1000, 1400];

/// What a key's lookup found.
pub(crate) enum Lookup {
    /// The request is new. Store this with its effect.
    New(Ticket),
    /// It was carried out before, with this outcome.
    Done(Vec<u8>),
}

/// `request` is whatever tells one request from another; only its hash is stored.
pub(crate) async fn look_up(
    backend: &Backend,
    key: &str,
    request: &[&[u8]],
) -> Result<Lookup, Error> {
    if !(1..=MAX_KEY).contains(&key.len()) {
        return Err(Error::invalid(format!("an idempotency key must have 1 to {MAX_KEY} bytes")));
    }
    let lock = backend.plugins.tools.locks.take(format!("key {key}")).await;
    let fingerprint = digest(request);
    match completed_receipt(backend, key).await? {
        None => {
            let receipt = Receipt {
                key: key.to_owned(),
                fingerprint,
                outcome: None,
                at: Timestamp::now().unix_micros(),
            };
            Ok(Lookup::New(Ticket { receipt, lock: Box::new(lock) }))
        }
        Some(receipt) if receipt.fingerprint != fingerprint => Err(Error::from_code(
            ErrorCode::IdempotencyConflict,
            "that idempotency key was used for a different request; use a new key",
        )),
        Some(Receipt { outcome: Some(outcome), .. }) => Ok(Lookup::Done(outcome)),
        Some(_) => Err(Error::from_code(
            ErrorCode::OutcomeUnknown,
            "the first request with that idempotency key was cut off or is still under way elsewhere, \
             so its outcome is unknown; check what it did, and use a new key to run it again",
        )),
    }
}

/// A receipt with no outcome may be that of a request that another node is just carrying out.
async fn completed_receipt(backend: &Backend, key: &str) -> Result<Option<Receipt>, Error> {
    let mut pauses = PAUSES_MS.into_iter().filter(|_| backend.store().placement.is_shared());
    loop {
        let receipt = backend.store().rows.receipt(key).await.map_err(from_store)?;
        match pauses.next().filter(|_| receipt.as_ref().is_some_and(|it| it.outcome.is_none())) {
            Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
            None => return Ok(receipt),
        }
    }
}

/// Makes a request once more if its key was stored meanwhile by another process, to get that answer.
pub(crate) async fn retry_if_key_taken<T, F: Future<Output = Result<T, Error>>>(
    mut request: impl FnMut() -> F,
) -> Result<T, Error> {
    match request().await {
        Err(error) if error.error_code() == ErrorCode::Exists => request().await,
        outcome => outcome,
    }
}

/// For work that can't share a transaction with its key: the key is stored first, the outcome after.
pub(crate) async fn at_most_once(
    backend: &Backend,
    key: &str,
    request: &[u8],
    work: impl Future<Output = Result<Vec<u8>, Error>>,
    subject: impl FnOnce(&[u8]) -> Option<String>,
) -> Result<Vec<u8>, Error> {
    let write = |change| backend.store().rows.write(Write::new(vec![change]));
    let ticket = loop {
        let ticket = match look_up(backend, key, &[request]).await? {
            Lookup::New(ticket) => ticket,
            Lookup::Done(outcome) if outcome.is_empty() => {
                let message = "the first request with that idempotency key was carried out, and its \
                               session or sandbox has since been deleted, along with the answer";
                return Err(Error::from_code(ErrorCode::NotFound, message));
            }
            Lookup::Done(outcome) => return Ok(outcome),
        };
        match write(ticket.insert(None)).await {
            // Another process got the same request at the same moment.
            Err(outboard_store::Error::Exists) => {}
            stored => break stored.map(|()| ticket).map_err(from_store)?,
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
        Err(outboard_store::Error::Database(_)) if backend.store().placement.is_shared() => {
            let (store, write) = (backend.store().rows.clone(), Write::new(vec![completion]));
            // A repeat that comes meanwhile waits its turn, and so gets the outcome.
            backend.shutdown().spawn(async move {
                while let Err(outboard_store::Error::Database(_)) = store.write(write.clone()).await
                {
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                }
                drop(ticket);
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
