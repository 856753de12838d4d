//! What is there that belongs to a session. When all sessions are deleted, that must be nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;
use serde_json::json;

use super::backends::Backend;
use super::deployment::{Deployment, ROOT};
use super::{command_log, processes};

/// The file among the logs that lists the run's sandboxes.
pub(super) const SANDBOXES: &str = "sandboxes.log";
/// Idle connections with clients, the model, the database and other nodes are kept in pools.
const MOST_CONNECTIONS: usize = 150;
/// The store's files and locks, the log, the guest's program and the runtime's event queues.
const MOST_FILES: usize = 30;
/// The pair by which signals reach its runtimes.
const OWN_SOCKETS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum LeakKind {
    Process,
    Container,
    Volume,
    Cgroup,
    Mount,
    Workspace,
    Descriptor,
    Record,
}

/// Gives the backends time to finish what a fault cut short.
pub(super) async fn find_after_cleanup(deployment: &Deployment) -> Vec<(LeakKind, String)> {
    let began = Instant::now();
    loop {
        let found = take(deployment).await;
        if found.is_empty() || began.elapsed() > deployment.plan.stall_limit {
            return found;
        }
        deployment.pause(300..400).await;
    }
}

/// A search that finds nothing would pass any run, so it is shown two sandboxes first.
pub(super) async fn check_detection(deployment: &Deployment) {
    use LeakKind::{Cgroup, Container, Descriptor, Mount, Process, Record, Volume, Workspace};
    let client = &deployment.backends.all[0].client;
    let mut sandboxes = Vec::new();
    for in_docker in [false, true] {
        let sandbox = client.create("/v1/sandboxes", command_log::sandbox(in_docker)).await;
        client.post(&format!("{sandbox}/exec"), json!({"command": "true"})).await.json(200);
        sandboxes.push(sandbox);
    }
    fs::write(
        deployment.logs.join(SANDBOXES),
        sandboxes.join("\n").replace("/v1/sandboxes/", "") + "\n",
    )
    .unwrap();
    let found = take(deployment).await;
    for sort in [Process, Container, Volume, Cgroup, Mount, Workspace, Descriptor, Record] {
        assert!(found.iter().any(|(seen, _)| *seen == sort), "no {sort:?} in {found:#?}");
    }
    for sandbox in sandboxes {
        assert_eq!(client.delete(&sandbox).await.status, 204);
    }
}

async fn take(deployment: &Deployment) -> Vec<(LeakKind, String)> {
    let mut found = Vec::new();
    let mut add = |sort, names: Vec<String>| found.extend(names.into_iter().map(|it| (sort, it)));
    let show = |paths: Vec<PathBuf>| paths.iter().map(|it| it.display().to_string()).collect();
    add(
        LeakKind::Container,
        deployment.daemon.list(&["ps", "--all", "--format={{.Names}} {{.State}}"]).await,
    );
    add(LeakKind::Volume, deployment.daemon.list(&["volume", "ls", "--quiet"]).await);
    // A daemon that stops while it starts a container can forget that one's shim and cgroups, and
    // no client can remove those. A guest that still ran there would be found as a process.
    let daemons = docker_cgroups(&deployment.logs);
    let mut ours = cgroups(&deployment.logs);
    ours.retain(|cgroup| !daemons.iter().any(|parent| cgroup.starts_with(parent)));
    add(LeakKind::Cgroup, show(ours));
    add(LeakKind::Mount, mounts());
    for backend in &deployment.backends.all {
        let kinds = entries(&backend.data_dir(deployment).join("sandboxes"));
        let folders = kinds.iter().flat_map(|kind| entries(kind));
        let opened = |it: PathBuf| if it.ends_with("awake") { entries(&it) } else { vec![it] };
        add(LeakKind::Workspace, show(folders.flat_map(opened).collect()));
        add(LeakKind::Descriptor, descriptors(backend).await);
    }
    for list in ["/v1/sessions", "/v1/sandboxes"] {
        let reply = deployment.backends.any(deployment).get(list).await;
        let items = if reply.status == 200 { reply.list() } else { vec![reply.text().into()] };
        add(LeakKind::Record, items.iter().map(ToString::to_string).collect());
    }
    // The test's own children are the backends and the services, and PID 1 is its shell.
    let is_due = |process: &processes::Process| {
        let this = std::process::id();
        [1, this].contains(&process.pid)
            || process.parent == this
            || matches!(&*process.name, "containerd" | "containerd-shim" | "postgres")
            || process.name.starts_with("runc")
    };
    let strays = processes::all().into_iter().filter(|process| !is_due(process));
    add(LeakKind::Process, strays.map(|process| format!("{process:?}")).collect());
    found
}

/// Those of the run's sandboxes and containers.
pub(super) fn cgroups(logs: &Path) -> Vec<PathBuf> {
    let sandboxes = fs::read_to_string(logs.join(SANDBOXES)).unwrap_or_default();
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.strip_prefix("outboard-")
            .is_some_and(|id| sandboxes.lines().any(|known| id.starts_with(known)))
    };
    let local = own_cgroups().into_iter().flat_map(|own| entries(&own)).filter(is_ours);
    let containers = docker_cgroups(logs).into_iter().flat_map(|parent| entries(&parent));
    local.chain(containers.filter(|path| path.is_dir())).collect()
}

/// Those beneath which the daemon puts its containers.
pub(super) fn docker_cgroups(logs: &Path) -> Vec<PathBuf> {
    own_cgroups().iter().map(|own| own.join(logs.file_name().unwrap())).collect()
}

fn own_cgroups() -> Vec<PathBuf> {
    let folder = |line: &str| {
        let (controller, path) = line.split_once(':')?.1.split_once(':')?;
        let is_hybrid = controller.is_empty() && Path::new("/sys/fs/cgroup/unified").exists();
        let hierarchy = if is_hybrid { "unified" } else { controller.trim_start_matches("name=") };
        Some(format!("/sys/fs/cgroup/{hierarchy}{path}").into())
    };
    fs::read_to_string("/proc/self/cgroup").unwrap().lines().filter_map(folder).collect()
}

/// Those within the data folders and the daemon's.
fn mounts() -> Vec<String> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    let is_within =
        |point: &&str| point.strip_prefix(ROOT).is_some_and(|it| it.matches('/').count() > 1);
    points.filter(is_within).map(str::to_owned).collect()
}

/// Those that a backend with no session has no use for.
async fn descriptors(backend: &Backend) -> Vec<String> {
    let Some(pid) = backend.process.lock().await.as_ref().unwrap().id() else { return Vec::new() };
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    // Established, or listening.
    let in_use: Vec<_> = rows
        .filter(|row| matches!(row[3], "01" | "0A"))
        .map(|row| format!("socket:[{}]", row[9]))
        .collect();

    let links =
        |pid| entries(format!("/proc/{pid}/fd").as_ref()).into_iter().flat_map(fs::read_link);
    let inherited: Vec<_> = links(std::process::id()).collect();
    let [mut connections, mut sockets, mut lasting, mut others] = [const { Vec::new() }; 4];
    let is_runtimes =
        |link: &str| ["/dev/null", "[event", "/memfd:"].iter().any(|it| link.contains(it));
    for link in links(pid).filter(|link| !inherited.contains(link)) {
        let link = link.display().to_string();
        let named = format!("{}: {link}", backend.name);
        if in_use.contains(&link) {
            connections.push(named);
        } else if link.starts_with("socket:") {
            sockets.push(named);
        } else if link.contains("sbx_") || !link.contains(&backend.name) && !is_runtimes(&link) {
            others.push(named);
        } else {
            lasting.push(named);
        }
    }
    others.extend(lasting.into_iter().skip(MOST_FILES));
    others.extend(connections.into_iter().skip(MOST_CONNECTIONS));
    sockets.sort();
    sockets.dedup();
    others.extend(sockets.into_iter().skip(OWN_SOCKETS));
    others
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
