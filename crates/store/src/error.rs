use std::path::PathBuf;

/// Why the store refused. A write that fails changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The data folder or the database in it can't be used.
    #[error("cannot open {}: {cause}", path.display())]
    Open {
        /// The folder or file.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// The database's URL, or what it leads to, can't be used. The text names the cause and the fix.
    #[error("{0}")]
    Connect(String),
    /// A later release wrote the database.
    #[error(
        "the database has format {found} and this release reads up to format {supported}; upgrade Outboard"
    )]
    NewerFormat {
        /// The format on disk.
        found: u32,
        /// The newest that this release knows.
        supported: u32,
    },
    /// There is no room for the write.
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
    /// The store was closed.
    #[error("the store is closed")]
    Closed,
    /// Any other failure of the database, such as its being out of reach. Alone among these, it
    /// may come of a write that was stored.
    #[error("the database failed: {0}")]
    Database(String),
}
