use outboard_sandbox::{Health, Kind, SandboxConfig};

use super::{Host, is_root};
use crate::commands::{FORKS, run};

#[tokio::test(flavor = "multi_thread")]
async fn forks_past_the_cap_are_stopped_and_the_sandbox_goes_on() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local().pids(32)).await;
    let output = sandbox.exec(FORKS).await.unwrap();
    let children: u32 = output.stdout.trim().parse().unwrap();
    assert!((16..32).contains(&children), "{children}");
    if is_root() {
        assert!(output.notes.concat().contains("`pids`"), "{output:?}");
    }
    assert_eq!(run(&sandbox, "echo on").await, "on");

    let uncapped = host.create(SandboxConfig::local().pids(0)).await;
    assert_eq!(uncapped.exec(FORKS).await.unwrap().stdout.trim(), "64");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_allocation_past_the_cap_is_stopped_and_the_sandbox_goes_on() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local().memory_mb(64)).await;
    run(&sandbox, "touch /tmp/this-boot; python3 -c 'b\"x\" * (8 << 20)'").await;
    let output = sandbox.exec("python3 -c 'b\"x\" * (128 << 20)'").await.unwrap();
    let is_named = output.exit_code == 137 && output.notes.concat().contains("`memory_mb`");
    assert!(is_named || (!is_root() && output.stderr.contains("MemoryError")), "{output:?}");

    // A full /tmp, which counts as memory, still leaves room to work.
    run(&sandbox, "! head -c 128M /dev/zero >/tmp/big && rm /tmp/big /tmp/this-boot").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn shared_memory_counts_against_the_cap_with_or_without_a_cgroup() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local().memory_mb(64)).await;
    for target in ["mmap.mmap(-1, 200 << 20)", "open(os.memfd_create(''), 'wb')"] {
        let fill = format!(
            "import mmap, os, time\nit = {target}\nfor _ in range(200): it.write(bytes(1 << 20))\ntime.sleep(60)"
        );
        let output = sandbox.exec_args(["python3", "-c", &fill]).await.unwrap();
        assert!(
            output.exit_code == 137 && output.notes.concat().contains("`memory_mb`"),
            "{output:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn as_root_cgroups_hold_all_three_caps_and_go_with_the_sandbox() {
    assert!(is_root(), "this test needs root");
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local().cpus(0.5)).await;
    let limits = "cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us \
                  memory.max pids.max cpu.max 2>/dev/null | cut -d' ' -f1";
    assert_eq!(run(&sandbox, limits).await, "536870912\n256\n50000");
    let joined = "for cgroup in $(find /sys/fs/cgroup -name cgroup.procs); do grep -qx $$ $cgroup || exit; done";
    run(&sandbox, joined).await;
    // systemd names its scopes, and removes them in its own time.
    if host.sandboxes.diagnose(Kind::Local).await[1].finding.contains("systemd scope") {
        return;
    }
    let count = format!("find /sys/fs/cgroup -name '*{}-*' 2>/dev/null | wc -l", sandbox.id());
    assert_ne!(host.sh(&count), "0");
    sandbox.sleep().await.unwrap();
    assert_eq!(host.sh(&count), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_diagnosis_tells_which_caps_are_in_force() {
    let host = Host::new();
    let found = host.sandboxes.diagnose(Kind::Local).await;
    assert_eq!(found[0].health, Health::Good, "{found:?}");
    assert_eq!(host.sh("ls data/sandboxes/local; ls data/sandboxes/local/awake"), "awake");

    let sandbox = host.create(SandboxConfig::local()).await;
    let per_process = run(&sandbox, "ulimit -d").await == "524288";
    let memory = found.iter().find(|it| it.subject.contains("memory_mb")).unwrap();
    assert_eq!(
        (memory.health == Health::Degraded, memory.fix.is_some()),
        (per_process, per_process)
    );
}
