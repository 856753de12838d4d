//! What a program sees of a cluster, and how its database is opened.

mod database;
mod node_gone;

use std::fmt;
use std::sync::Arc;

use outboard_cluster::Node;
use outboard_runtime::from_store;
use outboard_store as store;

pub use self::database::{DatabaseInfo, StoreCopy};
pub(crate) use self::database::{copy_store, database_of, open_store};
pub(crate) use self::node_gone::{delete_sandbox_on_gone_node, delete_session_on_gone_node};
use crate::{Error, backend::Backend};

/// The backends that share one PostgreSQL database, as one of them sees them.
///
/// Sessions need none of this. It is for a server, which must pass some requests on to other nodes.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) backend: Arc<Backend>,
    pub(crate) node: Arc<Node>,
}

impl Cluster {
    /// Tells the other nodes where this one takes requests.
    ///
    /// They then leave it its sessions and sandboxes for as long as it lives.
    pub async fn serve_at(&self, address: &str) -> Result<(), Error> {
        self.node.serve_at(address).await
    }

    /// The [address](Self::serve_at) of the other node that looks after this session or sandbox.
    /// `None` means that this one does, and it takes the session or sandbox if nobody has it.
    ///
    /// Only that node can use the sandbox, and update, fork or delete the session.
    pub async fn node_for(&self, id: &str) -> Result<Option<String>, Error> {
        let session = match id.starts_with("ses_") {
            true => self.backend.store.rows.session(id).await.map_err(from_store)?,
            false => None,
        };
        let sandbox = session.as_ref().map_or(id, |row| &row.sandbox);
        // The holder may die between the two questions.
        for _ in 0..2 {
            match self.backend.store.placement.claim(sandbox).await {
                Ok(_) | Err(store::Error::Missing) => return Ok(None),
                Err(store::Error::Owned) => {}
                Err(error) => return Err(from_store(error)),
            }
            if let Some(address) = self.node.cluster().address(sandbox).await.map_err(from_store)? {
                return Ok(Some(address));
            }
        }
        Err(from_store(store::Error::Owned))
    }

    /// Examines the database.
    pub async fn database(&self) -> Result<DatabaseInfo, Error> {
        self.node.cluster().health().await.map(DatabaseInfo::of).map_err(from_store)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}
