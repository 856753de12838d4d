//! One backend among several that share PostgreSQL.
//!
//! The database decides who holds what. A node adds only three things: it says which sandboxes it
//! can reach, it leaves requests for whichever node holds a session, and it passes on live updates.

mod database;
mod delivery;
mod gossip;
mod handle;
mod places;
mod stranded;
mod tenure;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use outboard_store::{self as store, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::database::{DatabaseInfo, StoreCopy};
pub(crate) use self::database::{copy_store, database_of};
pub(crate) use self::delivery::deliver;
pub(crate) use self::gossip::{Gossip, attend};
pub use self::handle::Cluster;
pub(crate) use self::places::{Reach, folder_place};
pub(crate) use self::stranded::{give_up_sandbox, give_up_session};
pub(crate) use self::tenure::Tenure;
use self::tenure::Tenures;
use crate::Error;

use crate::error::from_store;

/// How long to leave a database that is away before asking it again.
pub(crate) const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Node {
    store: Arc<dyn Store>,
    /// The place of the sandboxes that are in this node's data folder.
    folder: String,
    announced: tokio::sync::Mutex<Announced>,
    /// The sessions that other nodes follow, and until when that is believed.
    watched: Mutex<HashMap<String, Instant>>,
    /// Changes when another node leaves, since there may then be work to take.
    pub vacancies: watch::Sender<()>,
    pub tenures: Tenures,
}

#[derive(Clone, Default)]
struct Announced {
    address: Option<String>,
    /// The place of the containers of this node's Docker daemon.
    daemon: Option<String>,
}

impl Node {
    /// `None` if the store is not shared between machines.
    pub(crate) async fn join(
        store: &Arc<dyn Store>,
        data_dir: &Path,
    ) -> Result<Option<Arc<Self>>, Error> {
        if store.cluster().is_none() {
            return Ok(None);
        }
        let node = Self {
            store: store.clone(),
            folder: folder_place(data_dir).await?,
            announced: Default::default(),
            watched: Mutex::default(),
            tenures: Tenures::default(),
            vacancies: watch::Sender::new(()),
        };
        node.announce(|_| {}).await.map_err(from_store)?;
        Ok(Some(Arc::new(node)))
    }

    pub(crate) fn cluster(&self) -> &dyn store::Cluster {
        self.store.cluster().expect("a node is made only for a store with a cluster")
    }

    async fn announce(&self, change: impl FnOnce(&mut Announced)) -> Result<(), store::Error> {
        let mut announced = self.announced.lock().await;
        let mut next = announced.clone();
        change(&mut next);
        let places = next.daemon.iter().chain([&self.folder]).cloned().collect();
        self.cluster().register(next.address.clone(), places).await?;
        *announced = next;
        Ok(())
    }
}

/// Opens PostgreSQL.
#[cfg(feature = "postgres")]
pub(crate) async fn open_store(url: &str) -> Result<Arc<dyn Store>, Error> {
    Ok(Arc::new(store::PostgresStore::open(url).await.map_err(from_store)?))
}

#[cfg(not(feature = "postgres"))]
pub(crate) async fn open_store(_: &str) -> Result<Arc<dyn Store>, Error> {
    Err(no_postgres())
}

#[cfg(not(feature = "postgres"))]
fn no_postgres() -> Error {
    Error::invalid(
        "a database URL is set, and this build has no PostgreSQL store; turn on the cargo feature \
         `postgres`, or unset OUTBOARD_DATABASE_URL",
    )
}
