//! For those who run the database: how it is doing, and moving into it.

use std::path::PathBuf;

use crate::error::from_store;
use crate::{Error, Outboard};

/// The state of a cluster's database.
#[derive(Debug, Clone, PartialEq, Eq)]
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
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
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

impl Outboard {
    /// Examines the database that this node shares. `None` with SQLite.
    pub async fn database(&self) -> Result<Option<DatabaseInfo>, Error> {
        let Some(cluster) = self.0.store.cluster() else { return Ok(None) };
        let vitals = cluster.vitals().await.map_err(from_store)?;
        let warnings = [
            (
                vitals.is_exposed,
                "the connection is not encrypted; add sslmode=verify-full to the URL",
            ),
            (!vitals.syncs, "a power cut can lose what was acknowledged; set fsync = on"),
            (!vitals.has_room, "the nodes may run out of connections; raise max_connections"),
        ];
        let warnings = warnings.into_iter().filter(|(applies, _)| *applies);
        Ok(Some(DatabaseInfo {
            location: vitals.location,
            version: vitals.version,
            other_nodes: vitals.other_nodes,
            warnings: warnings.map(|(_, text)| text.to_owned()).collect(),
        }))
    }
}

#[cfg(feature = "postgres")]
pub(crate) async fn copy_store(data_dir: PathBuf, url: &str) -> Result<StoreCopy, Error> {
    use super::{Reach, folder_place};

    let folder = folder_place(&data_dir).await?;
    // A container is tied to the folder too, until its next save names its daemon.
    let place = move |body: &str| match serde_json::from_str(body).map(|it| Reach::of(&it)) {
        Ok(Reach::Anywhere) => None,
        _ => Some(folder.clone()),
    };
    let copied =
        outboard_store::copy_to_postgres(data_dir, url, place).await.map_err(from_store)?;
    let outboard_store::Copied { location, sessions, entries, sandboxes } = copied;
    Ok(StoreCopy { location, sessions, entries, sandboxes })
}

#[cfg(not(feature = "postgres"))]
pub(crate) async fn copy_store(_: PathBuf, _: &str) -> Result<StoreCopy, Error> {
    Err(super::no_postgres())
}
