//! Takes hooks and commands out of a repository that the sandbox has made. Nothing is deleted.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::config::{self, HostGit, MAX_CONFIG_BYTES, Setting};
use super::layout::Layout;
use super::repository::{self, Repository, Settings};
use super::{allowed, paths};

const MAX_HOOK_BYTES: u64 = 1 << 20;

/// A file that must be renamed.
pub(super) struct Hazard {
    pub path: PathBuf,
    /// For a file of settings: the keys that go, and the text without them.
    pub filtered: Option<(BTreeSet<String>, Vec<u8>)>,
}

pub(super) struct Inspector<'a> {
    pub git: &'a mut HostGit,
    pub global: &'a Settings,
    pub layout: &'a Layout,
}

impl Hazard {
    pub(super) fn whole(path: PathBuf) -> Self {
        Self { path, filtered: None }
    }

    pub(super) fn remove(&self, layout: &Layout) -> io::Result<()> {
        let top = layout.top_of(&self.path).ok_or(io::ErrorKind::InvalidInput)?;
        paths::disable(top, &self.path, self.filtered.as_ref().map(|(_, text)| &**text))
    }
}

impl Inspector<'_> {
    /// The first of three kinds of hazard that it has. Each kind decides where the next is to be looked for.
    pub(super) fn hazards(&mut self, entry: &Path) -> Vec<Hazard> {
        let repository = Repository::at(entry);
        if let Some(pointer) = self.unsafe_pointer(&repository) {
            return vec![Hazard::whole(pointer)];
        }
        let configs = repository.own_configs().into_iter();
        let mut hazards: Vec<_> = configs.filter_map(|it| self.config(&repository, &it)).collect();
        if hazards.is_empty() {
            hazards.extend(self.hooks(&repository).into_iter().map(Hazard::whole));
        }
        hazards.sort_by(|a, b| a.path.cmp(&b.path));
        hazards.dedup_by(|a, b| a.path == b.path);
        hazards
    }

    /// Whether a path leads out of the project. There it could be in the sandbox's home folder, which is not checked.
    fn leaves(&self, path: &Path) -> bool {
        let is_known = |path: &PathBuf| {
            path.starts_with(&self.layout.dir)
                || self.layout.outside.keys().any(|it| path.starts_with(it))
        };
        let found = paths::resolve(path);
        !is_known(&found.end) || !found.links.iter().all(is_known)
    }

    fn unsafe_pointer(&self, repository: &Repository) -> Option<PathBuf> {
        let leaves = |path| self.leaves(path);
        let (entry, commondir) = (&repository.entry, repository.git_dir.join("commondir"));
        let is_unreadable = entry.is_file() && paths::read(entry, MAX_CONFIG_BYTES).is_none();
        if leaves(entry) || leaves(&repository.git_dir) || is_unreadable {
            self.writable(entry)
        } else if leaves(&repository.common_dir)
            || leaves(&commondir)
            || repository::read_pointer(&commondir, b"").is_none()
        {
            self.writable(&commondir)
        } else {
            None
        }
    }

    fn config(&mut self, repository: &Repository, file: &Path) -> Option<Hazard> {
        let path = self.writable(file)?;
        let text = paths::read(&path, MAX_CONFIG_BYTES).filter(|_| !path.is_symlink());
        let parsed = text.and_then(|text| self.git.parse(&text).ok()).filter(|it| it.is_valid);
        let Some(parsed) = parsed else { return Some(Hazard::whole(path)) };
        // A submodule has this setting. Any other folder would be one that a checkout may overwrite.
        let is_own_work_tree = |setting: &Setting| {
            let named = repository.git_dir.join(setting.value.as_deref().unwrap_or_default());
            let found = paths::resolve(&named);
            let data = Repository::at(&found.end.join(".git")).git_dir;
            found.links.is_empty()
                && self.layout.is_writable(&found.end)
                && (!paths::exists(&data)
                    && !self.layout.guarded.contains_key(&found.end)
                    && found.end != self.layout.dir
                    || paths::resolve(&data).end == paths::resolve(&repository.git_dir).end)
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = parsed.settings.iter().partition(|setting| {
            allowed::is_harmless(setting)
                || setting.key == "core.worktree" && is_own_work_tree(setting)
        });
        let keys: BTreeSet<_> = dropped.iter().map(|it| it.key.clone()).collect();
        (!keys.is_empty())
            .then(|| Hazard { path, filtered: Some((keys, config::to_text(kept.into_iter()))) })
    }

    /// Besides its own hooks, there are those that the user's settings name by a relative path.
    fn hooks(&mut self, repository: &Repository) -> Vec<PathBuf> {
        let Ok(sources) = repository.sources(self.git, self.global) else {
            return self.writable(&repository.entry).into_iter().collect();
        };
        let templates = self.global.sources(self.git).templates;
        let is_users = |name: &str, hook: &Path| {
            let text = paths::read(hook, MAX_HOOK_BYTES).filter(|_| !hook.is_symlink());
            let Some(text) = text else { return false };
            let mut originals = templates.iter().map(|it| it.join("hooks").join(name));
            allowed::is_lfs_hook(name, &text)
                || originals.any(|it| paths::read(&it, MAX_HOOK_BYTES).as_ref() == Some(&text))
        };
        let is_within =
            |program: &&PathBuf| sources.work_trees.iter().any(|it| program.starts_with(it));
        let programs = sources.programs.iter().filter(is_within).filter(|it| it.is_file());
        let differs = |path: &&PathBuf| {
            !self.in_main_work_tree(repository, path).is_some_and(|it| is_copy(path, &it))
        };
        let mut files: Vec<_> = programs.chain(&sources.hooks).filter(differs).cloned().collect();
        for path in sources.hook_folders.iter().chain(&sources.hooks).filter(|it| self.leaves(it)) {
            let mut links = paths::resolve(path).links.into_iter();
            files.extend(links.find(|it| self.layout.is_writable(it)));
        }
        for folder in sources.hook_folders.iter().filter(|it| !self.leaves(it)).filter(differs) {
            for hook in paths::entries(folder) {
                let can_run =
                    hook.metadata().is_ok_and(|it| !it.is_dir() && it.mode() & 0o111 != 0);
                // No hook has a dot in its name, unlike the samples and what has been disabled.
                let name = hook.file_name().to_string_lossy().into_owned();
                if can_run && !name.contains('.') && !is_users(&name, &hook.path()) {
                    files.push(hook.path());
                }
            }
        }
        files.iter().filter_map(|file| self.writable(file)).collect()
    }

    /// The same path in the main work tree of a linked one, if it is read-only there and so the user's.
    fn in_main_work_tree(&self, repository: &Repository, path: &Path) -> Option<PathBuf> {
        let within = path.strip_prefix(repository.work_tree()?).ok()?;
        let data = paths::resolve(&repository.common_dir).end;
        let original = data.parent()?.join(within);
        let is_plain = within.components().all(|it| matches!(it, Component::Normal(_)));
        let is_users = data.ends_with(".git") && !self.layout.is_writable(&data.join("config"));
        (is_plain && is_users && !self.layout.is_writable(&original)).then_some(original)
    }

    /// The real path of a file or link, if there is one and the sandbox could have written it.
    fn writable(&self, path: &Path) -> Option<PathBuf> {
        let real = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        (!fs::symlink_metadata(&real).ok()?.is_dir() && self.layout.is_writable(&real))
            .then_some(real)
    }
}

/// Whether a file or folder holds nothing that `original` does not.
fn is_copy(path: &Path, original: &Path) -> bool {
    if path.is_symlink() {
        false
    } else if path.is_dir() {
        let is_same = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|it| is_copy(&it.path(), &original.join(it.file_name())))
        };
        original.is_dir() && fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_same))
    } else {
        paths::read(path, MAX_HOOK_BYTES)
            .is_some_and(|text| paths::read(original, MAX_HOOK_BYTES) == Some(text))
    }
}
