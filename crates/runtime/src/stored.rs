//! Between the store's text and errors, and ours.

use outboard_api::{Error, ErrorCode, ErrorKind};
use outboard_engine::{Engine, InboxItem, Record, Settings};
use outboard_store::{self as store, Entry, InboxRow};

/// Journals larger than this are replayed off the async threads.
const REPLAY_INLINE: usize = 256 << 10;

/// For our own stored types, whose keys are all strings and so cannot fail to serialize.
pub fn to_stored(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types serialize to JSON")
}

pub fn parse_record(stored: &str) -> Result<Record, Error> {
    serde_json::from_str(stored).map_err(|cause| Error::damaged("journal", cause))
}

/// The engine that a stretch of journal leads to.
pub async fn replay(settings: Settings, entries: Vec<Entry>) -> Result<Engine, Error> {
    let bytes: usize = entries.iter().map(|entry| entry.body.len()).sum();
    let fold = move || {
        let mut failure = None;
        let records = entries
            .into_iter()
            .map_while(|entry| parse_record(&entry.body).map_err(|e| failure = Some(e)).ok());
        let engine =
            Engine::load(settings, records).map_err(|cause| Error::damaged("journal", cause));
        failure.map_or(engine, Err)
    };
    if bytes <= REPLAY_INLINE {
        return fold();
    }
    match tokio::task::spawn_blocking(fold).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(engine) => engine,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::closed()),
    }
}

pub(crate) fn parse_item(row: InboxRow) -> Result<InboxItem, Error> {
    let body = serde_json::from_str(&row.body).map_err(|cause| Error::damaged("inbox", cause))?;
    Ok(InboxItem { id: row.id, body })
}

/// Keeps the store's error type out of the public API, which a `From` would not.
pub fn from_store(error: store::Error) -> Error {
    let code = match error {
        store::Error::Open { .. } | store::Error::NewerFormat { .. } => ErrorCode::DataDir,
        store::Error::Connect(_) => ErrorCode::DatabaseUrl,
        store::Error::Full => ErrorCode::DiskFull,
        store::Error::Exists => ErrorCode::Exists,
        store::Error::Stale | store::Error::Database(_) => ErrorCode::Store,
        store::Error::Closed => return Error::closed(),
        store::Error::Missing => {
            return Error::from_code(ErrorCode::NotFound, "the session has been deleted");
        }
        store::Error::NodeGone => {
            let message = "this sandbox is on a node that is gone, and no other node can reach it; \
                           start that node again with its data folder, or delete the sandbox to go on with a fresh one";
            return Error::from_code(ErrorCode::NodeGone, message);
        }
        store::Error::Owned | store::Error::Fenced => {
            let message = "another Outboard process is working on this session; wait for it, or \
                           have both use one `outboard serve`, with OUTBOARD_URL";
            return Error::from_code(ErrorCode::Owned, message);
        }
    };
    Error::from_code(code, error.to_string())
}

/// Whether a runner that failed with this is worth loading again.
pub(crate) fn is_transient(error: &Error) -> bool {
    match error.error_code() {
        ErrorCode::Exists => true,
        ErrorCode::NodeGone => false,
        _ => matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::Unavailable),
    }
}
