//! `outboard serve`, started, stopped and killed.

mod approvals;
mod chaos;
mod cluster;
mod conformance;
mod console;
mod full_disk;
mod harnesses;
mod lifecycle;
mod mcp_servers;
mod private;
mod resources;
mod start;
mod whole_paths;

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use outboard_testkit::Client;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::test_env::{TestEnv, in_time};

/// A running server. Its log is the test environment's `serve.log`.
pub(crate) struct Served {
    client: Client,
    process: Child,
}

impl Served {
    pub(crate) async fn start(env: &TestEnv) -> Self {
        Self::by(env, env.command(["serve", "--listen", "127.0.0.1:0"])).await
    }

    async fn by(env: &TestEnv, mut command: Command) -> Self {
        let log =
            fs::File::options().create(true).append(true).open(env.path("serve.log")).unwrap();
        let mut process = command.stderr(log).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut after = async |start: &str| {
            let line = in_time(lines.next_line()).await.unwrap().unwrap_or_default();
            line.strip_prefix(start).unwrap_or_else(|| panic!("{line}\n{}", log_of(env))).to_owned()
        };
        let (url, place) = (after("Listening on ").await, after("The token is in ").await);
        let token = match env.variables.iter().rfind(|(name, _)| *name == place) {
            Some((_, token)) => token.clone(),
            None => fs::read_to_string(place).unwrap(),
        };
        Self { client: Client::new(url, token.trim()), process }
    }

    /// `kill -9`.
    pub(crate) async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    /// SIGTERM, which must end it with code 0.
    pub(crate) async fn terminate(mut self) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), Signal::TERM).unwrap();
        assert_eq!(in_time(self.process.wait()).await.unwrap().code(), Some(0));
    }

    fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// A line of one of its files in /proc, as words.
    fn proc_line(&self, file: &str, start: &str) -> Vec<String> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.pid())).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(start)).unwrap();
        line.split_whitespace().map(str::to_owned).collect()
    }
}

impl Deref for Served {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn log_of(env: &TestEnv) -> String {
    fs::read_to_string(env.path("serve.log")).unwrap_or_default()
}

/// The command lines of the processes that live in the test environment's sandboxes, whose mounts name its folder.
fn sandboxed_processes(env: &TestEnv) -> Vec<String> {
    let name =
        env.data_dir().parent().and_then(Path::file_name).unwrap().to_str().unwrap().to_owned();
    let inside = |process: &Path| {
        fs::read_to_string(process.join("mountinfo"))
            .ok()
            .filter(|mounts| mounts.contains(&name))?;
        Some(fs::read_to_string(process.join("cmdline")).ok()?.replace('\0', " "))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| inside(&entry.path())).collect()
}

/// Waits for what no event announces.
pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    in_time(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Whether this test has network and mount namespaces of its own, with only loopback in them.
/// If not, it is run again with those, and the caller has nothing left to do.
async fn is_isolated() -> bool {
    let Some(mut again) = isolated(&[], "true") else { return true };
    assert!(succeed(&mut again).await.contains("1 passed"));
    false
}

/// What runs this test again in those and further `namespaces`, after `setup`; `None` if it is in them.
fn isolated(namespaces: &[&str], setup: &str) -> Option<Command> {
    const MARK: &str = "OUTBOARD_TEST_ISOLATED";
    if std::env::var_os(MARK).is_some() {
        return None;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    // The shell stays, since as PID 1 it has orphans to reap.
    let script = format!(r#"ip link set lo up && {setup} && "$@"; exit $?"#);
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount"]).args(namespaces).args(["sh", "-c", &script, "sh"]);
    again.arg(std::env::current_exe().unwrap()).args(["--exact", &test]).env(MARK, "1");
    Some(again)
}

/// Runs a program that has time limits of its own, for as long as it takes, and returns its stdout.
pub(crate) async fn succeed(command: &mut Command) -> String {
    let output = command.output().await.unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{stdout}\n{stderr}");
    stdout.into_owned()
}
