//! The backend's bare copy of a repository, shared by every session that names the same URL.
//!
//! Reading needs no lock. Writing takes a file lock that git inherits, so a git that outlives a killed backend still
//! holds it, and whoever has the lock knows that any lock file of git's own is stale.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::advertised::{Revision, unknown_ref};
use crate::git::Git;
use crate::remote::Remote;
use crate::repo::{is_object_id, object_format};
use crate::{Error, Result};

const INIT: &str = "init -q --bare --template=";

#[derive(Clone)]
pub(crate) struct Mirror {
    /// The folder of all mirrors.
    root: PathBuf,
    path: PathBuf,
}

impl Mirror {
    pub(crate) fn new(root: &Path, url: &str) -> Self {
        let digest = format!("{:x}", Sha256::digest(url));
        Self { root: root.to_owned(), path: root.join(format!("{}.git", &digest[..32])) }
    }

    pub(crate) fn git<'a>(&self, command: &'static str) -> Git<'a> {
        Git::new(&self.path, command)
    }

    /// Where to keep the objects of the LFS server with this URL.
    pub(crate) fn lfs_cache(&self) -> Result<PathBuf> {
        let path = self.path.with_extension("lfs");
        make_private_folder(&path).map(|()| path)
    }

    /// Fetches the target unless it is here, and keeps its commit for good. There is none in an empty repository.
    pub(crate) async fn pin(&self, remote: &Remote, target: &Revision) -> Result<Option<String>> {
        let (expected, sample_id) = match target {
            Revision::Ref { commit, .. } => (commit, commit),
            Revision::Commit { id, sample_id } => (id, sample_id),
            Revision::Empty { .. } => return Ok(None),
        };
        if self.has_pinned(expected).await? {
            return Ok(Some(expected.clone()));
        }
        let lock = self.lock().await?;
        if self.has_pinned(expected).await? {
            return Ok(Some(expected.clone()));
        }
        remove_leftovers(&self.path).map_err(Error::io(&self.path))?;
        init(lock.git(INIT)?, &self.path, sample_id).await?;
        // The ref may have moved since it was advertised: what arrives is what counts.
        let (asked, revision) = match target {
            Revision::Ref { name, .. } => {
                lock.fetch(remote, &[&format!("+{name}:refs/incoming")]).await?;
                (name, "refs/incoming")
            }
            _ => {
                // Not every server hands out a commit by its id.
                let by_id = format!("+{expected}:refs/incoming");
                if !is_object_id(expected) || lock.fetch(remote, &[&by_id]).await.is_err() {
                    let all = ["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"];
                    lock.fetch(remote, &all).await?;
                }
                (expected, expected.as_str())
            }
        };
        let commit = self.commit(revision).await?.ok_or_else(|| unknown_ref(remote, asked, &[]))?;
        lock.git("update-ref")?.args([&format!("refs/pins/{commit}"), &commit]).output().await?;
        Ok(Some(commit))
    }

    async fn has_pinned(&self, commit: &str) -> Result<bool> {
        Ok(is_object_id(commit) && self.commit(&format!("refs/pins/{commit}")).await?.is_some())
    }

    async fn commit(&self, revision: &str) -> Result<Option<String>> {
        let git = self.git("rev-parse --verify -q").args([&format!("{revision}^{{commit}}")]);
        let id = String::from_utf8_lossy(&git.finish().await?.stdout).trim().to_owned();
        Ok(is_object_id(&id).then_some(id))
    }

    /// A throwaway repository that can read the mirror's objects but adds none to it.
    pub(crate) async fn scratch_repository(&self, sample_id: &str) -> Result<TempDir> {
        let parent = self.root.join("scratch");
        make_private_folder(&parent)?;
        remove_abandoned(&parent);
        let scratch = tempfile::tempdir_in(&parent).map_err(Error::io(&parent))?;
        init(Git::new(scratch.path(), INIT), scratch.path(), sample_id).await?;
        let link = || {
            if let Some(name) = self.path.file_name().filter(|_| self.path.exists()) {
                let objects = format!("../../../{}/objects", name.display());
                fs::write(scratch.path().join("objects/info/alternates"), objects)?;
            }
            match fs::copy(self.path.join("shallow"), scratch.path().join("shallow")) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(()),
            }
        };
        link().map_err(Error::io(scratch.path()))?;
        Ok(scratch)
    }

    async fn lock(&self) -> Result<Lock<'_>> {
        make_private_folder(&self.path)?;
        let path = self.path.with_extension("lock");
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.map_err(Error::io(&path))?;
        // Polling can be cancelled and ties up no thread. The holder's time limits bound the wait.
        let mut pause = Duration::from_millis(5);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { mirror: self, file }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(pause).await,
                Err(TryLockError::Error(source)) => return Err(Error::Io { path, source }),
            }
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }
}

struct Lock<'a> {
    mirror: &'a Mirror,
    file: File,
}

impl Lock<'_> {
    fn git<'a>(&self, command: &'static str) -> Result<Git<'a>> {
        let lock = self.file.try_clone().map_err(Error::io(&self.mirror.path))?;
        Ok(self.mirror.git(command).stdin(lock))
    }

    async fn fetch(&self, remote: &Remote, refspecs: &[&str]) -> Result<()> {
        let git = self.git("fetch -q --prune --no-tags --no-write-fetch-head --update-shallow")?;
        git.args(["--no-recurse-submodules"]).remote(remote).args(refspecs).output().await.map(drop)
    }
}

/// Makes a bare repository, or completes one whose making was cut short.
async fn init(git: Git<'_>, path: &Path, sample_id: &str) -> Result<()> {
    git.env("GIT_DEFAULT_HASH", object_format(sample_id)).args([path]).output().await.map(drop)
}

fn make_private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::io(path))
}

/// Removes the lock files and half-written packs of a git that was killed.
fn remove_leftovers(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_half_written = folder.ends_with("objects/pack")
            && (name.starts_with("tmp_") || name.ends_with(".keep"));
        if entry.file_type()?.is_dir() {
            remove_leftovers(&entry.path())?;
        } else if name.ends_with(".lock") || name == "packed-refs.new" || is_half_written {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Removes what a killed backend left. No run of git lasts a day.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        let age = modified.ok().and_then(|at| at.elapsed().ok());
        if age.is_some_and(|age| age > Duration::from_secs(86_400)) {
            // Another process may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
