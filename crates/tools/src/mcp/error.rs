/// Why a server can't be used. The text names the cause and the next step, and holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its settings can't work, or name a variable that is not set.
    #[error("{0}")]
    Settings(String),
    /// It does not answer as it should.
    #[error("{0}")]
    Unavailable(String),
}

/// What went wrong on a connection, in words that follow the server's name.
#[cfg_attr(not(feature = "mcp"), expect(dead_code, reason = "only connections make most of them"))]
pub(super) enum Trouble {
    /// The server answered with an error.
    Refused(String),
    /// It may have acted, and its answer is of no use. The connection is sound.
    Unusable(String),
    /// The request never got there.
    Unreachable(String),
    /// The connection failed, and the request may have been carried out.
    Broken(String),
}
