//! The parts of a `dir` from which the user's own `git` takes commands to run.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use crate::{Error, Result};

/// Tells our placeholder from an empty `.git` that the user made.
const STICKY: u32 = 0o1000;
const MOST_SUBMODULE_FOLDERS: usize = 1024;

pub(crate) struct Repository {
    /// Paths within `dir` that must not change.
    pub parts: Vec<PathBuf>,
    /// Its data, when `dir` is a worktree or a submodule of a repository elsewhere.
    pub outside: Option<PathBuf>,
    /// Whether there is no `.git`, or only a placeholder.
    pub is_missing: bool,
}

impl Repository {
    pub(crate) fn of(dir: &Path) -> Self {
        let dot_git = dir.join(".git");
        let is_missing =
            fs::symlink_metadata(&dot_git).map_or(true, |found| is_placeholder(&found));
        let mut repository = Self { parts: vec![".git".into()], outside: None, is_missing };
        let data = match read(&dot_git) {
            Some(text) => text.strip_prefix("gitdir:").and_then(|path| resolve(dir, path)),
            None => dot_git.canonicalize().ok(),
        };
        let Some(data) = data else { return repository };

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
        repository
    }

    fn add(&mut self, part: &Path) {
        if !part.as_os_str().is_empty() && !self.parts.iter().any(|known| part.starts_with(known)) {
            self.parts.push(part.to_owned());
        }
    }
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
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut bytes = Vec::new();
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    file.take(64 * 1024).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Makes an empty `.git`, which git ignores, so that the agent cannot make one that it obeys.
///
/// Sandboxes in the same folder share it, and each keeps a shared lock, like the one returned.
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
