//! Asks the user's own git about its settings. Neither `config`, `rev-parse` nor `var` runs anything that they name.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use outboard_driver::{Context, host::HostPath};
use tokio::{io::AsyncReadExt, process::Command};

use super::config_file::glob_escape;

/// An included file could be a pipe, or endless.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// The variables by which git finds its settings. Those that choose a repository, such as `GIT_DIR`, are left out.
const VARIABLES: [&str; 9] = [
    "DEVELOPER_DIR",
    "EMAIL",
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "HOME",
    "PATH",
    "XDG_CONFIG_HOME",
];

pub(super) struct HostGit<'a> {
    pub context: &'a Context,
    pub dir: &'a Path,
    program: PathBuf,
}

/// One line of a settings file.
pub(super) struct Entry {
    pub scope: Scope,
    /// The file that it is in.
    pub origin: PathBuf,
    /// In lower case, apart from a subsection.
    pub key: String,
    pub value: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// The system's and the global files.
    User,
    Repository,
    /// Variables, which override every file.
    Command,
}

impl<'a> HostGit<'a> {
    pub(super) fn find(context: &'a Context, dir: &'a Path) -> Option<Self> {
        Some(Self { context, dir, program: find_program(context, dir, "git")? })
    }

    /// The data of the repository that holds `dir`, shared by its worktrees.
    pub(super) async fn common_dir(&self) -> Option<PathBuf> {
        let line = self.run(&["rev-parse", "--git-common-dir"]).await.ok()?;
        self.dir.join(OsStr::from_bytes(line.strip_suffix(b"\n")?)).canonicalize().ok()
    }

    pub(super) async fn author_name(&self) -> Option<String> {
        let identity =
            String::from_utf8(self.run(&["var", "GIT_AUTHOR_IDENT"]).await.ok()?).ok()?;
        Some(identity.split_once(" <")?.0.to_owned())
    }

    /// The condition and the settings of an `includeIf`, unless it cannot hold for any repository in `dir`.
    pub(super) async fn conditional(&self, include: &Entry) -> Option<(String, Vec<Entry>)> {
        let condition = include.key.strip_prefix("includeif.")?.strip_suffix(".path")?;
        let beside = include.origin.parent()?;
        let condition = match condition.split_once(':')? {
            (kind @ ("gitdir" | "gitdir/i"), pattern) => {
                format!("{kind}:{}", self.pattern_in_dir(pattern, beside)?)
            }
            _ => condition.to_owned(),
        };
        let file = beside.join(self.expand(&include.value));
        let mut entries = self.list(&["--file".as_ref(), file.as_ref()]).await.ok()?;
        entries.iter_mut().for_each(|entry| entry.scope = include.scope);
        Some((condition, entries))
    }

    /// A `gitdir` pattern that means in the sandbox what it means here, if it can match in `dir`.
    fn pattern_in_dir(&self, pattern: &str, beside: &Path) -> Option<String> {
        let within = |folder: &Path, rest: &str| {
            Some(format!("{}/{rest}", glob_escape(folder.canonicalize().ok()?.to_str()?)))
        };
        let pattern = match pattern.split_once('/') {
            Some(("~", rest)) => within(&self.home()?, rest)?,
            Some((".", rest)) => within(beside, rest)?,
            Some(("", _)) => pattern.to_owned(),
            _ => return Some(pattern.to_owned()),
        };
        let fixed = pattern.split(['*', '?', '[', '\\']).next()?.to_lowercase();
        let dir = format!("{}/", self.dir.to_str()?.to_lowercase());
        (dir.starts_with(&fixed) || fixed.starts_with(&dir)).then_some(pattern)
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.context.variable("HOME").map(PathBuf::from)
    }

    /// A setting's value as a path.
    pub(super) fn expand(&self, value: &[u8]) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(value));
        match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }

    /// The weakest first. Without a `source`, they are all that hold in `dir`.
    pub(super) async fn list(&self, source: &[&OsStr]) -> Result<Vec<Entry>, String> {
        let list = ["config", "--list", "--null", "--includes", "--show-scope", "--show-origin"];
        let output = self.run(&[&list.map(OsStr::new)[..], source].concat()).await?;
        let fields: Vec<_> = output.split(|byte| *byte == 0).collect();
        Ok(fields.as_chunks().0.iter().map(|fields| Entry::new(*fields)).collect())
    }

    async fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, String> {
        let count = self.context.variable("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok());
        let numbered = (0..count.unwrap_or(0u8))
            .flat_map(|n| [format!("GIT_CONFIG_KEY_{n}"), format!("GIT_CONFIG_VALUE_{n}")]);
        let set = VARIABLES.iter().filter_map(|name| Some((name, self.context.variable(name)?)));
        let mut git = Command::new(&self.program);
        git.env_clear().envs(set).current_dir(self.dir).kill_on_drop(true);
        for name in numbered {
            git.env(&name, self.context.variable(&name).unwrap_or_default());
        }
        // Outboard may be root while the folder is a user's.
        git.args(["-c", "safe.directory=*"]).args(arguments);
        git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let finish = async {
            let (mut child, mut stdout) = (git.spawn()?, Vec::new());
            let pipe = child.stdout.take().expect("it is piped");
            pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut stdout).await?;
            child.wait_with_output().await.map(|output| (output, stdout))
        };
        match tokio::time::timeout(TIMEOUT, finish).await {
            Ok(Ok((output, stdout))) if output.status.success() => Ok(stdout),
            Ok(Ok((output, _))) => {
                let said = String::from_utf8_lossy(&output.stderr);
                Err(said.lines().next().map_or(output.status.to_string(), str::to_owned))
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("it did not end within {TIMEOUT:?}")),
        }
    }
}

pub(super) fn find_program(context: &Context, dir: &Path, name: &str) -> Option<PathBuf> {
    HostPath::new(&context.variable("PATH")?, Some(dir)).find(name)
}

impl Entry {
    fn new([scope, origin, setting]: [&[u8]; 3]) -> Self {
        let mut parts = setting.splitn(2, |byte| *byte == b'\n');
        Self {
            scope: match scope {
                b"local" | b"worktree" => Scope::Repository,
                b"command" => Scope::Command,
                _ => Scope::User,
            },
            origin: OsStr::from_bytes(origin.strip_prefix(b"file:").unwrap_or_default()).into(),
            key: String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned(),
            // A key without a value is true.
            value: parts.next().unwrap_or(b"true").to_vec(),
        }
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.value)
    }

    pub(super) fn is_relative_path(&self) -> bool {
        !matches!(self.value.first(), Some(b'/' | b'~'))
    }
}
