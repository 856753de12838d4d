//! What can go wrong, in the user's own option names.

use std::io;
use std::path::{Path, PathBuf};

use outboard_api::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to prepare, check out, compare or push a workspace. No message or `url` holds a token.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{option}` {problem}")]
    Invalid { option: &'static str, problem: String },
    #[error(
        "cannot reach the repository {url}: {detail}; check `repo.url`, and give `repo.token` if it is private"
    )]
    Unreachable { url: String, detail: String },
    /// The server wants a token, or another one.
    #[error("{url} refused access: {advice}")]
    Denied { url: String, advice: &'static str },
    #[error(
        "{url} has no branch, tag or commit `{reference}`; set `repo.ref` to one that exists{branches}"
    )]
    UnknownRef { url: String, reference: String, branches: String },
    #[error("`repo` needs the `git` program, which is not on the backend's PATH; install git")]
    GitMissing,
    #[error(
        "diff and push need `git` in the sandbox; install it with `sandbox.setup`, or choose a `sandbox.kind` or `sandbox.image` that has it"
    )]
    GitMissingInSandbox,
    #[error(
        "commit {commit} is no longer in the data folder and could not be fetched again ({cause})"
    )]
    MirrorLost { commit: String, cause: Box<Error> },
    #[error(
        "the branch `{branch}` has commits that this session lacks, and pushes are never forced; choose another `branch`"
    )]
    Diverged { branch: String },
    /// The server refused the push for a reason of its own, such as a protected branch.
    #[error("the repository refused the push to `{branch}`: {detail}")]
    PushRefused { branch: String, detail: String },
    /// The branch would be the commit that the session started from. Holds the reason.
    #[error("there is nothing to push: {0}")]
    NothingToPush(String),
    /// The branch would lack work, or point to something that nobody can fetch. Holds what that is.
    #[error("nothing was pushed, since {0}; the diff has the work")]
    Incomplete(String),
    #[error(
        "the {what} is larger than {megabytes} MB; delete large generated files or list them in .gitignore"
    )]
    TooLarge { what: &'static str, megabytes: u64 },
    /// The workspace is in no state for this, or sent back something invalid.
    #[error("cannot {action}: {detail}")]
    Workspace { action: &'static str, detail: String },
    #[error("git {command} failed on the backend: {detail}")]
    Git { command: &'static str, detail: String },
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Sandbox(#[from] outboard_sandbox::Error),
}

impl Error {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid { .. } => ErrorCode::InvalidInput,
            Self::Unreachable { .. } => ErrorCode::RepoUnreachable,
            Self::Denied { .. } => ErrorCode::RepoDenied,
            Self::UnknownRef { .. } => ErrorCode::UnknownRef,
            Self::GitMissing | Self::GitMissingInSandbox => ErrorCode::GitMissing,
            Self::MirrorLost { .. } => ErrorCode::MirrorLost,
            Self::Diverged { .. } | Self::PushRefused { .. } => ErrorCode::PushRejected,
            Self::NothingToPush(_) => ErrorCode::NothingToPush,
            Self::Incomplete(_) => ErrorCode::PushIncomplete,
            Self::TooLarge { .. } => ErrorCode::TooLarge,
            Self::Workspace { .. } => ErrorCode::WorkspaceFailed,
            Self::Git { .. } | Self::Io { .. } => ErrorCode::RepoFailed,
            Self::Sandbox(error) => error.error_code(),
        }
    }

    pub(crate) fn invalid(option: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { option, problem: problem.into() }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

impl From<Error> for outboard_api::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Sandbox(error) => error.into(),
            _ => Self::from_code(error.code(), error.to_string()),
        }
    }
}

/// Makes a program's error output into one short line that is safe to print.
pub(crate) fn one_line(error: &str) -> String {
    let lines =
        error.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    let lines: Vec<_> = lines.map(|line| line.trim_start_matches("fatal: ")).collect();
    lines.join(" ").chars().map(|c| if c.is_control() { ' ' } else { c }).take(600).collect()
}
