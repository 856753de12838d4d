//! What can go wrong, in the user's own option names.

use std::io;
use std::path::{Path, PathBuf};

/// A failure to prepare, check out, compare or push a workspace. No message holds a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option has a value that cannot be used.
    #[error("`{option}` {problem}")]
    Invalid {
        /// The option, as the user spells it.
        option: &'static str,
        /// What is wrong with it, and what to give instead.
        problem: String,
    },
    /// The repository did not answer, or is not there.
    #[error(
        "cannot reach the repository {url}: {detail}; check `repo.url`, and give `repo.token` if it is private"
    )]
    Unreachable {
        /// The URL, without credentials.
        url: String,
        /// What git said.
        detail: String,
    },
    /// The server wants a token, or another one.
    #[error("{url} refused access: {advice}")]
    Denied {
        /// The URL, without credentials.
        url: String,
        /// What to do about it.
        advice: &'static str,
    },
    /// The repository has no such branch, tag or commit.
    #[error(
        "{url} has no branch, tag or commit `{reference}`; set `repo.ref` to one that exists{branches}"
    )]
    UnknownRef {
        /// The URL, without credentials.
        url: String,
        /// What was asked for.
        reference: String,
        /// Some branches that do exist, ready to print.
        branches: String,
    },
    /// The backend has no `git` program.
    #[error("`repo` needs the `git` program, which is not on the backend's PATH; install git")]
    GitMissing,
    /// The sandbox has no `git` program.
    #[error(
        "diff and push need `git` in the sandbox; install it with `sandbox.setup`, or choose a `sandbox.kind` or `sandbox.image` that has it"
    )]
    GitMissingInSandbox,
    /// The session's commit is no longer in the data folder and could not be fetched again.
    #[error(
        "commit {commit} is no longer in the data folder and could not be fetched again ({cause})"
    )]
    MirrorLost {
        /// The commit that the session started from.
        commit: String,
        /// Why the fetch failed.
        cause: Box<Error>,
    },
    /// The branch has commits that the agent's work lacks.
    #[error(
        "the branch `{branch}` has commits that this session lacks, and pushes are never forced; choose another `branch`"
    )]
    Diverged {
        /// The branch that was to be pushed.
        branch: String,
    },
    /// The server refused the push for a reason of its own, such as a protected branch.
    #[error("the repository refused the push to `{branch}`: {detail}")]
    PushRefused {
        /// The branch that was to be pushed.
        branch: String,
        /// What the server said.
        detail: String,
    },
    /// The branch would be the commit that the session started from. Holds the reason.
    #[error("there is nothing to push: {0}")]
    NothingToPush(String),
    /// The branch would lack work, or point to something that nobody can fetch. Holds what that is.
    #[error("nothing was pushed, since {0}; the diff has the work")]
    Incomplete(String),
    /// A patch or bundle is past its limit.
    #[error(
        "the {what} is larger than {megabytes} MB; delete large generated files or list them in .gitignore"
    )]
    TooLarge {
        /// `patch` or `bundle`.
        what: &'static str,
        /// The limit.
        megabytes: u64,
    },
    /// The workspace is in no state for this, or sent back something unsound.
    #[error("cannot {action}: {detail}")]
    Workspace {
        /// What was tried.
        action: &'static str,
        /// Why it failed.
        detail: String,
    },
    /// Git failed on the backend's own files.
    #[error("git {command} failed on the backend: {detail}")]
    Git {
        /// The subcommand.
        command: &'static str,
        /// What git said.
        detail: String,
    },
    /// A file on the backend could not be read or written.
    #[error("cannot use {}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// The sandbox failed.
    #[error(transparent)]
    Sandbox(#[from] outboard_sandbox::Error),
}

impl Error {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid { .. } => "invalid_input",
            Self::Unreachable { .. } => "repo_unreachable",
            Self::Denied { .. } => "repo_denied",
            Self::UnknownRef { .. } => "unknown_ref",
            Self::GitMissing | Self::GitMissingInSandbox => "git_missing",
            Self::MirrorLost { .. } => "mirror_lost",
            Self::Diverged { .. } | Self::PushRefused { .. } => "push_rejected",
            Self::NothingToPush(_) => "nothing_to_push",
            Self::Incomplete(_) => "push_incomplete",
            Self::TooLarge { .. } => "too_large",
            Self::Workspace { .. } => "workspace_failed",
            Self::Git { .. } | Self::Io { .. } => "repo_failed",
            Self::Sandbox(error) => error.code(),
        }
    }

    /// Whether the caller can put it right by changing the request or the workspace.
    pub fn is_bad_input(&self) -> bool {
        !matches!(
            self,
            Self::MirrorLost { .. } | Self::Git { .. } | Self::Io { .. } | Self::Sandbox(_)
        )
    }

    pub(crate) fn invalid(option: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { option, problem: problem.into() }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

/// Makes a program's complaint into one short line that is safe to print.
pub(crate) fn one_line(complaint: &str) -> String {
    let lines = complaint
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    let lines: Vec<_> = lines.map(|line| line.trim_start_matches("fatal: ")).collect();
    lines.join(" ").chars().map(|c| if c.is_control() { ' ' } else { c }).take(600).collect()
}
