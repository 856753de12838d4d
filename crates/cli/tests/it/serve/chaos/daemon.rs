//! The run's own Docker daemon.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use outboard_testkit::supplied;
use rustix::process::Signal;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::super::{succeed, until};
use super::deployment::{ROOT, append_to};
use super::plan::Plan;
use super::processes::signal;
use crate::test_env::in_time;

pub(super) const HOST: &str = "unix:///run/chaos/docker.sock";
pub(super) const IMAGE: &str = "chaos";

/// Makes an image of a few of this machine's programs, which takes a moment where a whole system
/// would take many seconds. `$1` is empty, or the `node_modules` with the harnesses.
const MAKE_IMAGE: &str = r#"set -e
mkdir -p image/bin image/etc
mkdir -m 1777 image/tmp
programs="/bin/bash /bin/sleep /bin/cat /bin/mkdir /bin/rm /usr/bin/env /usr/bin/yes /usr/bin/seq /usr/bin/xargs /usr/bin/touch"
[ -z "$1" ] || programs="$programs $(echo "$1"/@anthropic-ai/claude-code-linux-*64/claude \
    "$1"/@openai/codex-linux-*64/vendor/*/bin/codex)"
cp $programs image/bin
cp --parents $(ldd $programs 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | sort -u) image
ln -s bash image/bin/sh
echo nobody:x:65534:65534::/:/bin/bash > image/etc/passwd
tar -C image -c . | docker import --change 'ENV PATH=/bin' - chaos
rm -r image"#;

pub(super) struct Daemon {
    process: Mutex<Child>,
    logs: PathBuf,
}

impl Daemon {
    pub(super) async fn start(plan: &Plan, logs: &Path) -> Self {
        let daemon = Self { process: Mutex::new(launch(logs).await), logs: logs.to_owned() };
        let has_harnesses = plan.profiles().iter().any(|it| it.in_docker && !it.is_native());
        let harnesses = has_harnesses.then(|| supplied("OUTBOARD_TEST_HARNESSES"));
        let mut shell = Command::new("sh");
        shell.args(["-c", MAKE_IMAGE, "sh", &harnesses.unwrap_or_default()]);
        succeed(shell.current_dir(ROOT).env("DOCKER_HOST", HOST)).await;
        daemon
    }

    /// As a service manager does it, which stops every container.
    pub(super) async fn restart(&self) {
        let mut process = self.process.lock().await;
        signal(process.id().unwrap(), Signal::TERM);
        in_time(process.wait()).await.unwrap();
        *process = launch(&self.logs).await;
    }

    /// The lines that a `docker` command prints.
    pub(super) async fn list(&self, arguments: &[&str]) -> Vec<String> {
        succeed(docker().args(arguments)).await.lines().map(str::to_owned).collect()
    }
}

/// Where a sandbox's `/workspace` is on the host.
pub(super) fn workspace_of(sandbox: &str) -> PathBuf {
    format!("{ROOT}/docker/volumes/outboard-{sandbox}-workspace/_data").into()
}

async fn launch(logs: &Path) -> Child {
    let (config, log) = (Path::new(ROOT).join("daemon.json"), logs.join("docker.log"));
    std::fs::write(&config, "{}").unwrap();
    let mut dockerd = Command::new("dockerd");
    dockerd.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
    dockerd.args(["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false"]);
    dockerd.args([
        "--host",
        HOST,
        "--data-root",
        &format!("{ROOT}/docker"),
        "--shutdown-timeout=2",
    ]);
    dockerd.arg("--config-file").arg(config).arg("--cgroup-parent").arg(logs.file_name().unwrap());
    dockerd.stdin(Stdio::null()).stdout(append_to(&log)).stderr(append_to(&log));
    let mut process = dockerd.spawn().expect("this test needs `dockerd` on the PATH");
    until(async || {
        assert!(process.try_wait().unwrap().is_none(), "dockerd ended; see {}", log.display());
        Path::new(HOST.trim_start_matches("unix://")).exists()
            && docker().arg("version").output().await.unwrap().status.success()
    })
    .await;
    process
}

fn docker() -> Command {
    let mut docker = Command::new("docker");
    docker.args(["--host", HOST]);
    docker
}
