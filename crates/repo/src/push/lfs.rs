//! Uploads the LFS objects of a push, before any commit that points to them.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::slice::from_ref;

use outboard_api::unstable::printable;
use outboard_sandbox::Sandbox;
use tokio::io::AsyncReadExt;

use super::Incoming;
use crate::git::Git;
use crate::lfs::{
    BATCH, Endpoint, Files, GIGABYTES_LIMIT, Operation, Pointer, Settings, Store, pointers_among,
};
use crate::report::listed;
use crate::{Error, Result, Warning};

pub(super) async fn upload(incoming: &Incoming<'_>) -> Result<Option<Warning>> {
    let Incoming { access, quarantine, start, commit } = *incoming;
    let objects = new_objects(incoming).await?;
    if objects.is_empty() {
        return Ok(None);
    }
    let failed = |pointers: &[Pointer], reason: String| {
        let paths: Vec<_> = pointers.iter().map(|pointer| &objects[pointer]).collect();
        let (paths, reason) = (listed(&paths, 0), printable(&reason));
        Error::Incomplete(format!("these Git LFS files cannot be uploaded: {paths} ({reason})"))
    };
    let pointers: Vec<_> = objects.keys().cloned().collect();
    if pointers.iter().fold(0, |sum, it| it.size.saturating_add(sum)) > GIGABYTES_LIMIT << 30 {
        return Err(Error::TooLarge { what: "LFS content", megabytes: GIGABYTES_LIMIT << 10 });
    }

    // The agent may have written the newer `.lfsconfig`.
    let settings = Settings::of_commit(quarantine, start).await?;
    let endpoint = Endpoint::find(access, access.root, &settings, Operation::Upload).await;
    match endpoint.map_err(|reason| failed(&pointers, reason))? {
        Endpoint::Folder(store) => {
            for pointer in &pointers {
                if store.checked(pointer).await.is_err() {
                    let copied = copy_out(access.sandbox, pointer, &store).await;
                    copied.map_err(|reason| failed(from_ref(pointer), reason))?;
                }
            }
        }
        Endpoint::Server(server) => {
            let store = Store { git_dir: quarantine.to_owned() };
            for batch in pointers.chunks(BATCH) {
                let answers = server.request_batch(Operation::Upload, batch).await;
                let answers = answers.map_err(|reason| failed(batch, reason))?;
                for (pointer, answer) in batch.iter().zip(answers) {
                    let uploaded = async {
                        let answer = answer?;
                        if answer.wants_upload() {
                            let file = copy_out(access.sandbox, pointer, &store).await?;
                            server.upload(pointer, &answer, &file).await?;
                            let _ = tokio::fs::remove_file(file).await;
                        }
                        Ok(())
                    };
                    uploaded.await.map_err(|reason| failed(from_ref(pointer), reason))?;
                }
            }
        }
    }
    let newer = Settings::of_commit(quarantine, commit).await?;
    let message = "The branch changes the LFS server in `.lfsconfig`, but its objects were uploaded to the one from before.";
    let has_moved = newer.url(Operation::Upload) != settings.url(Operation::Upload);
    Ok(has_moved.then(|| Warning::new("lfs_server_changed", message)))
}

/// The objects that the new commits point to, each with a path that has it.
async fn new_objects(incoming: &Incoming<'_>) -> Result<BTreeMap<Pointer, String>> {
    let git = Git::new(incoming.quarantine, "rev-list --objects --filter=blob:limit=1024");
    let listing = git.args(incoming.range()).output_limit(u64::MAX).text().await?;
    let paths: HashMap<_, _> = listing.lines().filter_map(|line| line.split_once(' ')).collect();
    let ids: Vec<_> = paths.keys().copied().collect();
    let pointers = pointers_among(incoming.quarantine, &ids).await?;
    let pointers: Vec<_> =
        pointers.into_iter().filter_map(|(id, pointer)| Some((id, pointer?))).collect();
    let mut objects = BTreeMap::new();
    if pointers.is_empty() {
        return Ok(objects);
    }
    let files = Files::of_commit(incoming.quarantine, incoming.commit).await?;
    let tracked: BTreeMap<_, _> = files.pointers.into_iter().map(|(path, it)| (it, path)).collect();
    for (id, pointer) in pointers {
        // Any other file that looks like a pointer, such as a test's input, has no object.
        if let Some(path) = tracked.get(&pointer) {
            objects.insert(pointer, path.clone());
        } else {
            match incoming.access.sandbox.stat(path_in_sandbox(&pointer)).await {
                Ok(_) => drop(objects.insert(pointer, paths[&*id].to_owned())),
                Err(outboard_sandbox::Error::File { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(objects)
}

async fn copy_out(sandbox: &Sandbox, pointer: &Pointer, store: &Store) -> Result<PathBuf, String> {
    let file = sandbox.open_file(path_in_sandbox(pointer)).await;
    let mut file = file.map_err(|error| format!("the sandbox lacks the content: {error}"))?;
    let mut start = Vec::new();
    (&mut file).take(64).read_to_end(&mut start).await.map_err(|error| error.to_string())?;
    if Pointer::begins(&start) {
        return Err("the content was never fetched, and the pointer was edited in its place".into());
    }
    store.add(pointer, start.as_slice().chain(file)).await
}

fn path_in_sandbox(pointer: &Pointer) -> String {
    format!(".git/{}", pointer.object_path())
}
