//! Runs the `git` program on the backend: clean environment, no hooks, no prompts, bounded in time and output.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::error::one_line;
use crate::remote::{Remote, SshAddress};
use crate::{Error, Result};

/// One run of git.
pub(crate) struct Git<'a> {
    name: &'static str,
    command: Command,
    config: Vec<(String, String)>,
    remote: Option<&'a Remote>,
    time_limit: Duration,
    output_limit: u64,
}

/// How a run ended.
pub(crate) struct Finished {
    pub(crate) stdout: Vec<u8>,
    /// Git's error output, if it failed.
    pub(crate) error: Option<String>,
}

impl Finished {
    /// The keys and values that `git config -z` printed. A key without a value is true.
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let listing =
            String::from_utf8_lossy(if self.error.is_none() { &self.stdout } else { &[] });
        let pairs =
            listing.split_terminator('\0').map(|it| it.split_once('\n').unwrap_or((it, "true")));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

/// Stands in for the home folder, where `.netrc` and the user's configuration would be found.
pub(crate) const NOWHERE: &str = "/dev/null/none";

#[rustfmt::skip]
const KEPT_VARIABLES: [&str; 20] = [
    "PATH", "TMPDIR", "GIT_EXEC_PATH", "DEVELOPER_DIR", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND",
    "http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GIT_PROXY_SSL_CAINFO",
];

/// Variables that git does not read by itself, and its own names for them.
const ALIASES: [(&str, &str); 3] = [
    ("SSL_CERT_FILE", "GIT_SSL_CAINFO"),
    ("SSL_CERT_DIR", "GIT_SSL_CAPATH"),
    ("HTTP_PROXY", "http_proxy"),
];

const VARIABLES: [(&str, &str); 9] = [
    ("HOME", NOWHERE),
    ("LC_ALL", "C"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ALLOW_PROTOCOL", "https:http:ssh:file"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=30"),
];

const CONFIG: [(&str, &str); 7] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsync", "committed,reference"),
    ("fetch.unpackLimit", "1"),
    // Housekeeping must end before the mirror's lock is given up.
    ("gc.autoDetach", "false"),
    ("maintenance.autoDetach", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
];

/// `printf` is built into the shell, so the login is on no command line.
const CREDENTIAL_HELPER: &str = r#"!f() { [ "$1" != get ] || printf 'username=%s\npassword=%s\n' "$OUTBOARD_GIT_USER" "$OUTBOARD_GIT_PASSWORD"; }; f"#;

impl<'a> Git<'a> {
    /// `command` is the subcommand and its fixed arguments, separated by spaces.
    pub(crate) fn new(git_dir: &Path, command: &'static str) -> Self {
        let name = command.split(' ').next().unwrap_or(command);
        Self::of_program("git", name).env("GIT_DIR", git_dir).args(command.split(' '))
    }

    /// For a command that reads attributes, which it finds in the index since the work tree is empty.
    pub(crate) fn on_index(scratch: &Path, command: &'static str) -> Result<Self> {
        let empty = scratch.join("empty");
        std::fs::create_dir_all(&empty).map_err(Error::io(&empty))?;
        let mut git = Self::new(scratch, command).env("GIT_WORK_TREE", &empty);
        git.command.current_dir(empty);
        Ok(git)
    }

    /// Runs a command on an SSH host in the way that git does.
    pub(crate) fn ssh(address: &SshAddress<'_>, command: &str) -> Self {
        let port = address.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]);
        let ssh =
            Self::of_program("sh", "ssh").args(["-c", r#"eval "$GIT_SSH_COMMAND \"\$@\"""#, "ssh"]);
        ssh.args(port).args([address.destination, command])
    }

    fn of_program(program: &str, name: &'static str) -> Self {
        let mut command = Command::new(program);
        command.env_clear().envs(VARIABLES);
        for (theirs, ours) in ALIASES.into_iter().chain(KEPT_VARIABLES.map(|name| (name, name))) {
            if let Some(value) = std::env::var_os(theirs).filter(|value| !value.is_empty()) {
                command.env(ours, value);
            }
        }
        command.current_dir("/").process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let config = CONFIG.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let (time_limit, output_limit) = (Duration::from_secs(30 * 60), 16 << 20);
        Self { name, command, config, remote: None, time_limit, output_limit }
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.push((key.into(), value.into()));
        self
    }

    /// Lets it see the backend user's own settings. Only for commands that run nothing which those name.
    pub(crate) fn with_user_settings(mut self) -> Self {
        for name in ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM"] {
            match std::env::var_os(name) {
                Some(value) => self.command.env(name, value),
                None => self.command.env_remove(name),
            };
        }
        self
    }

    pub(crate) fn input(self, text: &str) -> Result<Self> {
        let written = tempfile::tempfile().and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.rewind().map(|()| file)
        });
        Ok(self.stdin(written.map_err(Error::io(&std::env::temp_dir()))?))
    }

    pub(crate) fn stdin(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    pub(crate) fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Keeps only this many bytes of the output.
    pub(crate) fn output_limit(self, output_limit: u64) -> Self {
        Self { output_limit, ..self }
    }

    /// Ends the options and names the repository to talk to.
    pub(crate) fn remote(mut self, remote: &'a Remote) -> Self {
        if let Some(login) = &remote.login {
            self = self.config(format!("credential.{}.helper", login.origin), CREDENTIAL_HELPER);
            self.command.env("OUTBOARD_GIT_USER", &login.user);
            self.command.env("OUTBOARD_GIT_PASSWORD", &login.password);
        }
        if let Some(proxy) = &remote.proxy {
            self = self.config("http.proxy", proxy.url()).env("GIT_ALLOW_PROTOCOL", "https:http");
            self.command.env_remove("no_proxy").env_remove("NO_PROXY");
        }
        if remote.path().is_some() && self.name != "push" {
            // Serving a fetch runs nothing from the repository, so one that another user owns may be read.
            self.command.arg("--upload-pack=git -c 'safe.directory=*' upload-pack");
        }
        self.remote = Some(remote);
        self.args(["--", &remote.url])
    }

    /// Runs it, and takes a failure for an error.
    pub(crate) async fn output(self) -> Result<Vec<u8>> {
        let (command, remote) = (self.name, self.remote);
        let finished = self.finish().await?;
        match (finished.error, remote) {
            (None, _) => Ok(finished.stdout),
            (Some(detail), Some(remote)) => Err(remote.failure(detail)),
            (Some(detail), None) => Err(Error::Git { command, detail }),
        }
    }

    pub(crate) async fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.output().await?).trim_end().to_owned())
    }

    /// The whole output of a command with `-z`.
    pub(crate) async fn records(self) -> Result<Vec<String>> {
        let output = self.output_limit(u64::MAX).output().await?;
        Ok(String::from_utf8_lossy(&output).split_terminator('\0').map(str::to_owned).collect())
    }

    /// Runs it, and leaves a failure for the caller to handle.
    pub(crate) async fn finish(mut self) -> Result<Finished> {
        self.command.env("GIT_CONFIG_COUNT", self.config.len().to_string());
        for (index, (key, value)) in self.config.iter().enumerate() {
            self.command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            self.command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Error::GitMissing,
            _ => Error::Git { command: self.name, detail: error.to_string() },
        };
        let mut child = self.command.spawn().map_err(failed)?;
        let stdout = first_bytes(child.stdout.take(), self.output_limit);
        let stderr = first_bytes(child.stderr.take(), 65_536);
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let run = async {
            let (stdout, stderr) = tokio::try_join!(stdout, stderr)?;
            io::Result::Ok((child.wait().await?, stdout, stderr))
        };
        let Ok(ended) = tokio::time::timeout(self.time_limit, run).await else {
            let error = format!("git gave no result within {} seconds", self.time_limit.as_secs());
            return Ok(Finished { stdout: Vec::new(), error: Some(error) });
        };
        let (status, stdout, stderr) = ended.map_err(failed)?;
        group.0 = None;
        let error = (!status.success()).then(|| {
            let message = String::from_utf8_lossy(&stderr).into_owned();
            let message = if message.is_empty() { status.to_string() } else { message };
            one_line(&self.remote.map(|remote| remote.scrub(&message)).unwrap_or(message))
        });
        Ok(Finished { stdout, error })
    }
}

/// Ends git and its helpers when a run is abandoned.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // It fails only if all of them have ended.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn first_bytes(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(limit).read_to_end(&mut kept).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(kept)
}
