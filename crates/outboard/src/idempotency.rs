//! Idempotency keys: a request that is sent again does nothing and gets its first answer.

use std::time::Duration;

use outboard_runtime::{IdempotencyKey, digest, from_store};
use outboard_store::Receipt;

use crate::{Error, ErrorCode, Timestamp, backend::Backend};

/// How long a key is remembered.
pub(crate) const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const MAX_KEY: usize = 255;
const PAUSES_MS: [u64; 6] = [10, 40, 150, 400, 1000, 1400];

/// What a key's lookup found.
pub(crate) enum Lookup {
    /// The request is new. Store this with its effect.
    New(IdempotencyKey),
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
    let lock = backend.services.locks.take(format!("key {key}")).await;
    let fingerprint = digest(request);
    match completed_receipt(backend, key).await? {
        None => {
            let (key, at) = (key.to_owned(), Timestamp::now().unix_micros());
            let receipt = Receipt { key, fingerprint, outcome: None, at };
            Ok(Lookup::New(IdempotencyKey { receipt, lock: Box::new(lock) }))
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
    let mut pauses = PAUSES_MS.into_iter().filter(|_| backend.store.placement.is_shared());
    loop {
        let receipt = backend.store.rows.receipt(key).await.map_err(from_store)?;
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
