use std::borrow::Cow;

use outboard_store as store;

/// Why a call failed. Its text names the cause and the next step.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    code: Cow<'static, str>,
    message: String,
}

/// The broad class of an [`Error`], for deciding what to do about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input or a setting is wrong.
    Invalid,
    /// There is no such session, sandbox, file or the like.
    NotFound,
    /// It can't be done in the present state.
    Conflict,
    /// The input is past a limit of size.
    TooLarge,
    /// Too much is waiting already; try again later.
    TooMany,
    /// The disk is full, and nothing was stored.
    StorageFull,
    /// The backend is closing, or its store is out of reach; try again later.
    Unavailable,
    /// A sandbox or a repository did not do what was asked.
    Dependency,
    /// A turn ended without an answer.
    Turn,
    /// A fault in Outboard, or damaged data.
    Internal,
}

impl Error {
    /// An error of your own, such as one that a client read from the HTTP API.
    pub fn new(
        kind: ErrorKind,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        Self { kind, code: code.into(), message: message.into() }
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A stable name for the cause, as in the HTTP API's `error.code`.
    pub fn code(&self) -> &str {
        &self.code
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, "invalid_input", message)
    }

    pub(crate) fn conflict(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, code, message)
    }

    pub(crate) fn not_found(what: &str, id: &str) -> Self {
        let id: String = id.chars().take(80).collect();
        Self::new(ErrorKind::NotFound, "not_found", format!("there is no {what} {id:?}"))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Unavailable, "closing", "the backend is closing; try again shortly")
    }

    pub(crate) fn damaged(what: &str, cause: impl std::fmt::Display) -> Self {
        let message = format!(
            "cannot read the stored {what}: {cause}; if a newer Outboard wrote it, upgrade"
        );
        Self::new(ErrorKind::Internal, "damaged", message)
    }

    /// Refuses `size` if it is past `limit`.
    pub(crate) fn check_size(
        what: &str,
        size: usize,
        limit: usize,
        unit: &str,
    ) -> Result<(), Self> {
        if size <= limit {
            return Ok(());
        }
        let message = format!("{what} has {size} {unit}, and the limit is {limit}; send less");
        Err(Self::new(ErrorKind::TooLarge, "too_large", message))
    }
}

/// Keeps the store's error type out of the public API, which a `From` would not.
pub(crate) fn from_store(error: store::Error) -> Error {
    let (kind, code) = match error {
        store::Error::Open { .. } | store::Error::NewerFormat { .. } => {
            (ErrorKind::Invalid, "data_dir")
        }
        store::Error::Connect(_) => (ErrorKind::Invalid, "database_url"),
        store::Error::NodeGone => {
            let message = "this sandbox is on a node that is gone, and no other node can reach it; \
                           start that node again with its data folder, or delete the sandbox to go on with a fresh one";
            return Error::new(ErrorKind::Unavailable, "node_gone", message);
        }
        store::Error::Full => (ErrorKind::StorageFull, "disk_full"),
        store::Error::Owned | store::Error::Fenced => {
            let message = "another Outboard process is working on this session; wait for it, or \
                           have both use one `outboard serve`, with OUTBOARD_URL";
            return Error::conflict("owned", message);
        }
        store::Error::Closed => return Error::closed(),
        store::Error::Missing => {
            return Error::new(ErrorKind::NotFound, "not_found", "the session has been deleted");
        }
        store::Error::Exists => (ErrorKind::Conflict, "exists"),
        store::Error::Stale | store::Error::Database(_) => (ErrorKind::Unavailable, "store"),
    };
    Error::new(kind, code, error.to_string())
}
