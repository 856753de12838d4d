use futures_util::future::BoxFuture;
use outboard_guest::protocol::{self, Request};

use super::{Match, Sandbox, entries};
use crate::{Found, Result};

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

impl Sandbox {
    /// Searches the workspace for a regular expression in ripgrep's syntax. [`Found::skipped`] names what it left
    /// out, such as ignored files.
    pub fn grep(&self, pattern: impl Into<String>) -> Grep {
        let pattern = pattern.into();
        let request = protocol::Grep { pattern, path: None, glob: None, limit: DEFAULT_LIMIT };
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
            let found = self.sandbox.query(Request::Grep(self.request)).await?;
            Ok(entries::found(found, Match::from_guest))
        })
    }
}

impl IntoFuture for Glob {
    type Output = Result<Found<String>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            Ok(entries::found(self.sandbox.query(Request::Glob(self.request)).await?, |path| path))
        })
    }
}
