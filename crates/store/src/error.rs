use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A write that fails changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The data folder or the database in it can't be used.
    #[error("cannot open {}: {cause}", path.display())]
    Open { path: PathBuf, cause: String },
    /// The database's URL, or what it leads to, can't be used. The text names the cause and the fix.
    #[error("{0}")]
    Connect(String),
    /// A later release wrote the database.
    #[error(
        "the database has format {found} and this release reads up to format {supported}; upgrade Outboard"
    )]
    NewerFormat { found: u32, supported: u32 },
    #[error("the disk that holds the data folder is full; free some space and try again")]
    Full,
    /// Another live backend holds the lease.
    #[error("another process is working on it")]
    Owned,
    /// No live node reaches the sandbox's place.
    #[error("the node that has its sandbox is gone")]
    NodeGone,
    /// The write's lease has been taken over.
    #[error("another process has taken it over")]
    Fenced,
    /// The journal or inbox is not as the writer believed.
    #[error("the journal has changed since it was loaded")]
    Stale,
    /// The id or key is taken.
    #[error("it exists already")]
    Exists,
    /// The session or sandbox does not exist.
    #[error("it does not exist")]
    Missing,
    #[error("the store is closed")]
    Closed,
    /// Any other failure of the database, such as a lost connection. Only with this error
    /// may a write have been stored after all.
    #[error("the database failed: {0}")]
    Database(String),
}
