use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// For programs.
    pub kind: FaultKind,
    /// For people and models: the cause and, where there is one, the next step.
    pub message: String,
}

/// The classes of [`Fault`].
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
    /// The disk is full.
    NoSpace,
    /// The image has neither bash nor sh.
    NoShell,
    /// The `pids` cap leaves no room for another process.
    PidsCap,
    /// Nothing listens on the port.
    PortClosed,
    /// The operation was interrupted before it changed anything.
    Interrupted,
    /// The operation was meant for another boot, so its outcome is unknown.
    OtherBoot,
    /// A backend with a higher lease number has connected.
    Fenced,
    /// Anything else.
    Other,
}

impl Fault {
    /// A fault of the given kind.
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// A fault of kind [`FaultKind::Invalid`].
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
            Io::IsADirectory
            | Io::NotADirectory
            | Io::InvalidInput
            | Io::InvalidFilename
            | Io::AlreadyExists => FaultKind::Invalid,
            _ => FaultKind::Other,
        };
        let cause = error.to_string();
        let cause = cause.split(" (os error").next().unwrap_or_default();
        Self::new(kind, format!("cannot {verb} {path:?}: {cause}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
