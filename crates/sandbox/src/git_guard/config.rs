//! Reads git's settings with the host's git, so that they mean here what they mean to the user.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use outboard_driver::host::HostPath;

use crate::git_settings::config_file::ConfigFile;

pub(super) const MAX_CONFIG_BYTES: u64 = 4 << 20;
const MAX_CACHED_BYTES: usize = 16 << 20;
/// The variables by which git finds the user's own settings.
const VARIABLES: [&str; 6] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_TEMPLATE_DIR",
];
const SYSTEM_FILES: [&str; 3] =
    ["/etc/gitconfig", "/usr/local/etc/gitconfig", "/opt/homebrew/etc/gitconfig"];

#[derive(Clone)]
pub(super) struct Setting {
    /// `section.name` or `section.subsection.name`. Git gives all but the subsection in lower case.
    pub full_key: String,
    /// Such as `core.pager`, or `remote.*.url` for any subsection.
    pub key: String,
    pub value: Option<OsString>,
}

/// The settings in a file, as far as git could read it.
pub(super) struct Parsed {
    pub settings: Vec<Setting>,
    pub is_valid: bool,
}

/// The git of the user who runs the backend.
pub(super) struct HostGit {
    program: Option<PathBuf>,
    variables: HashMap<&'static str, PathBuf>,
    parsed: HashMap<Vec<u8>, Arc<Parsed>>,
}

impl HostGit {
    pub(super) fn new(variable: impl Fn(&str) -> Option<String>, dir: &Path) -> Self {
        let path = format!("{}:/usr/bin:/usr/local/bin", variable("PATH").unwrap_or_default());
        let mut variables: HashMap<_, _> =
            VARIABLES.into_iter().filter_map(|name| Some((name, variable(name)?.into()))).collect();
        if let Some(home) = std::env::home_dir() {
            variables.entry("HOME").or_insert(home);
        }
        let program = HostPath::new(&path, Some(dir)).find("git");
        Self { program, variables, parsed: HashMap::new() }
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Path> {
        self.variables.get(name).map(PathBuf::as_path).filter(|path| path.is_absolute())
    }

    /// Every file that could hold the user's or the system's settings. Their shell may have other variables than we do.
    pub(super) fn global_files(&self) -> Vec<PathBuf> {
        let within = |name, file| self.variable(name).map(|folder| folder.join(file));
        let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"]
            .map(|name| self.variable(name).map(Path::to_owned));
        let usual = [
            within("HOME", ".gitconfig"),
            within("HOME", ".config/git/config"),
            within("XDG_CONFIG_HOME", "git/config"),
        ];
        named.into_iter().chain(usual).flatten().chain(SYSTEM_FILES.map(PathBuf::from)).collect()
    }

    /// A path in a setting, with `~` and `~NAME` expanded. Other users' homes are taken to be beside this one's.
    pub(super) fn expand(&self, value: &OsStr) -> PathBuf {
        let mut parts = Path::new(value).iter();
        let user = parts.next().and_then(|first| first.as_bytes().strip_prefix(b"~"));
        match user.zip(self.variable("HOME")) {
            Some(([], home)) => home.join(parts.as_path()),
            Some((user, home)) => {
                home.with_file_name(OsStr::from_bytes(user)).join(parts.as_path())
            }
            None => value.into(),
        }
    }

    /// Git gets only the text, in no repository, and follows no include.
    pub(super) fn parse(&mut self, text: &[u8]) -> io::Result<Arc<Parsed>> {
        if let Some(known) = self.parsed.get(text) {
            return Ok(known.clone());
        }
        let mut command = self.command(Path::new("/"))?;
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_DIR", "/dev/null");
        command.args(["config", "--file", "-", "--no-includes", "--null", "--list"]);
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let stdin = child.stdin.take();
        let output = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, || stdin.map(|mut it| it.write_all(text)))?;
            child.wait_with_output()
        })?;
        let settings =
            output.stdout.split(|&byte| byte == 0).filter(|it| !it.is_empty()).map(Setting::parse);
        let parsed =
            Arc::new(Parsed { settings: settings.collect(), is_valid: output.status.success() });
        if self.parsed.keys().map(Vec::len).sum::<usize>() > MAX_CACHED_BYTES {
            self.parsed.clear();
        }
        self.parsed.insert(text.to_owned(), parsed.clone());
        Ok(parsed)
    }

    /// Runs a command that only lists files, in a work tree that the sandbox cannot change.
    pub(super) fn run(&self, work_tree: &Path, arguments: &[&OsStr]) -> io::Result<Output> {
        let mut command = self.command(work_tree)?;
        command.envs(&self.variables).env("GIT_NO_LAZY_FETCH", "1");
        for setting in ["core.fsmonitor=", "core.hooksPath=/dev/null", "protocol.allow=never"] {
            command.args(["-c", setting]);
        }
        // Named, so that git accepts a repository of another user's when the backend is root.
        command.env("GIT_DIR", work_tree.join(".git")).env("GIT_WORK_TREE", work_tree);
        command.args(arguments).output()
    }

    fn command(&self, folder: &Path) -> io::Result<Command> {
        let program =
            self.program.as_ref().ok_or_else(|| io::Error::other("git is not installed"))?;
        let mut command = Command::new(program);
        command.env_clear().current_dir(folder);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

impl Setting {
    /// From `section.subsection.name`, a newline and the value.
    fn parse(listed: &[u8]) -> Self {
        let mut halves = listed.splitn(2, |&byte| byte == b'\n');
        let full_key = String::from_utf8_lossy(halves.next().unwrap_or_default()).into_owned();
        let key = match full_key.split('.').collect::<Vec<_>>()[..] {
            [section, _, .., name] => format!("{section}.*.{name}"),
            _ => full_key.clone(),
        };
        Self { full_key, key, value: halves.next().map(|it| OsStr::from_bytes(it).into()) }
    }
}

/// The text of a file with these settings.
pub(super) fn to_text<'a>(settings: impl Iterator<Item = &'a Setting>) -> Vec<u8> {
    let mut file = ConfigFile::default();
    for Setting { full_key, value, .. } in settings {
        // A key without a value is true.
        file.set(full_key, value.as_ref().map_or(&b"true"[..], |it| it.as_bytes()));
    }
    file.0
}
