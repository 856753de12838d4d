use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ErrorKind;

/// Defines [`ErrorCode`] from rows of `Variant = (name, usual kind)`.
macro_rules! error_codes {
    ($($(#[$doc:meta])* $variant:ident = ($name:literal, $kind:ident),)*) => {
        /// The cause of an [`Error`](crate::Error), or of a [`Problem`](crate::Problem) in a turn.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* $variant,)*
            /// A code from a later release, or of your own. [`Error::code`](crate::Error::code) has its name.
            #[serde(other)]
            Unknown,
        }

        impl ErrorCode {
            /// Every code but [`ErrorCode::Unknown`].
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in the HTTP API and in events, which never changes.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Unknown => "unknown",
                }
            }

            /// The usual kind of an error with this code. Whatever ends a turn is an [`ErrorKind::Turn`].
            pub fn kind(self) -> ErrorKind {
                match self {
                    $(Self::$variant => ErrorKind::$kind,)*
                    Self::Unknown => ErrorKind::Internal,
                }
            }
        }
    };
}

error_codes! {
    // Input
    /// A field, an argument or a setting is wrong.
    InvalidInput = ("invalid_input", Invalid),
    /// The harness or the kind of sandbox cannot do that.
    Unsupported = ("unsupported", Invalid),
    /// Input or output is past a limit of size.
    TooLarge = ("too_large", TooLarge),
    /// There is no such session, call, attachment or route.
    NotFound = ("not_found", NotFound),

    // Starting a backend or a server
    /// The data folder cannot be opened, or a newer release wrote it.
    DataDir = ("data_dir", Invalid),
    /// The database cannot be used with this URL.
    DatabaseUrl = ("database_url", Invalid),
    /// The model's provider has no key.
    MissingKey = ("missing_key", Invalid),
    /// The server's token cannot be used.
    Token = ("token", Invalid),
    /// The URL at which other nodes should reach this one cannot be used.
    NodeUrl = ("node_url", Invalid),

    // Sessions
    /// A turn or another operation is under way.
    Busy = ("busy", Conflict),
    /// The call is not waiting for this answer.
    NotWaiting = ("not_waiting", Conflict),
    /// Another process is running the session.
    Owned = ("owned", Conflict),
    /// Something with this id is stored already.
    Exists = ("exists", Conflict),
    /// The session kept panicking, and takes no messages until it is resumed.
    SessionFailed = ("session_failed", Conflict),
    /// The idempotency key was used for another request.
    IdempotencyConflict = ("idempotency_conflict", Conflict),
    /// A crash or a stop cut the operation off, and it may have taken effect.
    OutcomeUnknown = ("outcome_unknown", Conflict),
    /// Too many messages are waiting in the session.
    QueueFull = ("queue_full", TooMany),
    /// An MCP server cannot be reached.
    McpUnavailable = ("mcp_unavailable", Dependency),

    // The backend
    /// The backend is shutting down.
    Closing = ("closing", Unavailable),
    /// The backend has no memory to spare for this, or the model's provider is overloaded.
    Overloaded = ("overloaded", Unavailable),
    /// The operation was interrupted, and can be tried again.
    Interrupted = ("interrupted", Unavailable),
    /// The database cannot be reached, or failed.
    Store = ("store", Unavailable),
    /// The sandbox is on a node that has left the cluster.
    NodeGone = ("node_gone", Unavailable),
    /// The node that has the session or the sandbox does not answer.
    NodeUnreachable = ("node_unreachable", Unavailable),
    /// The disk is full, and nothing was stored.
    DiskFull = ("disk_full", StorageFull),
    /// Stored data cannot be read.
    Damaged = ("damaged", Internal),
    /// A fault in Outboard.
    Internal = ("internal", Internal),

    // HTTP
    /// The request's body is not JSON.
    BadJson = ("bad_json", Invalid),
    /// The request's body ended early.
    CutShort = ("cut_short", Invalid),
    /// The request's body stopped arriving.
    Stalled = ("stalled", Invalid),
    /// The route does not take this method.
    MethodNotAllowed = ("method_not_allowed", Invalid),
    /// The server's token is wrong, or the key of the model's provider is.
    Unauthorized = ("unauthorized", Invalid),
    /// The server has too many streams open.
    TooManyStreams = ("too_many_streams", TooMany),
    /// The server cannot store anything now.
    NotReady = ("not_ready", Unavailable),
    /// A program in the sandbox gave no valid answer to a proxied request.
    BadGateway = ("bad_gateway", Dependency),
    /// The client cannot reach the server.
    Unreachable = ("unreachable", Unavailable),
    /// A proxy in front of the server answered in its place.
    Proxy = ("proxy", Unavailable),
    /// The client could not write a command's output.
    Failed = ("failed", Internal),

    // Sandboxes
    /// There is no such sandbox.
    SandboxNotFound = ("sandbox_not_found", NotFound),
    /// There is no such file in the sandbox.
    FileNotFound = ("file_not_found", NotFound),
    /// There is no such background process.
    ProcessNotFound = ("process_not_found", NotFound),
    /// The sandbox's user may not do that, or the path is read-only.
    PermissionDenied = ("permission_denied", Invalid),
    /// Another process holds the sandbox.
    SandboxOwned = ("sandbox_owned", Conflict),
    /// The sandbox was made before its store was copied or moved.
    SandboxForeign = ("sandbox_foreign", Conflict),
    /// The sandbox's files were removed from outside.
    SandboxLost = ("sandbox_lost", Conflict),
    /// The process has detached from its sandboxes, as it is shutting down.
    SandboxDetached = ("sandbox_detached", Unavailable),
    /// The sandbox's record could not be read or stored.
    RecordsUnavailable = ("records_unavailable", Unavailable),
    /// What this kind of sandbox needs is missing, such as Docker's daemon.
    SandboxUnavailable = ("sandbox_unavailable", Dependency),
    /// The sandbox did not start with these settings.
    SandboxStartFailed = ("sandbox_start_failed", Dependency),
    /// The checkout or the `setup` command failed.
    SandboxSetupFailed = ("sandbox_setup_failed", Dependency),
    /// The connection to the sandbox broke.
    SandboxDisconnected = ("sandbox_disconnected", Dependency),
    /// Any other failure of the sandbox.
    SandboxFailed = ("sandbox_failed", Dependency),
    /// Nothing in the sandbox listens on the port.
    PortClosed = ("port_closed", Dependency),
    /// A command that was checked did not succeed.
    CommandFailed = ("command_failed", Dependency),

    // Repositories
    /// The repository did not answer, or is not there.
    RepoUnreachable = ("repo_unreachable", Invalid),
    /// The repository's token is missing, is wrong or lacks the right.
    RepoDenied = ("repo_denied", Invalid),
    /// The repository has no such branch, tag or commit.
    UnknownRef = ("unknown_ref", Invalid),
    /// The branch has commits that the session lacks, or the server refused the push.
    PushRejected = ("push_rejected", Conflict),
    /// The branch would lack work, or point to something that nobody can fetch.
    PushIncomplete = ("push_incomplete", Conflict),
    /// The branch would be the commit that the session started from.
    NothingToPush = ("nothing_to_push", Conflict),
    /// The backend or the sandbox has no `git`.
    GitMissing = ("git_missing", Dependency),
    /// The starting commit is gone from the data folder and cannot be fetched again.
    MirrorLost = ("mirror_lost", Dependency),
    /// Git failed in the sandbox, or its commits are malformed.
    WorkspaceFailed = ("workspace_failed", Dependency),
    /// Git or a file operation failed on the backend.
    RepoFailed = ("repo_failed", Dependency),

    // Model providers
    /// The provider limits the rate of requests.
    RateLimited = ("rate_limited", Turn),
    /// The provider had a fault of its own.
    ProviderError = ("provider_error", Turn),
    /// The connection to the provider failed, stalled or was cut.
    ConnectionFailed = ("connection_failed", Turn),
    /// The request waits, since `max_concurrent` others are open.
    MaxConcurrent = ("max_concurrent", Turn),
    /// The provider's key lacks the right.
    Forbidden = ("forbidden", Turn),
    /// The account has no credit, or has reached a daily or monthly limit.
    QuotaExceeded = ("quota_exceeded", Turn),
    /// A setting or the account must change before the provider answers.
    SetupNeeded = ("setup_needed", Turn),
    /// The provider's `key_command` printed no key.
    KeyCommandFailed = ("key_command_failed", Turn),
    /// The provider has no such model.
    ModelNotFound = ("model_not_found", Turn),
    /// The provider refuses the request.
    RequestRefused = ("request_refused", Turn),
    /// The provider refuses the request's images.
    ImagesRefused = ("images_refused", Turn),
    /// The provider refuses the reasoning of earlier replies.
    StaleReasoning = ("stale_reasoning", Turn),
    /// The prompt is too long for the model.
    ContextOverflow = ("context_overflow", Turn),
    /// The provider's answer is malformed, or a server's answer to a client is.
    BadResponse = ("bad_response", Turn),
    /// The model's reply is past a limit of size.
    ReplyTooLarge = ("reply_too_large", Turn),

    // Turns
    /// The turn was cancelled.
    Cancelled = ("cancelled", Turn),
    /// The turn reached `limits.steps_per_turn`.
    StepLimit = ("step_limit", Turn),
    /// The turn reached `limits.seconds_per_turn`.
    TimeLimit = ("time_limit", Turn),
    /// The session reached `limits.usd_per_session`.
    CostLimit = ("cost_limit", Turn),
    /// The model or a filter declined.
    Refused = ("refused", Turn),
    /// The model's replies kept being cut off at its output limit.
    OutputLimit = ("output_limit", Turn),
    /// The model's replies kept being empty.
    EmptyReply = ("empty_reply", Turn),
    /// The model's replies kept holding only calls that cannot be run.
    InvalidToolCalls = ("invalid_tool_calls", Turn),
    /// The conversation could not be summarised.
    CompactionFailed = ("compaction_failed", Turn),
    /// The model's reply held no summary.
    NoSummary = ("no_summary", Turn),
    /// There is nothing to summarise yet.
    NothingToCompact = ("nothing_to_compact", Turn),
    /// The WebAssembly module was not given the provider of a queued message.
    UnknownProvider = ("unknown_provider", Turn),
    /// A panic in Outboard ended the turn.
    Panic = ("panic", Turn),
    /// The harness's program is not installed.
    HarnessMissing = ("harness_missing", Invalid),
    /// The harness could not be started, or reported an error.
    HarnessFailed = ("harness_failed", Dependency),
    /// The harness's process ended during the turn.
    HarnessDied = ("harness_died", Turn),
    /// A harness reported that its model request failed.
    ModelFailed = ("model_failed", Turn),
    /// A hook refused a model request.
    HookRefused = ("hook_refused", Turn),
    /// A hook panicked or timed out, so a model request was not sent.
    HookFailed = ("hook_failed", Turn),
}

impl ErrorCode {
    /// The code with this name, or [`ErrorCode::Unknown`].
    pub fn from_name(name: &str) -> Self {
        Self::ALL.iter().copied().find(|code| code.as_str() == name).unwrap_or(Self::Unknown)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl From<ErrorCode> for Cow<'static, str> {
    fn from(code: ErrorCode) -> Self {
        code.as_str().into()
    }
}

impl From<ErrorCode> for String {
    fn from(code: ErrorCode) -> Self {
        code.as_str().into()
    }
}
