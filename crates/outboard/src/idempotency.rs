//! Idempotency keys: a request that is sent again does nothing and gets its first answer.

use std::time::Duration;

use outboard_store::{Change, Receipt, Write};
use sha2::{Digest, Sha256};

use crate::backend::Backend;
use crate::cluster::OUTAGE_PAUSE;
use crate::error::from_store;
use crate::locks::Lock;
use crate::{Error, ErrorKind, Timestamp};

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

/// The right to use a key. Repeats of the request wait until it is dropped.
pub(crate) struct Ticket {
    receipt: Receipt,
    _lock: Lock,
}

impl Ticket {
    pub(crate) fn remember(&self, outcome: Option<&str>) -> Change {
        Change::InsertReceipt(Receipt { outcome: outcome.map(Into::into), ..self.receipt.clone() })
    }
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
    let lock = backend.locks.take(format!("key {key}")).await;
    let fingerprint = digest(request);
    match settled_receipt(backend, key).await? {
        None => {
            let receipt = Receipt {
                key: key.to_owned(),
                fingerprint,
                outcome: None,
                at: Timestamp::now().unix_micros(),
            };
            Ok(Lookup::New(Ticket { receipt, _lock: lock }))
        }
        Some(receipt) if receipt.fingerprint != fingerprint => Err(Error::conflict(
            "idempotency_conflict",
            "that idempotency key was used for a different request; use a new key",
        )),
        Some(Receipt { outcome: Some(outcome), .. }) => Ok(Lookup::Done(outcome)),
        Some(_) => Err(Error::conflict(
            "outcome_unknown",
            "the first request with that idempotency key was cut off or is still under way elsewhere, \
             so its outcome is unknown; check what it did, and use a new key to run it again",
        )),
    }
}

/// A receipt with no outcome may be that of a request that another node is just carrying out.
async fn settled_receipt(backend: &Backend, key: &str) -> Result<Option<Receipt>, Error> {
    let mut pauses = backend.node.iter().flat_map(|_| PAUSES_MS);
    loop {
        let receipt = backend.store.receipt(key).await.map_err(from_store)?;
        match pauses.next().filter(|_| receipt.as_ref().is_some_and(|it| it.outcome.is_none())) {
            Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
            None => return Ok(receipt),
        }
    }
}

/// Makes a request once more if its key was stored meanwhile by another process, to get that answer.
pub(crate) async fn or_again<T, F: Future<Output = Result<T, Error>>>(
    mut request: impl FnMut() -> F,
) -> Result<T, Error> {
    match request().await {
        Err(error) if error.code() == "exists" => request().await,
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
    let write = |change| backend.store.write(Write::new(vec![change]));
    let ticket = loop {
        let ticket = match look_up(backend, key, &[request]).await? {
            Lookup::New(ticket) => ticket,
            Lookup::Done(outcome) if outcome.is_empty() => {
                let message = "the first request with that idempotency key was carried out, and its \
                               session or sandbox has since been deleted, along with the answer";
                return Err(Error::new(ErrorKind::NotFound, "not_found", message));
            }
            Lookup::Done(outcome) => return Ok(outcome),
        };
        match write(ticket.remember(None)).await {
            // Another process got the same request at the same moment.
            Err(outboard_store::Error::Exists) => {}
            stored => break stored.map(|()| ticket).map_err(from_store)?,
        }
    };
    let (key, result) = (key.to_owned(), work.await);
    let settlement = match &result {
        Ok(outcome) => {
            Change::CompleteReceipt { key, outcome: outcome.clone(), subject: subject(outcome) }
        }
        Err(error) if may_have_had_effect(error) => return result,
        Err(_) => Change::DeleteReceipt { key },
    };
    match write(settlement.clone()).await {
        Ok(()) => {}
        Err(outboard_store::Error::Database(_)) if backend.node.is_some() => {
            let (store, write) = (backend.store.clone(), Write::new(vec![settlement]));
            // A repeat that comes meanwhile waits its turn, and so gets the outcome.
            backend.tasks.spawn(backend.pausing.clone().run_until_cancelled_owned(async move {
                while let Err(outboard_store::Error::Database(_)) = store.write(write.clone()).await
                {
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                }
                drop(ticket);
            }));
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
    const REFUSALS: &[&str] = &[
        "busy",
        "closing",
        "node_gone",
        "not_waiting",
        "owned",
        "push_rejected",
        "session_failed",
        "sandbox_foreign",
        "sandbox_lost",
        "sandbox_setup_failed",
        "sandbox_start_failed",
    ];
    !matches!(error.kind(), Invalid | NotFound | StorageFull | TooLarge | TooMany)
        && !REFUSALS.contains(&error.code())
}

/// A hash of `parts` in hexadecimal, which no other way of splitting the same bytes shares.
pub(crate) fn digest(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
