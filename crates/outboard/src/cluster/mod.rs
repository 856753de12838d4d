//! What a program sees of a cluster, and how its database is opened.

mod database;
mod handle;
mod node_gone;

pub use self::database::{DatabaseInfo, StoreCopy};
pub(crate) use self::database::{copy_store, database_of, open_store};
pub use self::handle::Cluster;
pub(crate) use self::node_gone::{delete_sandbox_on_gone_node, delete_session_on_gone_node};
