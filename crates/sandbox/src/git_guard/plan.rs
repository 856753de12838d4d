//! Works out a boot's [`Layout`], and whether it still suffices.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use outboard_driver::host::refusal;

use super::layout::{Layout, Protection};
use super::paths::{self, Identity};
use super::repository::{Repository, Settings};
use super::scan::Wanted;
use super::state::State;
use super::sweep::Classified;
use super::{Guard, Warning, enclosing, index};
use crate::Result;

/// Each takes several mounts, and Docker needs some milliseconds for a mount.
const MAX_REPOSITORIES: usize = 500;
const MAX_COVERED: usize = 2000;

impl Guard {
    /// What is shown besides `dir`.
    pub(super) fn surroundings(
        &mut self,
        git_writable: bool,
        known_private: &BTreeSet<PathBuf>,
        warnings: &mut Vec<Warning>,
    ) -> io::Result<Layout> {
        let mut layout = Layout { dir: self.dir.clone(), git_writable, ..Layout::default() };
        let is_hidden = |top: &PathBuf| {
            self.hidden.iter().any(|it| it.starts_with(top) && self.dir.starts_with(it))
        };
        let mut top = self.dir.clone();
        if let Some(enclosing) = enclosing::find(&self.git, &self.dir).filter(|it| !is_hidden(it)) {
            match self.covered(&enclosing, known_private) {
                Ok(covered) => {
                    layout.covered = covered;
                    layout.outside.insert(enclosing.clone(), false);
                    top = enclosing;
                }
                Err(why) => warnings.push((
                    "repository_not_shown",
                    format!(
                        "The repository at {} is not shown in the sandbox, so git does not work there: {why}. \
                         To work with git, give the repository's top folder as `dir`.",
                        enclosing.display()
                    ),
                )),
            }
        }
        let repository = Repository::at(&top.join(".git"));
        let data = paths::resolve(&repository.common_dir).end;
        // An agent may have written a `.git` file at some time, so the other end must name this work tree.
        let is_ours = data.starts_with(&top) || repository.points_back(&mut self.git)?;
        let is_shown = data.starts_with(&self.dir) || data.starts_with(&top) && !git_writable;
        if is_ours && !is_shown && data.join("HEAD").is_file() {
            layout.outside.insert(data, git_writable);
        }
        Ok(layout)
    }

    /// What must be covered in the enclosing work tree.
    fn covered(
        &mut self,
        top: &Path,
        known_private: &BTreeSet<PathBuf>,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let mut private = enclosing::private_files(&self.git, top, &self.dir)?;
        let is_real = |path: &&PathBuf| path.canonicalize().is_ok_and(|real| real == **path);
        private.extend(known_private.iter().filter(is_real).cloned());
        // A commit in the sandbox runs the same hooks as one outside.
        let global = Settings::global(&mut self.git)?;
        let sources = Repository::at(&top.join(".git")).sources(&mut self.git, &global)?;
        for folder in sources.hook_folders {
            private.retain(|it| !it.starts_with(&folder));
        }
        private.extend(self.hidden.iter().filter(|it| it.starts_with(top) && it.exists()).cloned());
        let is_outermost = |it: &&PathBuf| !it.ancestors().skip(1).any(|it| private.contains(it));
        let covered: BTreeSet<_> = private.iter().filter(is_outermost).cloned().collect();
        if covered.len() > MAX_COVERED {
            let why = format!("it has more than {MAX_COVERED} ignored files and folders to hide");
            return Err(io::Error::other(why));
        }
        Ok(covered)
    }

    /// Guards all that the user's git reads, in these repositories and in those above `dir`.
    pub(super) fn protect(&mut self, layout: &mut Layout, found: &Classified) -> Result<()> {
        // A submodule has both a `.git` and data of its own within another repository's.
        let is_counted = |entry: &&PathBuf| {
            entry.parent().is_some_and(|it| it != self.dir && !it.iter().any(|name| name == ".git"))
        };
        if found.users.iter().filter(is_counted).count() > MAX_REPOSITORIES {
            let why = format!(
                "it holds more than {MAX_REPOSITORIES} git repositories, which is too many to keep an agent from their \
                 settings and hooks; name one project's folder, or a folder that holds fewer"
            );
            return Err(refusal("dir", &self.dir, &why));
        }
        self.protect_repositories(layout, &found.users).map_err(|it| self.failure(it))?;
        found.closed.iter().for_each(|folder| layout.protect(folder));
        let own = self.dir.join(".git");
        if !layout.git_writable {
            layout.protect(&own);
            // With `HEAD`, git could take the folder itself for a bare repository.
            if !Repository::at(&own).git_dir.join("HEAD").exists() {
                layout.protect(&self.dir.join("HEAD"));
            }
        }
        if self.hard_links.0 != layout.hard_links {
            self.hard_links = (layout.hard_links.clone(), layout.find_hard_links());
        }
        let names = self.hard_links.1.iter().filter(|it| paths::exists(it));
        names.for_each(|name| layout.protect(name));
        Ok(())
    }

    fn protect_repositories(&mut self, layout: &mut Layout, within: &[PathBuf]) -> io::Result<()> {
        let global = Settings::global(&mut self.git)?;
        let sources = global.sources(&self.git);
        layout.protect_sources(&sources);
        let templates = sources.templates.iter().map(|it| it.join("config")).collect();
        let templates = Settings::read(&mut self.git, templates)?;
        layout.protect_sources(&templates.sources(&self.git));

        let above = self.dir.ancestors().skip(1).map(|folder| folder.join(".git"));
        for entry in above.filter(|it| paths::exists(it)).chain(within.iter().cloned()) {
            let repository = Repository::at(&entry);
            layout.protect_repository(&repository);
            // No git runs in what only has the name, such as the empty `.git` in some caches.
            if repository.git_dir.is_dir() {
                layout.protect_sources(&repository.sources(&mut self.git, &global)?);
            }
        }
        Ok(())
    }

    /// Whether a private file in the enclosing work tree that is named like a secret is new since the boot.
    pub(super) fn has_new_secret(&mut self, state: &State) -> io::Result<bool> {
        let Layout { dir, outside, covered, .. } = &state.layout;
        let top = outside.keys().rfind(|it| dir.starts_with(it) && paths::exists(&it.join(".git")));
        let Some(top) = top else { return Ok(false) };
        let is_covered = |path: &Path| covered.contains(path) && state.is_mounted(path);
        let skip = |it: &Path| {
            it == dir || it.ends_with(".git") || is_covered(it) || enclosing::is_shown(it)
        };
        let wanted = Wanted::Names(enclosing::is_named_like_a_secret);
        let found = self.secrets.search(std::slice::from_ref(top), wanted, skip)?.paths.into_iter();
        let named =
            found.filter(|it| !is_covered(it)).flat_map(|it| Identity::of(&it).zip(Some(it)));
        let new: Vec<_> = named.filter(|(identity, _)| !self.tracked.contains(identity)).collect();
        if new.is_empty() {
            return Ok(false);
        }
        let covered = self.covered(top, &state.private)?;
        let is_private = |path: &Path| path.ancestors().any(|it| covered.contains(it));
        self.tracked.extend(new.iter().filter(|it| !is_private(&it.1)).map(|it| it.0));
        Ok(new.iter().any(|it| is_private(&it.1)))
    }
}

/// `git status` enters whatever its index calls a submodule, so one that is not checked out must stay so.
pub(super) fn protect_absent_submodules(layout: &mut Layout, repositories: &[PathBuf]) {
    let above: Vec<_> =
        layout.outside.keys().map(|top| top.join(".git")).filter(|it| paths::exists(it)).collect();
    let mut remaining = MAX_REPOSITORIES;
    for repository in repositories.iter().chain(&above).map(|entry| Repository::at(entry)) {
        let Some(work_tree) = repository.work_tree().filter(|_| !layout.git_writable) else {
            continue;
        };
        for folder in index::submodules_of(&repository).into_iter().map(|it| work_tree.join(it)) {
            let is_absent = folder.is_dir()
                && paths::resolve(&folder).end == folder
                && !paths::exists(&folder.join(".git"));
            if is_absent && folder != layout.dir && remaining > 0 {
                remaining -= 1;
                layout.protect(&folder);
            }
        }
    }
}

/// Refuses a layout that no driver could carry out.
pub(super) fn check(layout: &Layout) -> Result<()> {
    let refuse = |why: &str| Err(refusal("dir", &layout.dir, why));
    if layout.guarded.contains_key(&layout.dir) {
        return refuse(
            "git takes its hooks, templates or data from this very folder, so none of it could be writable; name the \
             folder above it, or work on a copy",
        );
    }
    let paths = layout.guarded.keys().chain(&layout.covered).chain(&layout.reserved);
    let Some(path) = paths.chain(layout.outside.keys()).find(|it| it.to_str().is_none()) else {
        return Ok(());
    };
    refuse(&format!("{path:?} must be protected, but its name is not UTF-8; rename it"))
}

/// A path that `needed` guards and the running boot does not.
pub(super) fn first_unprotected<'a>(needed: &'a Layout, state: &'a State) -> Option<&'a PathBuf> {
    let boot = &state.layout;
    let is_read_only =
        |path: &Path| boot.read_only_above(path).is_some_and(|it| state.is_mounted(it));
    let is_guarded = |path: &Path, protection| {
        is_read_only(path) || protection == Protection::Pinned && state.is_mounted(path)
    };
    // From the end, so that a file is named and not the folder above it.
    let guarded = needed.guarded.iter().rfind(|(path, protection)| !is_guarded(path, **protection));
    let mut reserved = needed.reserved.difference(&boot.reserved);
    guarded.map(|(path, _)| path).or_else(|| reserved.find(|path| !is_read_only(path)))
}
