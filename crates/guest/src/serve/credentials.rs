//! Finds the files that hold credentials. This runs before most tool calls, so a folder is listed
//! again only when it has changed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, mem};

use super::{Guest, files};
use crate::protocol::{
    CredentialFile, Credentials, Fault, FindCredentials, MAX_CREDENTIAL_BYTES,
    MAX_CREDENTIAL_FILE_BYTES, MAX_CREDENTIAL_FILES, Reply, is_credential_file, is_package_folder,
};

/// From each starting point, nearest first.
const MAX_FOLDERS: usize = 20_000;
/// How far down the home folder and the mounts are searched, as for `~/.config/tool/credentials`.
const SHALLOW: usize = 2;

/// The listings of the last search.
#[derive(Clone, Default)]
pub(super) struct Cache(Arc<Mutex<HashMap<PathBuf, Listing>>>);

#[derive(Default)]
struct Listing {
    /// The folder's inode and change time. `None` if it changed so lately that it might again within the clock's tick.
    version: Option<(u64, i64, i64)>,
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

pub(super) async fn find(guest: &Guest, request: FindCredentials) -> Result<Reply, Fault> {
    let (cache, workspace, home) =
        (guest.credentials.clone(), guest.workspace.clone(), guest.home.clone());
    let search = move || {
        let mut listings = cache.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut search = Search { old: mem::take(&mut listings), ..Search::default() };
        search.walk(&workspace, usize::MAX);
        if let Some(repository) = workspace.ancestors().find(|it| it.join(".git").exists()) {
            search.walk(repository, usize::MAX);
        }
        search.walk(&home, SHALLOW);
        for mount in request.mounts.iter().map(Path::new) {
            search.walk(mount, SHALLOW);
            search.files.extend(is_credential_file(&name_of(mount)).then(|| mount.to_owned()));
        }
        *listings = search.new;
        Ok(Reply::Credentials(read(&search.files, request.known)))
    };
    guest.file_worker.run(search).await
}

#[derive(Default)]
struct Search {
    old: HashMap<PathBuf, Listing>,
    new: HashMap<PathBuf, Listing>,
    seen: HashSet<(u64, u64)>,
    files: Vec<PathBuf>,
}

impl Search {
    fn walk(&mut self, start: &Path, depth: usize) {
        let mut queue = VecDeque::from([(start.to_owned(), depth)]);
        for _ in 0..MAX_FOLDERS {
            let Some((folder, depth)) = queue.pop_front() else { return };
            let Ok(found) = fs::metadata(&folder) else { continue };
            if !found.is_dir() || !self.seen.insert((found.dev(), found.ino())) {
                continue;
            }
            let version = Some((found.ino(), found.ctime(), found.ctime_nsec()));
            let known = self.old.remove(&folder).filter(|known| known.version == version);
            let listing = known.unwrap_or_else(|| {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                let is_settled = now.as_secs().abs_diff(found.ctime().unsigned_abs()) > 2;
                Listing { version: version.filter(|_| is_settled), ..list(&folder) }
            });
            self.files.extend_from_slice(&listing.files);
            if let Some(depth) = depth.checked_sub(1) {
                queue.extend(listing.folders.iter().map(|folder| {
                    (folder.clone(), if is_package_folder(&name_of(folder)) { 0 } else { depth })
                }));
            }
            self.new.insert(folder, listing);
        }
    }
}

fn list(folder: &Path) -> Listing {
    let mut listing = Listing::default();
    let (mut has_head, mut has_git_data) = (false, false);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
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
    listing.files.sort();
    listing
}

/// The folder that a `.git` or `commondir` file names.
fn follow(file: &Path) -> Option<PathBuf> {
    let text = String::from_utf8(content_of(file)?).ok()?;
    Some(file.parent()?.join(text.trim_start_matches("gitdir:").trim()))
}

fn read(paths: &[PathBuf], known: u64) -> Credentials {
    let mut room = MAX_CREDENTIAL_BYTES;
    let files = paths.iter().filter_map(|path| {
        let file = CredentialFile { name: name_of(path), bytes: content_of(path)? };
        room = room.checked_sub(file.name.len() + file.bytes.len())?;
        Some(file)
    });
    let files: Vec<_> = files.take(MAX_CREDENTIAL_FILES).collect();
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let digest = hasher.finish();
    Credentials { digest, files: if digest == known { Vec::new() } else { files } }
}

fn content_of(path: &Path) -> Option<Vec<u8>> {
    let (file, _) = files::open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_CREDENTIAL_FILE_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
