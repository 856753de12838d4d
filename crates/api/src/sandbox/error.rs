use super::Kind;
use crate::{ErrorCode, ErrorKind};

/// The result of anything that a sandbox does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The text names the cause and the next step; [`Error::code`] is for programs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is wrong: a bad pattern, a folder for a file, an edit with no single match.
    #[error("{0}")]
    Invalid(String),
    /// This kind of sandbox cannot do that. `Sandbox::supports` tells beforehand.
    #[error("the {kind} sandbox does not support {what}; {advice}")]
    #[non_exhaustive]
    Unsupported {
        /// The kind that was asked.
        kind: Kind,
        /// The setting or operation.
        what: String,
        /// What to do instead.
        advice: String,
    },
    /// No sandbox has this id, or it has been deleted.
    #[error("there is no sandbox {0}")]
    NotFound(String),
    /// Another live process holds the sandbox with this id.
    #[error(
        "sandbox {0} is in use by another process; wait for it, or have both use one `outboard serve`, with \
         OUTBOARD_URL"
    )]
    Owned(String),
    /// The store is a copy or has been moved, and the sandbox with this id is the original's until it is adopted.
    #[error(
        "sandbox {0} was made before this store was copied or moved, so the original may be using it; if the \
         original is gone for good, run `outboard sandbox unknown adopt --all`, and otherwise delete the \
         sandbox here, which leaves its files to the original"
    )]
    Foreign(String),
    /// What this kind needs is missing or refuses: a daemon, namespaces, a key, a quota.
    #[error("{0}")]
    Unavailable(String),
    /// The sandbox could not be started with these settings, such as its image.
    #[error("the sandbox did not start: {0}")]
    StartFailed(String),
    /// The provisioner or the `setup` command failed. The next use tries again.
    #[error("the sandbox could not be set up: {0}")]
    SetupFailed(String),
    /// The sandbox's disk is gone. This is reported once; the next use starts with a fresh one.
    #[error(
        "the sandbox was removed from outside and its files are lost; its next use starts a fresh one"
    )]
    Lost,
    /// The sandbox stopped while the operation was under way. It is not run again.
    #[error(
        "the sandbox stopped during this operation, so its outcome is unknown; check what it did before repeating it"
    )]
    OutcomeUnknown,
    /// The operation was interrupted before it changed anything.
    #[error("the operation was interrupted before it changed anything")]
    Interrupted,
    /// This process has detached from its sandboxes. Their commands go on.
    #[error(
        "this process has let go of its sandboxes, as it is shutting down; try again when it is back"
    )]
    Detached,
    /// The connection to the sandbox broke.
    #[error("the connection to the sandbox broke: {0}")]
    Disconnected(String),
    /// A file operation was refused.
    #[error("{message}")]
    #[non_exhaustive]
    File {
        /// The class of failure.
        problem: FileProblem,
        /// The cause, with the path.
        message: String,
    },
    /// The sandbox has no background process with this id.
    #[error("there is no process {0} in this sandbox")]
    ProcessNotFound(String),
    /// Nothing in the sandbox accepts connections on this port.
    #[error("nothing in the sandbox is listening on port {0}")]
    PortClosed(u16),
    /// A command that was `check`ed did not succeed.
    #[error("{message}")]
    #[non_exhaustive]
    CommandFailed {
        /// Its exit code.
        exit_code: i32,
        /// How it ended, and the end of its output.
        message: String,
    },
    /// Input or output is past a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The sandbox's record could not be read or written.
    #[error("the sandbox's record could not be read or stored: {0}")]
    Records(String),
    /// Like [`Error::Records`], where the records are in a backend's store.
    #[error("the sandbox's record could not be read or stored: {0}")]
    Store(crate::Error),
    /// Something failed, and so did cleaning up after it.
    #[error("{first} (cleaning up failed too: {clean_up})")]
    #[non_exhaustive]
    CleanUp {
        /// What went wrong first.
        first: Box<Error>,
        /// Why cleaning up failed.
        clean_up: Box<Error>,
    },
    /// Any other failure of the sandbox or of the system beneath it.
    #[error("{0}")]
    Failed(String),
}

/// Why a file operation was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileProblem {
    /// The path does not exist.
    NotFound,
    /// The sandbox's user may not do that, or the path is read-only.
    Denied,
    /// The disk is full.
    NoSpace,
}

impl Error {
    /// A name for the failure that never changes.
    pub fn code(&self) -> &'static str {
        self.error_code().as_str()
    }

    /// [`Error::code`] as an enum, to match on.
    pub fn error_code(&self) -> ErrorCode {
        match self {
            Self::Invalid(_) => ErrorCode::InvalidInput,
            Self::Unsupported { .. } => ErrorCode::Unsupported,
            Self::NotFound(_) => ErrorCode::SandboxNotFound,
            Self::Owned(_) => ErrorCode::SandboxOwned,
            Self::Foreign(_) => ErrorCode::SandboxForeign,
            Self::Unavailable(_) => ErrorCode::SandboxUnavailable,
            Self::StartFailed(_) => ErrorCode::SandboxStartFailed,
            Self::SetupFailed(_) => ErrorCode::SandboxSetupFailed,
            Self::Lost => ErrorCode::SandboxLost,
            Self::OutcomeUnknown => ErrorCode::OutcomeUnknown,
            Self::Interrupted => ErrorCode::Interrupted,
            Self::Detached => ErrorCode::SandboxDetached,
            Self::Disconnected(_) => ErrorCode::SandboxDisconnected,
            Self::File { problem, .. } => match problem {
                FileProblem::NotFound => ErrorCode::FileNotFound,
                FileProblem::Denied => ErrorCode::PermissionDenied,
                FileProblem::NoSpace => ErrorCode::DiskFull,
            },
            Self::ProcessNotFound(_) => ErrorCode::ProcessNotFound,
            Self::PortClosed(_) => ErrorCode::PortClosed,
            Self::CommandFailed { .. } => ErrorCode::CommandFailed,
            Self::TooLarge(_) => ErrorCode::TooLarge,
            Self::Records(_) | Self::Store(_) => ErrorCode::RecordsUnavailable,
            Self::CleanUp { first, .. } => first.error_code(),
            Self::Failed(_) => ErrorCode::SandboxFailed,
        }
    }

    /// Whether the sandbox, file or process that was named does not exist.
    pub fn is_not_found(&self) -> bool {
        !matches!(self, Self::CleanUp { .. }) && self.error_code().kind() == ErrorKind::NotFound
    }

    /// Whether the request is at fault, so that repeating it unchanged will not help.
    pub fn is_bad_input(&self) -> bool {
        matches!(
            self,
            Self::Invalid(_) | Self::Unsupported { .. } | Self::File { .. } | Self::TooLarge(_)
        )
    }

    /// An [`Error::File`].
    pub fn file(problem: FileProblem, message: impl Into<String>) -> Self {
        Self::File { problem, message: message.into() }
    }

    /// An [`Error::Unsupported`].
    pub fn unsupported(kind: Kind, what: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Unsupported { kind, what: what.into(), advice: advice.into() }
    }

    /// Adds the outcome of cleaning up, without hiding this error.
    #[doc(hidden)]
    pub fn after_clean_up(self, clean_up: Result<()>) -> Self {
        match clean_up {
            Ok(()) => self,
            Err(clean_up) => Self::CleanUp { first: Box::new(self), clean_up: Box::new(clean_up) },
        }
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        use ErrorCode::{DiskFull, NodeGone};
        let kind = match error {
            Error::Store(cause) if matches!(cause.error_code(), DiskFull | NodeGone) => {
                return cause;
            }
            Error::Interrupted | Error::CleanUp { .. } => ErrorKind::Dependency,
            _ => error.error_code().kind(),
        };
        Self::new(kind, error.error_code(), error.to_string())
    }
}
