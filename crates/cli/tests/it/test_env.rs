//! Runs the binary with a clean environment, a home and data folder of its own, and a stand-in model.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use outboard::Outboard;
use outboard_testkit::{Answer, ModelServer, Script};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// Only a test that would otherwise hang waits this long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(180);

pub(crate) struct TestEnv {
    pub model: ModelServer,
    /// What each command gets, and nothing else.
    pub variables: Vec<(String, String)>,
    root: TempDir,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Exited {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl TestEnv {
    pub(crate) async fn new(script: impl Script) -> Self {
        let (model, root) = (ModelServer::start(script).await, TempDir::new().unwrap());
        let mut env = Self { variables: model.env(), model, root };
        for folder in ["home/.config/outboard", "work", "tmp"] {
            std::fs::create_dir_all(env.path(folder)).unwrap();
        }
        env.set("PATH", "/usr/local/bin:/usr/bin:/bin");
        env.set("HOME", env.path("home"));
        env.set("TMPDIR", env.path("tmp"));
        env.set("OUTBOARD_DATA_DIR", env.data_dir());
        env
    }

    /// Sets a variable for every later command. An empty one counts as unset.
    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.push((name.to_owned(), value.as_ref().to_str().unwrap().to_owned()));
    }

    /// A path in the test environment's own folder. Commands start in `work`.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// Writes a file in the test environment's own folder, and returns its path.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Writes the user's `outboard.toml`.
    pub(crate) fn config(&self, toml: impl AsRef<[u8]>) {
        self.write("home/.config/outboard/outboard.toml", toml);
    }

    /// With no stdin, and with stdout and stderr piped. It is killed when it is dropped.
    pub(crate) fn command<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_outboard").as_ref());
        let mut arguments = arguments.into_iter().peekable();
        // An ordinary user may have no cgroup, and the warning of that would be in every stderr.
        if !rustix::process::geteuid().is_root()
            && arguments.peek().is_none_or(|name| !["serve", "demo"].contains(name))
            && self.variables.iter().all(|(name, _)| name != "OUTBOARD_LOG")
        {
            let filter = "warn,outboard_sandbox_local::caps=off,outboard_runtime::journal=error";
            command.env("OUTBOARD_LOG", filter);
        }
        command.args(arguments);
        command
    }

    /// Like [`Self::command`], for another program or a copy of ours.
    pub(crate) fn program(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(self.path("work"));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    pub(crate) async fn run<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Exited {
        Exited::of(self.command(arguments).spawn().unwrap()).await
    }

    pub(crate) async fn run_with_input<'a>(
        &self,
        arguments: impl IntoIterator<Item = &'a str>,
        input: &[u8],
    ) -> Exited {
        let mut child = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        // A command that refuses its input need not read all of it.
        let _ = child.stdin.take().unwrap().write_all(input).await;
        Exited::of(child).await
    }

    /// Where a session stands, with its events.
    pub(crate) async fn session(&self, id: &str) -> Value {
        self.run(["sessions", "show", id, "--json"]).await.succeeded().json()
    }
}

impl Drop for TestEnv {
    /// Sandboxes outlive the command that made them, so they are removed here.
    fn drop(&mut self) {
        if !self.path("data/sandboxes").exists() {
            return;
        }
        let data_dir = self.data_dir();
        let remove = async move {
            let outboard = Outboard::open(data_dir).await.unwrap();
            for sandbox in outboard.sandboxes().list(None, usize::MAX >> 1).await.unwrap() {
                // A process that has just been killed may hold its lease a moment longer.
                for _ in 0..250 {
                    if outboard.sandboxes().delete(&sandbox.id).await.is_ok() {
                        break;
                    }
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
            outboard.close().await;
        };
        let removed =
            std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(remove));
        assert!(
            removed.join().is_ok() || std::thread::panicking(),
            "the sandboxes were not removed"
        );
    }
}

impl Exited {
    pub(crate) async fn of(child: Child) -> Self {
        let Output { status, stdout, stderr } = in_time(child.wait_with_output()).await.unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        self.exited(0, "")
    }

    /// Asserts the exit code, and that stderr has `words`.
    #[track_caller]
    pub(crate) fn exited(self, code: i32, words: &str) -> Self {
        let Self { stdout, stderr, .. } = &self;
        let is_right = self.code == Some(code) && stderr.contains(words);
        assert!(is_right, "wanted {code} and {words:?}, got {:?}\n{stdout}\n{stderr}", self.code);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// Fails where `work` would hang.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, work).await.expect("it did not happen in time")
}

/// The model's call of a command.
pub(crate) fn exec(command: &str) -> Answer {
    Answer::call("exec", json!({"command": command}))
}
