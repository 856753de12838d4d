//! Where git finds a repository's data, settings and hooks.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::{HostGit, MAX_CONFIG_BYTES, Setting};
use super::paths;

/// Git's own limits.
const MAX_POINTER_BYTES: u64 = 1 << 20;
const MAX_INCLUDE_DEPTH: usize = 10;
/// Settings whose program git runs as a hook.
const HOOK_KEYS: [&str; 2] = ["core.fsmonitor", "hook.*.command"];
/// Other settings whose program git runs in the course of everyday commands.
const PROGRAM_KEYS: [&str; 15] = [
    "core.askpass",
    "core.editor",
    "core.pager",
    "core.sshcommand",
    "credential.helper",
    "credential.*.helper",
    "diff.external",
    "diff.*.command",
    "diff.*.textconv",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "gpg.program",
    "merge.*.driver",
    "sequence.editor",
];
/// With the names of the keys above. A file that has none of these words need not be parsed.
const OTHER_WORDS: [&str; 4] = ["include", "hookspath", "templatedir", "worktree"];

/// A repository, or what git would take for one. Its paths are as git would open them, and may lead through links.
pub(super) struct Repository {
    /// A `.git` of any type, or a folder that is laid out as git's data.
    pub entry: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds the settings, hooks and objects. It differs from `git_dir` for a linked worktree.
    pub common_dir: PathBuf,
}

/// The files that decide what git runs. They need not exist.
#[derive(Default)]
pub(super) struct Sources {
    /// Files of settings, with all that they could include under any condition.
    pub configs: Vec<PathBuf>,
    pub hook_folders: Vec<PathBuf>,
    /// Hooks that a setting names.
    pub hooks: Vec<PathBuf>,
    /// Words of other commands in the settings that may name a file.
    pub programs: Vec<PathBuf>,
    /// What `git init` copies settings and hooks from.
    pub templates: Vec<PathBuf>,
    /// Where its files are checked out.
    pub work_trees: Vec<PathBuf>,
}

/// Whether git may take this folder for a repository's data.
pub(super) fn is_git_dir(folder: &Path) -> bool {
    let has = |name| paths::exists(&folder.join(name));
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

impl Repository {
    pub(super) fn at(entry: &Path) -> Self {
        let named =
            read_pointer(entry, b"gitdir: ").map(|path| entry.with_file_name("").join(path));
        let git_dir = named.unwrap_or_else(|| entry.to_owned());
        let common = read_pointer(&git_dir.join("commondir"), b"").map(|path| git_dir.join(path));
        let common_dir = common.unwrap_or_else(|| git_dir.clone());
        Self { entry: entry.to_owned(), git_dir, common_dir }
    }

    pub(super) fn own_configs(&self) -> Vec<PathBuf> {
        vec![self.common_dir.join("config"), self.git_dir.join("config.worktree")]
    }

    /// The folder that holds its `.git`.
    pub(super) fn work_tree(&self) -> Option<&Path> {
        self.entry.file_name().filter(|name| name.eq_ignore_ascii_case(".git"))?;
        self.entry.parent()
    }

    /// Whether its data names this work tree in turn, as that of a submodule or a linked worktree does.
    pub(super) fn points_back(&self, git: &mut HostGit) -> io::Result<bool> {
        let is = |named: PathBuf, real: Option<&Path>| {
            Some(&*paths::resolve(&self.git_dir.join(named)).end) == real
        };
        if self.common_dir != self.git_dir {
            let named = read_pointer(&self.git_dir.join("gitdir"), b"");
            let main = paths::resolve(&self.git_dir.join("../..")).end;
            return Ok(named.is_some_and(|it| is(it, Some(&self.entry)))
                && paths::resolve(&self.common_dir).end == main);
        }
        let settings = Settings::read(git, self.own_configs())?;
        Ok(settings.values("core.worktree").any(|named| is(named.into(), self.work_tree())))
    }

    /// What its own settings name, and the user's `global` ones when git runs here.
    pub(super) fn sources(&self, git: &mut HostGit, global: &Settings) -> io::Result<Sources> {
        let own = Settings::read(git, self.own_configs())?;
        let mut sources =
            Sources { hook_folders: vec![self.common_dir.join("hooks")], ..Sources::default() };
        let named = own.values("core.worktree").map(|path| self.git_dir.join(path));
        sources.work_trees =
            self.work_tree().map(Path::to_owned).into_iter().chain(named).collect();
        // Hooks run in the work tree, but those of a push run in the data.
        for base in sources.work_trees.clone().iter().chain([&self.git_dir]) {
            for settings in [&own, global] {
                settings.add_to(&mut sources, git, base);
            }
        }
        sources.configs = own.files;
        Ok(sources)
    }
}

/// The settings in some files and all that those include.
#[derive(Default)]
pub(super) struct Settings {
    files: Vec<PathBuf>,
    settings: Vec<Setting>,
}

impl Settings {
    /// The user's and the system's.
    pub(super) fn global(git: &mut HostGit) -> io::Result<Self> {
        Self::read(git, git.global_files())
    }

    pub(super) fn read(git: &mut HostGit, files: Vec<PathBuf>) -> io::Result<Self> {
        let mut all = Self::default();
        let mut pending: Vec<_> = files.into_iter().map(|file| (file, 0)).collect();
        while let Some((file, depth)) = pending.pop() {
            if depth > MAX_INCLUDE_DEPTH || all.files.contains(&file) {
                continue;
            }
            if let Some(text) = paths::read(&file, MAX_CONFIG_BYTES).filter(|it| may_name_files(it))
            {
                for setting in &git.parse(&text)?.settings {
                    if let ("include.path" | "includeif.*.path", Some(path)) =
                        (&*setting.key, &setting.value)
                    {
                        pending.push((file.with_file_name("").join(git.expand(path)), depth + 1));
                    }
                    all.settings.push(setting.clone());
                }
            }
            all.files.push(file);
        }
        Ok(all)
    }

    /// What these settings name wherever git runs.
    pub(super) fn sources(&self, git: &HostGit) -> Sources {
        let mut sources = Sources { configs: self.files.clone(), ..Sources::default() };
        // Nothing can lie beneath this, so only absolute paths count.
        self.add_to(&mut sources, git, Path::new("/dev/null"));
        let named = self.values("init.templatedir").map(|path| git.expand(path));
        let named = named.filter(|it| it.is_absolute());
        sources.templates =
            named.chain(git.variable("GIT_TEMPLATE_DIR").map(Path::to_owned)).collect();
        sources
    }

    fn add_to(&self, sources: &mut Sources, git: &HostGit, base: &Path) {
        let path = |word: &OsStr| base.join(git.expand(word));
        sources.hook_folders.extend(self.values("core.hookspath").map(path));
        for command in HOOK_KEYS.iter().flat_map(|key| self.values(key)) {
            let has_slash = |word: &&OsStr| word.as_bytes().contains(&b'/');
            sources.hooks.extend(words(command).take(1).filter(has_slash).map(path));
            sources.programs.extend(words(command).chain([command]).map(path));
        }
        let words = PROGRAM_KEYS.iter().flat_map(|key| self.values(key)).flat_map(words);
        // A plain word, such as the `clean` of `git-lfs clean`, names no file even if there is one.
        let is_path = |word: &&OsStr| word.as_bytes().iter().any(|byte| b"/.".contains(byte));
        sources.programs.extend(words.filter(is_path).map(path));
    }

    fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a OsStr> {
        let settings = self.settings.iter().filter(move |it| it.key == key);
        settings.filter_map(|it| it.value.as_deref()).filter(|value| !value.is_empty())
    }
}

/// A key cannot be quoted or split over lines, so this misses none. It saves starting git for most repositories.
fn may_name_files(config: &[u8]) -> bool {
    let text = String::from_utf8_lossy(config).to_ascii_lowercase();
    let names = HOOK_KEYS.iter().chain(&PROGRAM_KEYS).filter_map(|key| key.rsplit('.').next());
    names.chain(OTHER_WORDS).any(|word| text.contains(word))
}

fn words(command: &OsStr) -> impl Iterator<Item = &OsStr> {
    let words = command.as_bytes().split(|byte| b" \t\n\"'!;&|()<>".contains(byte));
    words.filter(|word| !word.is_empty()).map(OsStr::from_bytes)
}

/// The path in a `.git` or `commondir` file, trimmed exactly as git trims it.
pub(super) fn read_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = paths::read(file, MAX_POINTER_BYTES)?;
    let mut path = text.strip_prefix(prefix)?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    Some(OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).into())
}
