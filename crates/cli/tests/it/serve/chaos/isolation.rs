//! A run has processes, mounts, a network and a `/run` of its own. So all that it sees is its own,
//! no fault can reach anything else, and the kernel clears up after it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::super::isolated;
use super::leaks;
use super::plan::Plan;

const LOGS: &str = "OUTBOARD_CHAOS_LOGS";

/// Inside, returns the folder for logs, which is kept if the run fails. Outside, runs the test inside.
pub(super) async fn enter(plan: &Plan) -> Option<PathBuf> {
    let namespaces = ["--pid", "--fork", "--kill-child", "--mount-proc"];
    let Some(mut again) = isolated(&namespaces, "mount -t tmpfs -o mode=755 tmpfs /run") else {
        return Some(std::env::var_os(LOGS).unwrap().into());
    };
    let name = format!("outboard-chaos-{:?}-{}", plan.store, std::process::id()).to_lowercase();
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&logs).unwrap();
    again.arg("--nocapture").env(LOGS, &logs).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut inside = again.spawn().unwrap();
    let mut lines = BufReader::new(inside.stderr.take().unwrap()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        eprintln!("{line}");
    }
    let ended = inside.wait_with_output().await.unwrap();

    // No namespace holds these.
    for cgroup in leaks::cgroups(&logs).into_iter().chain(leaks::docker_cgroups(&logs)) {
        let _ = fs::remove_dir(cgroup);
    }
    let said = String::from_utf8_lossy(&ended.stdout);
    assert!(ended.status.success() && said.contains("1 passed"), "the run failed, as told above");
    fs::remove_dir_all(logs).unwrap();
    None
}
