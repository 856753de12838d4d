//! The user's git settings for a `dir`, as files for git in the sandbox.
//!
//! Only [`SHARED`] settings are passed on. None of them holds a credential or names a command.

pub(crate) mod config_file;
mod host_git;
mod rules;

use std::path::{Path, PathBuf};

use outboard_driver::Context;
use outboard_guest::protocol::{GIT_CONFIG, GIT_FOLDER, GIT_IGNORE, GIT_OVERRIDES, GitFile};

use self::config_file::ConfigFile;
use self::host_git::{Entry, HostGit, Scope, find_program};

/// What decides who makes a commit and what it holds. How git shows things is left alone, since scripts read that.
const SHARED: &[&str] = &[
    "apply.ignorewhitespace",
    "apply.whitespace",
    "author.email",
    "author.name",
    "commit.cleanup",
    "committer.email",
    "committer.name",
    "core.autocrlf",
    "core.checkroundtripencoding",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.quotepath",
    "core.safecrlf",
    "core.symlinks",
    "core.whitespace",
    "i18n.commitencoding",
    "i18n.logoutputencoding",
    "init.defaultbranch",
    "lfs.fetchexclude",
    "lfs.fetchinclude",
    "lfs.skipdownloaderrors",
    "merge.ff",
    "merge.renormalize",
    "pull.ff",
    "pull.rebase",
    "user.email",
    "user.name",
];

/// Settings that name a file of rules, with the name that the file has by default and in the sandbox.
const RULE_FILES: [(&str, &str); 2] =
    [("core.excludesfile", GIT_IGNORE), ("core.attributesfile", "attributes")];

const IDENTITY_VARIABLES: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "author.name"),
    ("GIT_AUTHOR_EMAIL", "author.email"),
    ("GIT_COMMITTER_NAME", "committer.name"),
    ("GIT_COMMITTER_EMAIL", "committer.email"),
];

/// A repository's own settings that cannot work in a sandbox, which has none of the user's keys or daemons.
const OVERRIDES: [(&str, &str); 6] = [
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    ("tag.forcesignannotated", "false"),
    ("log.showsignature", "false"),
    ("core.fsmonitor", "false"),
    // The user's other worktrees are out of sight, which does not mean that they are gone.
    ("gc.worktreepruneexpire", "never"),
];

/// git-lfs stores every file that it looks at, even for `git status`. Where it cannot, it gets a store in the home
/// folder, and reads the repository's objects as those of an alternate.
const LFS_PROCESS: &str = r#"data=$(cd "$(git rev-parse --git-common-dir)" && pwd)
test -w "$data" || export GIT_CONFIG_PARAMETERS="$GIT_CONFIG_PARAMETERS 'lfs.storage=$HOME/.outboard/lfs'" \
    GIT_ALTERNATE_OBJECT_DIRECTORIES="$data/objects${GIT_ALTERNATE_OBJECT_DIRECTORIES:+:$GIT_ALTERNATE_OBJECT_DIRECTORIES}"
exec git-lfs filter-process"#;

/// The file that [`GIT_OVERRIDES`] includes for the project's repositories, and for no others.
const PROJECT: &str = "project";

/// What a sandbox is given. There are no files without a `dir`, or without git on this machine.
#[derive(Default)]
pub(crate) struct GitSettings {
    pub files: Vec<GitFile>,
    /// What does not apply as it does outside, and why.
    pub problems: Vec<String>,
}

/// The settings as they are put together.
struct Builder<'a> {
    git: HostGit<'a>,
    /// Below a repository's own.
    config: ConfigFile,
    /// Above those of the project's repositories.
    project: ConfigFile,
    result: GitSettings,
}

pub(crate) async fn read(context: &Context, dir: Option<&Path>, git_writable: bool) -> GitSettings {
    let Some(git) = dir.and_then(|dir| HostGit::find(context, dir)) else {
        return GitSettings::default();
    };
    let (entries, data) = tokio::join!(git.list(&[]), git.common_dir());
    let entries = match entries {
        Ok(entries) => entries,
        Err(cause) => {
            let problem = format!(
                "The user's git settings could not be read, so git in the sandbox may differ from git outside. \
                 `git config --list` in {} failed: {cause}",
                git.dir.display()
            );
            return GitSettings { files: Vec::new(), problems: vec![problem] };
        }
    };
    let (config, project, result) = Default::default();
    let mut builder = Builder { git, config, project, result };
    // Owners look different from inside, so git would otherwise read every file, and take some for changed.
    builder.config.set("core.checkstat", "minimal");
    // Git's default, which an image must not change.
    builder.config.set("core.autocrlf", "false");
    builder.add_guessed_identity(&entries).await;
    builder.add_rule_files(&entries);
    builder.add_shared(&entries, data.is_some()).await;
    builder.add_lfs(&entries, data.as_deref(), git_writable);
    builder.finish(data)
}

impl Builder<'_> {
    /// With `EMAIL` alone, git takes the name from the user's account.
    async fn add_guessed_identity(&mut self, entries: &[Entry]) {
        let Some(email) = self.git.context.variable("EMAIL") else { return };
        self.config.set("user.email", email);
        if last(entries, "user.name").is_none()
            && let Some(name) = self.git.author_name().await
        {
            self.config.set("user.name", name);
        }
    }

    async fn add_shared(&mut self, entries: &[Entry], is_repository: bool) {
        // The sandbox reads this file itself, but not always those that it includes.
        let own = entries.iter().find(|it| it.scope == Scope::Repository).map(|it| &it.origin);
        for entry in entries.iter().filter(|entry| Some(&entry.origin) != own) {
            if SHARED.contains(&entry.key.as_str()) {
                self.config.set(&entry.key, &entry.value);
                if entry.scope == Scope::Command {
                    self.project.set(&entry.key, &entry.value);
                }
            } else if !is_repository {
                self.add_conditional(entry).await;
            }
        }
        for (variable, key) in IDENTITY_VARIABLES {
            if let Some(value) = self.git.context.variable(variable) {
                self.config.set(key, &value);
                self.project.set(key, &value);
            }
        }
    }

    /// Passes on an `includeIf` that may apply to a repository further in, or to one that is yet to be made.
    async fn add_conditional(&mut self, include: &Entry) {
        let Some((condition, entries)) = self.git.conditional(include).await else { return };
        let name = format!("included-{}", self.result.files.len());
        let mut file = ConfigFile::default();
        for entry in &entries {
            if SHARED.contains(&entry.key.as_str()) {
                file.set(&entry.key, &entry.value);
            } else if let Some((key, rules)) = RULE_FILES.iter().find(|it| it.0 == entry.key) {
                let bytes = rules::named_by(&self.git, entry, &mut self.result.problems);
                let name = format!("{name}-{}-{rules}", self.result.files.len());
                file.set(key, self.add_file(&name, bytes));
            }
        }
        let path = self.add_file(&name, file.0);
        self.config.include_if(&condition, &path);
    }

    fn add_rule_files(&mut self, entries: &[Entry]) {
        for (key, name) in RULE_FILES {
            let (entry, problems) = (last(entries, key), &mut self.result.problems);
            let mut bytes = rules::of_system(&self.git, name);
            bytes.extend(match entry {
                // That is in the work tree of whichever repository git runs in.
                Some(entry) if entry.is_relative_path() => {
                    self.config.set(key, &entry.value);
                    continue;
                }
                Some(entry) => rules::named_by(&self.git, entry, problems),
                None => rules::by_default(&self.git, name, problems),
            });
            if !bytes.is_empty() {
                let path = self.add_file(name, bytes);
                self.config.set(key, &path);
                if entry.is_some_and(|entry| entry.scope != Scope::User) {
                    self.project.set(key, &path);
                }
            }
        }
    }

    /// The commands are ours, whatever the user's are. `required` keeps git from storing a file raw without git-lfs.
    fn add_lfs(&mut self, entries: &[Entry], data: Option<&Path>, git_writable: bool) {
        let filter = last(entries, "filter.lfs.process").or(last(entries, "filter.lfs.clean"));
        let filter = filter.filter(|entry| entry.text().contains("lfs"));
        let smudge = last(entries, "filter.lfs.smudge");
        let skips = filter.into_iter().chain(smudge).any(|entry| entry.text().contains("--skip"));
        let skip = if skips { " --skip" } else { "" };
        if filter.is_some_and(|entry| entry.scope == Scope::User) {
            self.config.set("filter.lfs.clean", "git-lfs clean -- %f");
            self.config.set("filter.lfs.smudge", format!("git-lfs smudge{skip} -- %f"));
            self.config.set("filter.lfs.process", format!("git-lfs filter-process{skip}"));
            self.config.set("filter.lfs.required", "true");
        }
        // A repository further in may have set up LFS for itself.
        let holds_others = data.is_none_or(|data| data.join("modules").exists());
        if filter.is_none()
            && !(holds_others && find_program(self.git.context, self.git.dir, "git-lfs").is_some())
        {
            return;
        }
        self.project.set("filter.lfs.process", format!("{LFS_PROCESS}{skip}"));
        self.project.set("filter.lfs.required", "true");

        let Some(storage) = last(entries, "lfs.storage") else { return };
        if storage.is_relative_path() {
            return self.config.set("lfs.storage", &storage.value);
        }
        self.project.set("lfs.storage", "lfs");
        if git_writable {
            self.result.problems.push(format!(
                "`lfs.storage` is {}, outside the sandbox. Commits made in the sandbox put their LFS objects in \
                 .git/lfs/objects; the user has to copy them from there.",
                storage.text()
            ));
        }
    }

    /// Returns its path in the sandbox, in a form that also holds in a fork of another kind.
    fn add_file(&mut self, name: &str, bytes: Vec<u8>) -> String {
        self.result.files.push(GitFile { name: name.to_owned(), bytes });
        format!("~/{GIT_FOLDER}/{name}")
    }

    fn finish(mut self, data: Option<PathBuf>) -> GitSettings {
        OVERRIDES.into_iter().for_each(|(key, value)| self.project.set(key, value));
        let mut overrides = ConfigFile::default();
        // A fork has the files at /workspace.
        for folder in [self.git.dir, Path::new("/workspace")].into_iter().chain(data.as_deref()) {
            let pattern = config_file::glob_escape(&folder.to_string_lossy());
            overrides.include_if(&format!("gitdir:{pattern}"), PROJECT);
            overrides.include_if(&format!("gitdir:{pattern}/"), PROJECT);
        }
        let files =
            [(GIT_CONFIG, self.config), (PROJECT, self.project), (GIT_OVERRIDES, overrides)];
        for (name, ConfigFile(bytes)) in files {
            self.result.files.push(GitFile { name: name.into(), bytes });
        }
        self.result
    }
}

/// The entry that holds for a key.
fn last<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries.iter().rfind(|entry| entry.key == key)
}
