//! Keeps a sandbox from changing anything in a `dir` that the user's git reads as settings or runs as a hook.
//!
//! At each boot the user's repositories are found, and a [`Layout`] makes their settings and hooks read-only. Whatever
//! repository appears while something runs in the sandbox is taken to be the sandbox's, and is disarmed. One that
//! appears at any other time is the user's, and the sandbox boots again to have it mounted.

mod advice;
mod allowed;
mod config;
mod disarm;
mod enclosing;
mod index;
mod layout;
mod paths;
mod placeholder;
mod plan;
mod repository;
mod scan;
mod state;
mod sweep;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use advice::advice;
use config::HostGit;
pub use enclosing::enclosing_repository;
pub(crate) use layout::Layout;
use outboard_driver::{Context, host::refusal};
use paths::Identity;
use placeholder::remove_placeholders;
use scan::Scanner;
use state::StateFile;

use crate::{Error, Result};

/// A warning for the user and the model: a code and a message.
pub(crate) type Warning = (&'static str, String);

/// Protects git's settings and hooks in one sandbox's `dir`. All its methods block.
pub(crate) struct Guard {
    dir: PathBuf,
    state_folder: PathBuf,
    /// Outboard's own data and settings.
    hidden: Vec<PathBuf>,
    git: HostGit,
    repositories: Scanner,
    secrets: Scanner,
    /// Files named like secrets in the enclosing work tree that need no cover, since git tracks them.
    tracked: BTreeSet<Identity>,
    /// The last search for hard links, and the names that it found.
    hard_links: (BTreeSet<(u64, u64)>, Vec<PathBuf>),
}

/// Refuses a `dir` that is git's own data, where nothing could be left writable.
pub(crate) fn refuse_git_dir(dir: &Path) -> Result<()> {
    let mut outside_work_trees = dir.ancestors().take_while(|it| !paths::exists(&it.join(".git")));
    let Some(data) = outside_work_trees.find(|it| repository::is_git_dir(it)) else {
        return Ok(());
    };
    let what = if data.ends_with(".git") { "a repository's own data" } else { "a bare repository" };
    let inside = || format!("in {}, which is ", data.display());
    let place = (data != dir).then(inside).unwrap_or_default();
    let why = format!(
        "it is {place}{what}, where an agent could change git's settings and hooks; name a checkout of it, \
         or give it as `repo` (--repo)"
    );
    Err(refusal("dir", dir, &why))
}

impl Guard {
    pub(crate) fn new(context: &Context, sandbox: &str, dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            state_folder: context.data_dir.join("sandboxes/git").join(sandbox),
            hidden: context.hidden_paths(),
            git: HostGit::new(|name| context.variable(name), dir),
            repositories: Scanner::default(),
            secrets: Scanner::default(),
            tracked: BTreeSet::new(),
            hard_links: Default::default(),
        }
    }

    /// Decides the mounts for a boot. No guest of this sandbox may be running.
    pub(crate) fn prepare(
        &mut self,
        git_writable: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Layout> {
        warnings.extend(self.stopped()?);
        let (mut file, mut state) = self.open()?;
        let layout = self.surroundings(git_writable, &state.private, warnings);
        let mut layout = layout.map_err(|it| self.failure(it))?;
        if git_writable {
            state.private.clone_from(&layout.covered);
        }
        state.layout = layout.clone();
        let mut found = self.classify(&mut state, false).map_err(|it| self.failure(it))?;
        found.users.iter().filter_map(|entry| entry.parent()).for_each(remove_placeholders);
        found.users.retain(|entry| paths::exists(entry));
        // Whoever made it, and whatever was allowed then.
        let own = self.dir.join(".git");
        if let Some(identity) =
            Identity::of(&own).filter(|it| !git_writable && state.made_inside.remove(it))
        {
            state.users.push((own.to_string_lossy().into(), identity));
            found.users.push(own);
        }
        self.protect(&mut layout, &found)?;
        plan::protect_absent_submodules(&mut layout, &found.users);
        plan::check(&layout)?;
        let mounted = layout.guarded.keys().chain(&layout.covered);
        state.mounted =
            mounted.filter_map(|path| Some((path.clone(), Identity::of(path)?))).collect();
        layout.hard_links.clear();
        state.layout = layout.clone();
        file.save(&state).map_err(|it| self.failure(it))?;
        Ok(layout)
    }

    /// Whether anything may have run in the sandbox since it was last known to be idle.
    pub(crate) fn is_active(&self) -> bool {
        state::is_marked_active(&self.state_folder)
    }

    /// Call this with `true` before anything runs, and with `false` only after a sweep during which nothing ran.
    pub(crate) fn set_active(&self, is_active: bool) -> Result<()> {
        self.open()?.0.set_active(is_active).map_err(|it| self.failure(it))
    }

    /// Disarms the repositories that the sandbox has made, if it has been active.
    pub(crate) fn sweep(&mut self) -> Result<Vec<Warning>> {
        if !self.is_active() {
            return Ok(Vec::new());
        }
        Ok(self.scan()?.1.warnings)
    }

    /// Sweeps, and then returns why the running boot's mounts no longer suffice, if so.
    pub(crate) fn check(&mut self, warnings: &mut Vec<Warning>) -> Result<Option<String>> {
        let (state, mut found) = self.scan()?;
        warnings.append(&mut found.warnings);
        if state.layout.dir != self.dir {
            return Ok(Some("an earlier release of Outboard had started it".into()));
        }
        let mut needed = state.layout.unguarded();
        self.protect(&mut needed, &found)?;
        if let Some(path) = plan::first_unprotected(&needed, &state) {
            let name = sweep::name(&self.dir, path);
            if self.is_active() && state.mounted.contains_key(path) {
                let message = format!(
                    "{name} was replaced from outside while the sandbox ran, which left it writable there until now. \
                     Look at it before you run git."
                );
                warnings.push(("git_unsafe", message));
            }
            return Ok(Some(format!("{name} had changed, and had to be made read-only")));
        }
        let secret = self.has_new_secret(&state).map_err(|it| self.failure(it))?;
        let why = "a private file had appeared beside the workspace, and had to be hidden";
        Ok(secret.then(|| why.into()))
    }

    /// Whether the running boot has git's data writable.
    pub(crate) fn is_git_writable(&self) -> Result<bool> {
        Ok(self.open()?.1.layout.git_writable)
    }

    /// Makes the last sweep, once no process of the sandbox is left.
    pub(crate) fn stopped(&mut self) -> Result<Vec<Warning>> {
        remove_placeholders(&self.dir);
        if !self.is_active() {
            return Ok(Vec::new());
        }
        let warnings = self.sweep()?;
        self.set_active(false).map(|()| warnings)
    }

    /// Removes what is stored, when the sandbox is deleted.
    pub(crate) fn remove_state(&self) {
        let _ = fs::remove_dir_all(&self.state_folder);
    }

    fn scan(&mut self) -> Result<(state::State, sweep::Classified)> {
        let (mut file, mut state) = self.open()?;
        // Nothing is known of a boot that an earlier release began.
        if state.layout.dir != self.dir {
            return Ok((state, sweep::Classified::default()));
        }
        let found = self.classify(&mut state, file.is_active());
        let found = found.and_then(|found| file.save(&state).map(|()| found));
        Ok((state, found.map_err(|it| self.failure(it))?))
    }

    fn open(&self) -> Result<(StateFile, state::State)> {
        StateFile::open(&self.state_folder).map_err(|it| self.failure(it))
    }

    fn failure(&self, error: io::Error) -> Error {
        let dir = self.dir.display();
        Error::Failed(format!("could not check git's settings and hooks in {dir}: {error}"))
    }
}
