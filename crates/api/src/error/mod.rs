mod code;

use std::borrow::Cow;

pub use self::code::ErrorCode;

/// Why a call failed. Its text names the cause and the next step.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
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
    /// An error of any kind and code, such as one that a client read from the HTTP API.
    pub fn new(
        kind: ErrorKind,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        Self { kind, code: code.into(), message: message.into() }
    }

    /// An error whose kind is the [usual one](ErrorCode::kind) for its code.
    pub fn from_code(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(code.kind(), code, message)
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A stable name for the cause, as in the HTTP API's `error.code`.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// [`Error::code`] as an enum, to match on.
    pub fn error_code(&self) -> ErrorCode {
        ErrorCode::from_name(&self.code)
    }
}

/// Shorthands for Outboard's other crates.
#[doc(hidden)]
impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::from_code(ErrorCode::InvalidInput, message)
    }

    pub fn conflict(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, code, message)
    }

    pub fn not_found(what: &str, id: &str) -> Self {
        let id: String = id.chars().take(80).collect();
        Self::from_code(ErrorCode::NotFound, format!("there is no {what} {id:?}"))
    }

    pub fn closed() -> Self {
        Self::from_code(ErrorCode::Closing, "the backend is closing; try again shortly")
    }

    pub fn damaged(what: &str, cause: impl std::fmt::Display) -> Self {
        let message = format!(
            "cannot read the stored {what}: {cause}; if a newer Outboard wrote it, upgrade"
        );
        Self::from_code(ErrorCode::Damaged, message)
    }

    /// Refuses `size` if it is past `limit`.
    pub fn check_size(what: &str, size: usize, limit: usize, unit: &str) -> Result<(), Self> {
        if size <= limit {
            return Ok(());
        }
        let message = format!("{what} has {size} {unit}, and the limit is {limit}; send less");
        Err(Self::from_code(ErrorCode::TooLarge, message))
    }
}
