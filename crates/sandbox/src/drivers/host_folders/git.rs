//! The parts of a `dir` from which the user's own `git` takes commands to run.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use super::git_index;
use crate::{Error, Result};

/// Tells our placeholder from an empty `.git` that the user made.
const STICKY: u32 = 0o1000;
const MOST_SUBMODULE_FOLDERS: usize = 1024;
/// Of all the indexes of a repository and its submodules.
const MOST_INDEX_BYTES: u64 = 256 << 20;

pub(crate) struct Repository {
    /// Paths within `dir` that must not change.
    pub parts: Vec<PathBuf>,
    /// Its data, when `dir` is a worktree or a submodule of a repository elsewhere.
    pub outside: Option<PathBuf>,
    /// Whether there is no `.git`, or only a placeholder.
    #[cfg_attr(
        not(target_os = "linux"),
        allow(dead_code, reason = "only the local kind reads it")
    )]
    pub is_missing: bool,
}

impl Repository {
    pub(crate) fn of(dir: &Path) -> Self {
        let dot_git = dir.join(".git");
        let is_missing = is_missing(dir);
        let mut repository = Self { parts: vec![".git".into()], outside: None, is_missing };
        if is_missing && !dot_git.join("HEAD").exists() {
            repository.parts.push("HEAD".into());
        }
        let Some(data) = data_of(dir) else { return repository };

        let shared = shared_data(&data, &dot_git);
        let whole = shared.unwrap_or(&data);
        if let Ok(part) = whole.strip_prefix(dir) {
            repository.add(part);
        } else if shared.is_some() || work_tree(&data).as_deref() == Some(dir) {
            // An agent may have written the `.git` file, so the other end must point back here.
            repository.outside = Some(whole.to_owned());
        }
        // `git status` also runs in each submodule, by way of that one's `.git` file.
        let mut pending = vec![data.join("modules")];
        for _ in 0..MOST_SUBMODULE_FOLDERS {
            let Some(folder) = pending.pop() else { break };
            if !folder.join("HEAD").is_file() {
                pending
                    .extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()));
                continue;
            }
            if let Some(part) = work_tree(&folder).as_ref().and_then(|it| it.strip_prefix(dir).ok())
            {
                repository.add(&part.join(".git"));
            }
            pending.push(folder.join("modules"));
        }
        repository.add_indexed_submodules(dir, data);
        repository
    }

    /// Git enters whatever its index calls a submodule, whether or not it has ever set that one up.
    fn add_indexed_submodules(&mut self, dir: &Path, data: PathBuf) {
        let (mut pending, mut budget) = (vec![(PathBuf::new(), data)], MOST_INDEX_BYTES);
        let mut room = MOST_SUBMODULE_FOLDERS;
        while let Some((above, data)) = pending.pop() {
            for name in submodules(&data, &mut budget, room) {
                room -= 1;
                let folder = above.join(name);
                let dot_git = folder.join(".git");
                match fs::symlink_metadata(dir.join(&dot_git)).map_err(|error| error.kind()) {
                    Ok(_) => self.add(&dot_git),
                    Err(io::ErrorKind::PermissionDenied) if self.parts.contains(&dot_git) => {}
                    Err(_) => self.add(&folder),
                }
                if let Some(data) = data_of(&dir.join(&folder)) {
                    if let Ok(part) = data.strip_prefix(dir) {
                        self.add(part);
                    }
                    pending.push((folder, data));
                }
            }
        }
    }

    fn add(&mut self, part: &Path) {
        if !part.as_os_str().is_empty() && !self.parts.iter().any(|known| part.starts_with(known)) {
            self.parts.push(part.to_owned());
        }
    }
}

/// Whether `dir` has no `.git`, or only a placeholder.
pub(crate) fn is_missing(dir: &Path) -> bool {
    fs::symlink_metadata(dir.join(".git")).map_or(true, |found| is_placeholder(&found))
}

/// Where the `.git` of this folder leads.
fn data_of(folder: &Path) -> Option<PathBuf> {
    let dot_git = folder.join(".git");
    match read(&dot_git) {
        Some(text) => resolve(folder, text.strip_prefix("gitdir:")?),
        None => dot_git.canonicalize().ok(),
    }
}

/// Up to `most` submodules of the repository with this data. What is read comes off the budget.
fn submodules(data: &Path, budget: &mut u64, most: usize) -> Vec<PathBuf> {
    let common = read(&data.join("commondir")).and_then(|path| resolve(data, &path));
    let config = read(&common.as_deref().unwrap_or(data).join("config")).unwrap_or_default();
    let is_sha256 = config.to_ascii_lowercase().contains("objectformat = sha256");
    let mut found = Vec::new();
    for entry in fs::read_dir(data).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if (name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex."))
            && let Some(index) = read_bytes(&entry.path(), *budget)
        {
            *budget -= index.len() as u64;
            let hash_bytes = if is_sha256 { 32 } else { 20 };
            found.extend(git_index::submodules(&index, hash_bytes).take(most - found.len()));
        }
    }
    found
}

/// The main repository's data, if `data` is that of the worktree which holds `dot_git`.
fn shared_data<'a>(data: &'a Path, dot_git: &Path) -> Option<&'a Path> {
    let shared = data.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    let points_back = resolve(data, &read(&data.join("gitdir"))?)? == dot_git;
    (points_back && shared.join("HEAD").is_file() && shared.join("objects").is_dir())
        .then_some(shared)
}

/// Where a submodule with this data is checked out.
fn work_tree(data: &Path) -> Option<PathBuf> {
    let config = read(&data.join("config"))?;
    let value = config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?;
    // Not looked up on the disk, where the agent could have closed a folder on the way.
    let mut path = data.to_owned();
    for part in Path::new(value.trim_matches('"')).components() {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    Some(path)
}

fn resolve(base: &Path, path: &str) -> Option<PathBuf> {
    base.join(path.trim()).canonicalize().ok()
}

/// The start of a regular file.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read_bytes(path, 64 * 1024)?).into_owned())
}

fn read_bytes(path: &Path, most: u64) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut bytes = Vec::new();
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    file.take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Makes an empty `.git`, which git ignores, so that the agent cannot make one that it obeys.
/// An empty `HEAD` beside it keeps the agent from making the folder itself a repository.
///
/// Sandboxes in the same folder share both, and each keeps a shared lock on `.git`, like the one returned.
pub(crate) fn make_placeholder(path: &Path) -> Result<Option<File>> {
    let make = || loop {
        if let Err(error) = DirBuilder::new().mode(STICKY | 0o755).create(path) {
            match error.kind() {
                io::ErrorKind::AlreadyExists => {}
                // Then the sandbox cannot make one either, as long as the folder stays as it is.
                io::ErrorKind::ReadOnlyFilesystem => return Ok(None),
                _ => return Err(error),
            }
        }
        let folder = match open_folder(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            folder => folder?,
        };
        let _ = folder.lock_shared();
        // Another sandbox's clean-up may have come before our lock.
        if folder.metadata()?.nlink() > 0 {
            if !path.join("HEAD").exists()
                && let Err(error) =
                    DirBuilder::new().mode(STICKY | 0o755).create(path.with_file_name("HEAD"))
                && error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            return Ok(Some(folder));
        }
    };
    make().map_err(|error| {
        Error::StartFailed(format!(
            "could not make an empty {} to keep the agent from making one ({error}); make the \
             folder writable, or set `git_writable`",
            path.display()
        ))
    })
}

/// Leaves it if another sandbox relies on it, or if the user has made it a repository.
pub(crate) fn remove_placeholder(path: &Path) {
    if let Ok(folder) = open_folder(path)
        && folder.metadata().is_ok_and(|found| is_placeholder(&found))
        && folder.try_lock().is_ok()
    {
        let head = path.with_file_name("HEAD");
        if fs::symlink_metadata(&head).is_ok_and(|found| is_placeholder(&found)) {
            let _ = fs::remove_dir(head);
        }
        let _ = fs::remove_dir(path);
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn is_placeholder(found: &fs::Metadata) -> bool {
    found.is_dir() && found.mode() & STICKY != 0
}
