//! For those who run the database: how it is doing, and moving into it.

use std::path::PathBuf;

use outboard_store::Vitals;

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
    pub(super) fn of(vitals: Vitals) -> Self {
        let warnings = [
            (
                vitals.is_exposed,
                "the connection is not encrypted; add sslmode=verify-full to the URL",
            ),
            (!vitals.syncs, "a power cut can lose what was acknowledged; set fsync = on"),
            (!vitals.has_room, "the nodes may run out of connections; raise max_connections"),
        ];
        let warnings = warnings.into_iter().filter(|(applies, _)| *applies);
        Self {
            location: vitals.location,
            version: vitals.version,
            other_nodes: vitals.other_nodes,
            warnings: warnings.map(|(_, text)| text.to_owned()).collect(),
        }
    }
}

#[cfg(feature = "postgres")]
pub(crate) async fn copy_store(data_dir: PathBuf, url: &str) -> Result<StoreCopy, Error> {
    use super::{Reach, folder_place};
    use crate::error::from_store;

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
