/// Why a server can't be used. The text names the cause and the next step, and holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub enum Error {
    /// Its settings can't work, or name a variable that is not set.
    Settings(String),
    /// It does not answer as it should.
    Unavailable(String),
}

/// What went wrong on a connection, in words that follow the server's name.
#[cfg_attr(not(feature = "mcp"), expect(dead_code, reason = "only connections make most of them"))]
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) enum Failure {
    /// The server answered with an error.
    Refused(String),
    /// It may have acted, and its answer is of no use. The connection still works.
    Unusable(String),
    /// The request never got there.
    Unreachable(String),
    /// The connection failed, and the request may have been carried out.
    Broken(String),
}

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;
