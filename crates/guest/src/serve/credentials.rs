//! Finds the files that hold credentials. This runs before most tool calls.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{fs, io, mem};

use super::{Guest, Response, files};
use crate::folder_cache::FolderCache;
use crate::protocol::{
    CredentialFile, Credentials, Fault, FaultKind, FindCredentials, MAX_CREDENTIAL_BYTES,
    MAX_CREDENTIAL_FILE_BYTES, MAX_CREDENTIAL_FILES, Reply, is_credential_file, is_package_folder,
};

/// From each starting point, nearest first.
const MAX_FOLDERS: usize = 20_000;
/// How far down the home folder and the mounts are searched, as for `~/.config/tool/credentials`.
const SHALLOW: usize = 2;

/// The listings of the last search.
static CACHE: LazyLock<Mutex<FolderCache<Listing>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Listing {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

pub(super) async fn find(guest: &Guest, request: FindCredentials) -> Response {
    let (workspace, home) = (guest.workspace.clone(), guest.home.clone());
    let search = move || {
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        cache.begin();
        let repository = workspace.ancestors().find(|it| it.join(".git").exists());
        let mounts = request.mounts.iter().map(Path::new);
        let deep = [&*workspace].into_iter().chain(repository).map(|it| (it, usize::MAX));
        let shallow = [&*home].into_iter().chain(mounts.clone()).map(|it| (it, SHALLOW));
        let failure =
            |cause| Fault::new(FaultKind::Other, format!("could not search for secrets: {cause}"));
        let mut found = Vec::new();
        for (start, depth) in deep.chain(shallow) {
            found.extend(walk(&mut cache, start, depth).map_err(failure)?);
        }
        found.extend(mounts.filter(|it| is_credential_file(&name_of(it))).map(Path::to_owned));
        Ok(Reply::Credentials(read(&found, request.known)))
    };
    guest.file_worker.run(search).await
}

fn walk(cache: &mut FolderCache<Listing>, start: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut level) = (Vec::new(), Vec::from_iter(start.canonicalize()));
    let mut remaining = MAX_FOLDERS;
    for _ in 0..=depth {
        level.truncate(remaining);
        remaining -= level.len();
        if level.is_empty() {
            break;
        }
        for listing in cache.visit(mem::take(&mut level), |folder, _| list(folder))? {
            files.extend_from_slice(&listing.files);
            level.extend_from_slice(&listing.folders);
        }
    }
    Ok(files)
}

fn list(folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing::default();
    let (mut has_head, mut has_git_data) = (false, false);
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        has_head |= name == "HEAD";
        has_git_data |= name == "objects" || name == "commondir";
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            listing.folders.push(entry.path());
        } else if name == ".git" {
            listing.folders.extend(follow(&entry.path()));
        } else if is_credential_file(&name) {
            listing.files.push(entry.path());
        }
    }
    if has_head && has_git_data {
        // A repository's data, whose settings may have a password in a remote's URL.
        listing.files = vec![folder.join("config"), folder.join("config.worktree")];
        listing.folders = vec![folder.join("modules")];
        listing.folders.extend(follow(&folder.join("commondir")));
    }
    if is_package_folder(&name_of(folder)) {
        listing.folders.clear();
    }
    listing.files.sort();
    Ok(listing)
}

/// The folder that a `.git` or `commondir` file names.
fn follow(file: &Path) -> Option<PathBuf> {
    let text = String::from_utf8(content_of(file)?).ok()?;
    file.parent()?.join(text.trim_start_matches("gitdir:").trim()).canonicalize().ok()
}

fn read(paths: &[PathBuf], known: u64) -> Credentials {
    let mut remaining = MAX_CREDENTIAL_BYTES;
    let files = paths.iter().filter_map(|path| {
        let file = CredentialFile { name: name_of(path), bytes: content_of(path)? };
        remaining = remaining.checked_sub(file.name.len() + file.bytes.len())?;
        Some(file)
    });
    let files: Vec<_> = files.take(MAX_CREDENTIAL_FILES).collect();
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let digest = hasher.finish();
    Credentials { digest, files: if digest == known { Vec::new() } else { files } }
}

fn content_of(path: &Path) -> Option<Vec<u8>> {
    files::read_up_to(path, MAX_CREDENTIAL_FILE_BYTES as u64).ok()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
