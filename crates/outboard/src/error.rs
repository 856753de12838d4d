use outboard_store as store;

use crate::{Error, ErrorKind};

/// Keeps the store's error type out of the public API, which a `From` would not.
pub(crate) fn from_store(error: store::Error) -> Error {
    let (kind, code) = match error {
        store::Error::Open { .. } | store::Error::NewerFormat { .. } => {
            (ErrorKind::Invalid, "data_dir")
        }
        store::Error::Connect(_) => (ErrorKind::Invalid, "database_url"),
        store::Error::NodeGone => {
            let message = "this sandbox is on a node that is gone, and no other node can reach it; \
                           start that node again with its data folder, or delete the sandbox to go on with a fresh one";
            return Error::new(ErrorKind::Unavailable, "node_gone", message);
        }
        store::Error::Full => (ErrorKind::StorageFull, "disk_full"),
        store::Error::Owned | store::Error::Fenced => {
            let message = "another Outboard process is working on this session; wait for it, or \
                           have both use one `outboard serve`, with OUTBOARD_URL";
            return Error::conflict("owned", message);
        }
        store::Error::Closed => return Error::closed(),
        store::Error::Missing => {
            return Error::new(ErrorKind::NotFound, "not_found", "the session has been deleted");
        }
        store::Error::Exists => (ErrorKind::Conflict, "exists"),
        store::Error::Stale | store::Error::Database(_) => (ErrorKind::Unavailable, "store"),
    };
    Error::new(kind, code, error.to_string())
}
