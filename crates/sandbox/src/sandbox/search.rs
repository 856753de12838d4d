use futures_util::future::BoxFuture;
use outboard_guest::protocol;
use serde::{Deserialize, Serialize};

use super::{Found, Match, Sandbox};
use crate::{Result, machine::Live};

const DEFAULT_LIMIT: u32 = 1000;

/// A search for lines that runs when it is awaited.
#[must_use = "the search only runs when this is awaited"]
pub struct Grep {
    sandbox: Sandbox,
    request: protocol::Grep,
}

/// A search for files that runs when it is awaited.
#[must_use = "the search only runs when this is awaited"]
pub struct Glob {
    sandbox: Sandbox,
    request: protocol::Glob,
}

/// The paths that a search passed over for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Skipped {
    /// Why.
    pub reason: SkipReason,
    /// How many there are.
    pub count: u64,
    /// Up to ten of them. A folder's ends in a slash.
    pub paths: Vec<String>,
}

/// Why a search passed over a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// A binary file that matches. Searching it by name gives its lines.
    BinaryMatch,
    /// A folder whose name matches.
    FolderMatch,
    /// An ignored file whose name matches.
    IgnoredMatch,
    /// It could not be read.
    Unreadable,
    /// A binary file of over 8 MiB, or a file with a line of over 32 MiB.
    TooLarge,
    /// The folder that the pattern starts with is not there.
    Missing,
    /// No file in this folder matches [`Grep::glob`].
    Filtered,
    /// An ignore rule covers it, and git does not track it.
    Ignored,
    /// A link to a folder, or to nothing.
    Link,
    /// A PDF or an archive, whose text is compressed.
    Compressed,
}

impl Skipped {
    pub(super) fn from_guest(
        protocol::Skipped { reason, count, paths }: protocol::Skipped,
    ) -> Self {
        let reason = match reason {
            protocol::SkipReason::BinaryMatch => SkipReason::BinaryMatch,
            protocol::SkipReason::FolderMatch => SkipReason::FolderMatch,
            protocol::SkipReason::IgnoredMatch => SkipReason::IgnoredMatch,
            protocol::SkipReason::Unreadable => SkipReason::Unreadable,
            protocol::SkipReason::TooLarge => SkipReason::TooLarge,
            protocol::SkipReason::Missing => SkipReason::Missing,
            protocol::SkipReason::Filtered => SkipReason::Filtered,
            protocol::SkipReason::Ignored => SkipReason::Ignored,
            protocol::SkipReason::Link => SkipReason::Link,
            protocol::SkipReason::Compressed => SkipReason::Compressed,
        };
        Self { reason, count, paths }
    }
}

impl Sandbox {
    /// Searches the workspace for a regular expression in ripgrep's syntax. [`Found::skipped`] names what it left
    /// out, such as ignored files.
    pub fn grep(&self, pattern: impl Into<String>) -> Grep {
        let request = protocol::Grep {
            pattern: pattern.into(),
            path: None,
            glob: None,
            limit: DEFAULT_LIMIT,
        };
        Grep { sandbox: self.clone(), request }
    }

    /// Finds files by a pattern such as `src/**/*.rs`, leaving out ignored ones.
    pub fn glob(&self, pattern: impl Into<String>) -> Glob {
        let request = protocol::Glob { pattern: pattern.into(), limit: DEFAULT_LIMIT };
        Glob { sandbox: self.clone(), request }
    }
}

impl Grep {
    /// Searches only this file or folder.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.request.path = Some(path.into());
        self
    }

    /// Searches only files that match, such as `*.rs`.
    pub fn glob(mut self, glob: impl Into<String>) -> Self {
        self.request.glob = Some(glob.into());
        self
    }

    /// Stops after this many matches. Default: 1000.
    pub fn limit(mut self, limit: u32) -> Self {
        self.request.limit = limit;
        self
    }
}

impl Glob {
    /// Stops after this many files. Default: 1000.
    pub fn limit(mut self, limit: u32) -> Self {
        self.request.limit = limit;
        self
    }
}

impl IntoFuture for Grep {
    type Output = Result<Found<Match>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let request = &self.request;
            let send = |machine: Live| async move { machine.grep(request.clone()).await };
            Ok(Found::from_guest(self.sandbox.read(send).await?, Match::from_guest))
        })
    }
}

impl IntoFuture for Glob {
    type Output = Result<Found<String>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let request = &self.request;
            let send = |machine: Live| async move { machine.glob(request.clone()).await };
            Ok(Found::from_guest(self.sandbox.read(send).await?, |path| path))
        })
    }
}
