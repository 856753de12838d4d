//! JSON-RPC errors. A call that fails has changed nothing.

use std::fmt::Display;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Error {
    code: i32,
    message: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Code {
    NotJson = -32700,
    NotARequest = -32600,
    UnknownMethod = -32601,
    BadParams = -32602,
    UnknownSession = 1,
    AlreadyOpen = 2,
    BadJournal = 3,
    NotWaiting = 4,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Code {
    /// The message is cut short, since it may quote input of any length.
    pub(crate) fn error(self, message: impl Display) -> Error {
        Error { code: self as i32, message: message.to_string().chars().take(1000).collect() }
    }
}

/// Refuses the params with this message unless `holds`.
pub(crate) fn require(holds: bool, message: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Code::BadParams.error(message)) }
}
