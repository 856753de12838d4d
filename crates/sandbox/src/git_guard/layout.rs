//! What is shown, hidden and made read-only in and around a `dir`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use outboard_driver::DirMount;
use serde::{Deserialize, Serialize};

use super::paths;
use super::repository::{Repository, Sources};

/// All paths are real ones, and the same in the sandbox as on the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    pub dir: PathBuf,
    pub git_writable: bool,
    /// The enclosing work tree, and git's data where it lies outside `dir`, with whether each is writable.
    pub outside: BTreeMap<PathBuf, bool>,
    /// Files and folders in those that the sandbox must not see.
    pub covered: BTreeSet<PathBuf>,
    /// What is mounted onto itself, within the writable folders. A folder comes before what it holds.
    pub guarded: BTreeMap<PathBuf, Protection>,
    /// Paths that do not exist, and that the sandbox must not create.
    pub reserved: BTreeSet<PathBuf>,
    /// The inode and link count of each protected file that has other names.
    #[serde(skip)]
    pub(super) hard_links: BTreeSet<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Protection {
    /// Writable, but cannot be renamed or removed, which would let another folder take its place.
    Pinned,
    ReadOnly,
}

impl Layout {
    /// What a driver mounts, in order.
    pub(crate) fn mounts(&self) -> Vec<DirMount> {
        let mut mounts = Vec::new();
        for (path, &writable) in &self.outside {
            mounts.push(DirMount::Bind { from: path.clone(), to: path.clone(), writable });
        }
        mounts.extend(self.covered.iter().cloned().map(DirMount::Hide));
        // Mounted at both, a `dir` within /workspace would gain a folder of its own name.
        let alias = Some(Path::new("/workspace")).filter(|it| !self.dir.starts_with(it));
        for top in alias.into_iter().chain([&*self.dir]) {
            mounts.push(DirMount::Bind { from: self.dir.clone(), to: top.into(), writable: true });
            for (from, protection) in &self.guarded {
                let to = match from.strip_prefix(&self.dir) {
                    Ok(within) => top.join(within),
                    Err(_) if top == self.dir => from.clone(),
                    Err(_) => continue,
                };
                let writable = *protection == Protection::Pinned;
                mounts.push(DirMount::Pin { from: from.clone(), to, writable });
            }
        }
        mounts
    }

    /// The same folders, with nothing guarded yet.
    pub(super) fn unguarded(&self) -> Self {
        let (dir, outside) = (self.dir.clone(), self.outside.clone());
        Self { dir, git_writable: self.git_writable, outside, ..Self::default() }
    }

    /// The folders of the host that are mounted writable.
    pub(super) fn tops(&self) -> impl Iterator<Item = &PathBuf> {
        let writable = self.outside.iter().filter(|(_, writable)| **writable);
        [&self.dir].into_iter().chain(writable.map(|(path, _)| path))
    }

    /// The one of those that holds this path.
    pub(super) fn top_of(&self, path: &Path) -> Option<&PathBuf> {
        self.tops().find(|top| path.starts_with(top))
    }

    /// The read-only path at or above this one.
    pub(super) fn read_only_above<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|it| self.guarded.get(*it) == Some(&Protection::ReadOnly))
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.top_of(path).is_some() && self.read_only_above(path).is_none()
    }

    pub(super) fn protect_repository(&mut self, repository: &Repository) {
        for path in [&repository.entry, &repository.git_dir, &repository.common_dir] {
            let is_open = self.git_writable && path.is_dir();
            self.follow(path, if is_open { Protection::Pinned } else { Protection::ReadOnly });
        }
        self.protect(&repository.git_dir.join("commondir"));
    }

    pub(super) fn protect_sources(&mut self, sources: &Sources) {
        for file in sources.configs.iter().chain(&sources.hooks).chain(&sources.templates) {
            self.protect(file);
        }
        let of_templates = sources.templates.iter().map(|it| it.join("hooks"));
        for folder in sources.hook_folders.iter().cloned().chain(of_templates) {
            self.protect(&folder);
            let is_linked = |hook: &fs::DirEntry| {
                hook.metadata().is_ok_and(|it| it.is_symlink() || it.is_file() && it.nlink() > 1)
            };
            let hooks = paths::entries(&folder)
                .filter(|it| !it.file_name().as_encoded_bytes().ends_with(b".sample"));
            hooks.filter(is_linked).for_each(|hook| self.protect(&hook.path()));
        }
        // Only the file itself: the links to an interpreter are the project's to change.
        for program in sources.programs.iter().filter(|it| it.is_file()) {
            self.protect(&paths::resolve(program).end);
        }
    }

    /// Keeps the sandbox from changing what is found at this path, or that nothing is.
    pub(super) fn protect(&mut self, path: &Path) {
        self.follow(path, Protection::ReadOnly);
    }

    fn follow(&mut self, path: &Path, protection: Protection) {
        let paths::Resolution { end, links, left } = paths::resolve(path);
        left.iter().for_each(|folder| self.add(folder, Protection::Pinned));
        links.iter().for_each(|link| self.add(link, Protection::ReadOnly));
        match fs::symlink_metadata(&end) {
            Ok(file) => {
                let has_other_names = file.is_file() && file.nlink() > 1;
                self.hard_links.extend(has_other_names.then(|| (file.ino(), file.nlink())));
                self.add(&end, protection);
            }
            Err(_) if self.is_writable(&end) => {
                end.parent().into_iter().for_each(|folder| self.add(folder, Protection::Pinned));
                self.reserved.insert(end);
            }
            Err(_) => {}
        }
    }

    fn add(&mut self, path: &Path, protection: Protection) {
        let Some(top) = self.top_of(path).filter(|_| self.is_writable(path)).cloned() else {
            return;
        };
        for folder in path.ancestors().take_while(|folder| *folder != top) {
            self.guarded.entry(folder.to_owned()).or_insert(Protection::Pinned);
        }
        if protection == Protection::ReadOnly {
            let later = self.guarded.range(path.to_owned()..).map(|(it, _)| it.clone());
            for within in later.take_while(|it| it.starts_with(path)).collect::<Vec<_>>() {
                self.guarded.remove(&within);
            }
            self.reserved.retain(|it| !it.starts_with(path));
            self.guarded.insert(path.to_owned(), protection);
        }
    }

    /// Every name that the files in `hard_links` have in the writable folders.
    pub(super) fn find_hard_links(&self) -> Vec<PathBuf> {
        let mut pending: Vec<_> =
            self.tops().filter(|_| !self.hard_links.is_empty()).cloned().collect();
        let mut names = Vec::new();
        while let Some(folder) = pending.pop() {
            for entry in paths::entries(&folder) {
                if entry.file_type().is_ok_and(|it| it.is_dir()) {
                    pending.push(entry.path());
                } else if self.hard_links.iter().any(|(inode, _)| *inode == entry.ino()) {
                    names.push(entry.path());
                }
            }
        }
        names
    }
}
