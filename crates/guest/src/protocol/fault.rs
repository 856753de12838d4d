use std::io;

use serde::{Deserialize, Serialize};

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// For people and models: the cause and, where there is one, the next step.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// No such file, folder, program or process.
    NotFound,
    /// Not permitted, or on a read-only file system.
    Denied,
    /// The request cannot work as it is: a bad pattern, a folder for a file, an edit with no single match.
    Invalid,
    /// Past a limit of size or number.
    TooLarge,
    NoSpace,
    /// The image has neither bash nor sh.
    NoShell,
    /// The `pids` cap allows no more processes.
    PidsCap,
    /// Nothing listens on the port.
    PortClosed,
    /// The operation was interrupted before it changed anything.
    Interrupted,
    /// The operation was meant for another boot, so its outcome is unknown.
    OtherBoot,
    /// A backend with a higher lease number has connected.
    Fenced,
    Other,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Invalid, message)
    }

    /// Describes a failure to `verb` a path.
    pub fn io(verb: &str, path: &str, error: &io::Error) -> Self {
        use io::ErrorKind as Io;
        let kind = match error.kind() {
            Io::NotFound => FaultKind::NotFound,
            Io::PermissionDenied | Io::ReadOnlyFilesystem => FaultKind::Denied,
            Io::StorageFull | Io::QuotaExceeded => FaultKind::NoSpace,
            Io::FileTooLarge | Io::ArgumentListTooLong => FaultKind::TooLarge,
            Io::IsADirectory | Io::NotADirectory | Io::AlreadyExists => FaultKind::Invalid,
            Io::InvalidInput | Io::InvalidFilename => FaultKind::Invalid,
            _ => FaultKind::Other,
        };
        let cause = error.to_string();
        let cause = cause.split(" (os error").next().unwrap_or_default();
        Self::new(kind, format!("cannot {verb} {path:?}: {cause}"))
    }
}
