//! The PostgreSQL store, against real servers.

mod copy;
mod deliveries;
mod nodes;
mod opening;
mod outages;
mod proxy;

use std::sync::Arc;
use std::time::Duration;

use outboard_store::{Cluster, ClusterEvent, PostgresStore, Store};
use outboard_testkit::PostgresDatabase;
use tokio::sync::mpsc::Receiver;

use crate::conformance::{Database, conformance};

const DEADLINE: Duration = Duration::from_secs(60);

impl Database for PostgresDatabase {
    async fn backend(&self) -> Arc<dyn Store> {
        Arc::new(open(self.url()).await)
    }
}

conformance!(PostgresDatabase::create());

async fn open(url: &str) -> PostgresStore {
    PostgresStore::open(url).await.unwrap()
}

/// A node that has an address, and reaches these places.
async fn server(url: &str, address: &str, places: &[&str]) -> PostgresStore {
    let store = open(url).await;
    let places = places.iter().map(ToString::to_string).collect();
    store.register(Some(address.into()), places).await.unwrap();
    store
}

async fn next_event(events: &mut Receiver<ClusterEvent>) -> ClusterEvent {
    tokio::time::timeout(DEADLINE, events.recv()).await.expect("an event arrives").unwrap()
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(DEADLINE, polling).await.expect("the condition holds in time");
}
