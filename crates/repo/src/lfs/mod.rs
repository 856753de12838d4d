//! Git LFS on the backend, which needs no `git-lfs` program.

mod endpoint;
mod http;
mod pointer;
mod server;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub(crate) use self::endpoint::{Endpoint, Operation, Settings};
pub(crate) use self::pointer::{Files, Pointer, pointers_among};
pub(crate) use self::server::BATCH;
pub(crate) use self::store::Store;
use crate::access::Access;
use crate::mirror::Mirror;
use crate::remote::Remote;

/// The clean and smudge filter, as a shell script.
pub(crate) const FILTER: &str = include_str!("../scripts/lfs.sh");

/// For the objects of one repository that are downloaded for a checkout, or uploaded by a push.
pub(crate) const GIGABYTES_LIMIT: u64 = 20;

/// For each object, a file on the backend whose hash has been checked, or the reason why there is none.
pub(crate) type Fetched = BTreeMap<Pointer, Result<PathBuf, String>>;

pub(crate) async fn fetch(
    access: &Access<'_>,
    remote: &Remote,
    settings: &Settings,
    wanted: BTreeSet<Pointer>,
) -> Fetched {
    let (mut fetched, mut remaining) = (Fetched::new(), GIGABYTES_LIMIT << 30);
    // A repository on the backend has its objects beside it, whichever server it also uses.
    let beside = match remote.path() {
        Some(path) => Store::of_repository(path).await.ok(),
        None => None,
    };
    let mut pending = Vec::new();
    for pointer in wanted {
        if let Some(store) = &beside
            && let Ok(file) = store.checked(&pointer).await
        {
            fetched.insert(pointer, Ok(file));
        } else if pointer.size > remaining {
            fetched.insert(pointer, Err(format!("at most {GIGABYTES_LIMIT} GB are downloaded")));
        } else {
            remaining -= pointer.size;
            pending.push(pointer);
        }
    }
    if pending.is_empty() {
        return fetched;
    }
    let download = async {
        match Endpoint::find(access, remote, settings, Operation::Download).await? {
            Endpoint::Server(server) => {
                let cache = Mirror::new(access.mirrors, &server.remote.url).lfs_cache();
                let cache = Store { git_dir: cache.map_err(|error| error.to_string())? };
                fetched.extend(server.download(&pending, &cache).await);
            }
            Endpoint::Folder(store) => {
                for pointer in &pending {
                    fetched.insert(pointer.clone(), store.checked(pointer).await);
                }
            }
        }
        Ok::<_, String>(())
    };
    if let Err(reason) = download.await {
        fetched.extend(pending.into_iter().map(|pointer| (pointer, Err(reason.clone()))));
    }
    fetched
}
