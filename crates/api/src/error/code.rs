use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ErrorKind;

/// Defines [`ErrorCode`] from rows of `(variant, name, usual kind, meaning)`.
macro_rules! error_codes {
    ($(($variant:ident, $name:literal, $kind:ident, $meaning:literal),)*) => {
        /// The cause of an [`Error`](crate::Error), or of a [`Problem`](crate::Problem) in a turn.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum ErrorCode {
            $(#[doc = $meaning] $variant,)*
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
    (InvalidInput, "invalid_input", Invalid, "A field, an argument or a setting is wrong."),
    (Unsupported, "unsupported", Invalid, "The harness or the kind of sandbox cannot do that."),
    (TooLarge, "too_large", TooLarge, "Input or output is past a limit of size."),
    (NotFound, "not_found", NotFound, "There is no such session, call, attachment or route."),

    // Starting a backend or a server
    (DataDir, "data_dir", Invalid, "The data folder cannot be opened, or a newer release wrote it."),
    (DatabaseUrl, "database_url", Invalid, "The database cannot be used with this URL."),
    (MissingKey, "missing_key", Invalid, "The model's provider has no key."),
    (Token, "token", Invalid, "The server's token cannot be used."),
    (NodeUrl, "node_url", Invalid, "The URL at which other nodes should reach this one cannot be used."),

    // Sessions
    (Busy, "busy", Conflict, "A turn or another operation is under way."),
    (NotWaiting, "not_waiting", Conflict, "The call is not waiting for this answer."),
    (Owned, "owned", Conflict, "Another process is running the session."),
    (Exists, "exists", Conflict, "Something with this id is stored already."),
    (SessionFailed, "session_failed", Conflict, "The session kept panicking, and takes no messages until it is resumed."),
    (IdempotencyConflict, "idempotency_conflict", Conflict, "The idempotency key was used for another request."),
    (OutcomeUnknown, "outcome_unknown", Conflict, "A crash or a stop cut the operation off, and it may have taken effect."),
    (QueueFull, "queue_full", TooMany, "Too many messages are waiting in the session."),
    (McpUnavailable, "mcp_unavailable", Dependency, "An MCP server cannot be reached."),

    // The backend
    (Closing, "closing", Unavailable, "The backend is shutting down."),
    (Overloaded, "overloaded", Unavailable, "The backend has no memory to spare for this, or the model's provider is overloaded."),
    (Interrupted, "interrupted", Unavailable, "The operation was interrupted, and can be tried again."),
    (Store, "store", Unavailable, "The database cannot be reached, or failed."),
    (NodeGone, "node_gone", Unavailable, "The sandbox is on a node that has left the cluster."),
    (NodeUnreachable, "node_unreachable", Unavailable, "The node that has the session or the sandbox does not answer."),
    (DiskFull, "disk_full", StorageFull, "The disk is full, and nothing was stored."),
    (Damaged, "damaged", Internal, "Stored data cannot be read."),
    (Internal, "internal", Internal, "A fault in Outboard."),

    // HTTP
    (BadJson, "bad_json", Invalid, "The request's body is not JSON."),
    (CutShort, "cut_short", Invalid, "The request's body ended early."),
    (Stalled, "stalled", Invalid, "The request's body stopped arriving."),
    (MethodNotAllowed, "method_not_allowed", Invalid, "The route does not take this method."),
    (Unauthorized, "unauthorized", Invalid, "The server's token is wrong, or the key of the model's provider is."),
    (TooManyStreams, "too_many_streams", TooMany, "The server has too many streams open."),
    (NotReady, "not_ready", Unavailable, "The server cannot store anything now."),
    (BadGateway, "bad_gateway", Dependency, "A program in the sandbox gave no valid answer to a proxied request."),
    (Unreachable, "unreachable", Unavailable, "The client cannot reach the server."),
    (Proxy, "proxy", Unavailable, "A proxy in front of the server answered in its place."),
    (Failed, "failed", Internal, "The client could not write a command's output."),

    // Sandboxes
    (SandboxNotFound, "sandbox_not_found", NotFound, "There is no such sandbox."),
    (FileNotFound, "file_not_found", NotFound, "There is no such file in the sandbox."),
    (ProcessNotFound, "process_not_found", NotFound, "There is no such background process."),
    (PermissionDenied, "permission_denied", Invalid, "The sandbox's user may not do that, or the path is read-only."),
    (SandboxOwned, "sandbox_owned", Conflict, "Another process holds the sandbox."),
    (SandboxForeign, "sandbox_foreign", Conflict, "The sandbox was made before its store was copied or moved."),
    (SandboxLost, "sandbox_lost", Conflict, "The sandbox's files were removed from outside."),
    (SandboxDetached, "sandbox_detached", Unavailable, "The process has detached from its sandboxes, as it is shutting down."),
    (RecordsUnavailable, "records_unavailable", Unavailable, "The sandbox's record could not be read or stored."),
    (SandboxUnavailable, "sandbox_unavailable", Dependency, "What this kind of sandbox needs is missing, such as Docker's daemon."),
    (SandboxStartFailed, "sandbox_start_failed", Dependency, "The sandbox did not start with these settings."),
    (SandboxSetupFailed, "sandbox_setup_failed", Dependency, "The checkout or the `setup` command failed."),
    (SandboxDisconnected, "sandbox_disconnected", Dependency, "The connection to the sandbox broke."),
    (SandboxFailed, "sandbox_failed", Dependency, "Any other failure of the sandbox."),
    (PortClosed, "port_closed", Dependency, "Nothing in the sandbox listens on the port."),
    (CommandFailed, "command_failed", Dependency, "A command that was checked did not succeed."),

    // Repositories
    (RepoUnreachable, "repo_unreachable", Invalid, "The repository did not answer, or is not there."),
    (RepoDenied, "repo_denied", Invalid, "The repository's token is missing, is wrong or lacks the right."),
    (UnknownRef, "unknown_ref", Invalid, "The repository has no such branch, tag or commit."),
    (PushRejected, "push_rejected", Conflict, "The branch has commits that the session lacks, or the server refused the push."),
    (PushIncomplete, "push_incomplete", Conflict, "The branch would lack work, or point to something that nobody can fetch."),
    (NothingToPush, "nothing_to_push", Conflict, "The branch would be the commit that the session started from."),
    (GitMissing, "git_missing", Dependency, "The backend or the sandbox has no `git`."),
    (MirrorLost, "mirror_lost", Dependency, "The starting commit is gone from the data folder and cannot be fetched again."),
    (WorkspaceFailed, "workspace_failed", Dependency, "Git failed in the sandbox, or its commits are malformed."),
    (RepoFailed, "repo_failed", Dependency, "Git or a file operation failed on the backend."),

    // Model providers
    (RateLimited, "rate_limited", Turn, "The provider limits the rate of requests."),
    (ProviderError, "provider_error", Turn, "The provider had a fault of its own."),
    (ConnectionFailed, "connection_failed", Turn, "The connection to the provider failed, stalled or was cut."),
    (MaxConcurrent, "max_concurrent", Turn, "The request waits, since `max_concurrent` others are open."),
    (Forbidden, "forbidden", Turn, "The provider's key lacks the right."),
    (QuotaExceeded, "quota_exceeded", Turn, "The account has no credit, or has reached a daily or monthly limit."),
    (SetupNeeded, "setup_needed", Turn, "A setting or the account must change before the provider answers."),
    (KeyCommandFailed, "key_command_failed", Turn, "The provider's `key_command` printed no key."),
    (ModelNotFound, "model_not_found", Turn, "The provider has no such model."),
    (RequestRefused, "request_refused", Turn, "The provider refuses the request."),
    (ImagesRefused, "images_refused", Turn, "The provider refuses the request's images."),
    (StaleReasoning, "stale_reasoning", Turn, "The provider refuses the reasoning of earlier replies."),
    (ContextOverflow, "context_overflow", Turn, "The prompt is too long for the model."),
    (BadResponse, "bad_response", Turn, "The provider's answer is malformed, or a server's answer to a client is."),
    (ReplyTooLarge, "reply_too_large", Turn, "The model's reply is past a limit of size."),

    // Turns
    (Cancelled, "cancelled", Turn, "The turn was cancelled."),
    (StepLimit, "step_limit", Turn, "The turn reached `limits.steps_per_turn`."),
    (TimeLimit, "time_limit", Turn, "The turn reached `limits.seconds_per_turn`."),
    (CostLimit, "cost_limit", Turn, "The session reached `limits.usd_per_session`."),
    (Refused, "refused", Turn, "The model or a filter declined."),
    (OutputLimit, "output_limit", Turn, "The model's replies kept being cut off at its output limit."),
    (EmptyReply, "empty_reply", Turn, "The model's replies kept being empty."),
    (InvalidToolCalls, "invalid_tool_calls", Turn, "The model's replies kept holding only calls that cannot be run."),
    (CompactionFailed, "compaction_failed", Turn, "The conversation could not be summarised."),
    (NoSummary, "no_summary", Turn, "The model's reply held no summary."),
    (NothingToCompact, "nothing_to_compact", Turn, "There is nothing to summarise yet."),
    (UnknownProvider, "unknown_provider", Turn, "The WebAssembly module was not given the provider of a queued message."),
    (Panic, "panic", Turn, "A panic in Outboard ended the turn."),
    (HarnessMissing, "harness_missing", Invalid, "The harness's program is not installed."),
    (HarnessFailed, "harness_failed", Dependency, "The harness could not be started, or reported an error."),
    (HarnessDied, "harness_died", Turn, "The harness's process ended during the turn."),
    (ModelFailed, "model_failed", Turn, "A harness reported that its model request failed."),
    (HookRefused, "hook_refused", Turn, "A hook refused a model request."),
    (HookFailed, "hook_failed", Turn, "A hook panicked or timed out, so a model request was not sent."),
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
