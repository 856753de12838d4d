//! For those who run the database: how it is doing, and moving into it.

use std::path::PathBuf;
use std::sync::Arc;

use outboard_runtime::from_store;
use outboard_sandbox::{SandboxesBuilder, unstable::Database};
use outboard_store::{DatabaseHealth, Store};

use crate::Error;

/// The state of a cluster's database.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct DatabaseInfo {
    /// The server and the database, without a password.
    pub location: String,
    /// PostgreSQL's version.
    pub version: String,
    /// How many other nodes are alive.
    pub other_nodes: u64,
    /// What should be changed. Each gives the cause, a semicolon and the next step.
    pub warnings: Vec<String>,
}

/// What [`Builder::copy_store`](crate::Builder::copy_store) copied.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct StoreCopy {
    /// Where to: the server and the database, without a password.
    pub location: String,
    /// How many sessions.
    pub sessions: u64,
    /// How many entries of their journals.
    pub entries: u64,
    /// How many sandboxes' records.
    pub sandboxes: u64,
}

impl DatabaseInfo {
    pub(super) fn of(health: DatabaseHealth) -> Self {
        let DatabaseHealth { location, version, other_nodes, .. } = health;
        let mut warnings = Vec::new();
        if health.is_unencrypted {
            warnings
                .push("the connection is not encrypted; add sslmode=verify-full to the URL".into());
        }
        if !health.fsync {
            warnings.push("a power cut can lose what was acknowledged; set fsync = on".into());
        }
        if !health.has_enough_connections {
            warnings.push("the nodes may run out of connections; raise max_connections".into());
        }
        Self { location, version, other_nodes, warnings }
    }
}

/// Where the store is, if that is not the data folder.
pub(crate) async fn database_of(store: &dyn Store) -> Result<Option<Database>, Error> {
    let Some(cluster) = store.cluster() else { return Ok(None) };
    let names = store.location().to_vec();
    // Records of format 1 name no location, so they belong to the first that this store was opened in.
    let first =
        cluster.shared_value_or_insert("location", &names.join("\n")).await.map_err(from_store)?;
    let is_original = names.iter().any(|name| first.lines().any(|it| it == name));
    Ok(Some(Database { names, is_original }))
}

#[cfg(feature = "postgres")]
pub(crate) async fn copy_store(
    data_dir: PathBuf,
    url: &str,
    sandboxes: SandboxesBuilder,
) -> Result<StoreCopy, Error> {
    use outboard_cluster::{Reach, folder_place};
    use outboard_sandbox::unstable::{SandboxRecord, ownership, remote_kinds, with_database};
    use outboard_store::MovedSandbox;

    let folder = folder_place(&data_dir).await?;
    let source = sandboxes.clone().build();
    let hand_over = move |body: &str, names: &[String]| {
        let Ok(mut record) = serde_json::from_str::<SandboxRecord>(body) else {
            return MovedSandbox { body: body.to_owned(), place: Some(folder.clone()) };
        };
        let database = Database { names: names.to_vec(), is_original: true };
        let successor = with_database(sandboxes.clone(), Some(database)).build();
        ownership(&source).hand_over(&mut record, ownership(&successor));
        MovedSandbox {
            body: outboard_runtime::to_stored(&record),
            // A container is tied to the folder too, until its next save names its daemon.
            place: (Reach::of(&record, &remote_kinds(&source)) != Reach::Anywhere)
                .then(|| folder.clone()),
        }
    };
    let copied =
        outboard_store::copy_to_postgres(data_dir, url, hand_over).await.map_err(from_store)?;
    let outboard_store::Copied { location, sessions, entries, sandboxes } = copied;
    Ok(StoreCopy { location, sessions, entries, sandboxes })
}

#[cfg(not(feature = "postgres"))]
pub(crate) async fn copy_store(
    _: PathBuf,
    _: &str,
    _: SandboxesBuilder,
) -> Result<StoreCopy, Error> {
    Err(no_postgres())
}

#[cfg(feature = "postgres")]
pub(crate) async fn open_store(url: &str) -> Result<Arc<dyn Store>, Error> {
    Ok(Arc::new(outboard_store::PostgresStore::open(url).await.map_err(from_store)?))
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
