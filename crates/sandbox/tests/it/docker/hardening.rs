use std::collections::BTreeMap;

use outboard_sandbox::{Capabilities, SandboxConfig};

use super::{Backend, config, sh};
use crate::commands::{FORKS, run};

/// Prints each hardening setting as a command experiences it, under either version of cgroups.
const LOOK: &str = r#"
    set -e; touch /workspace/a ~/a; cp /bin/true /tmp/true; /tmp/true
    field() { awk "/^$1:/ { print \$2 }" /proc/self/status; }
    cap() { cd /sys/fs/cgroup; cat "$@" 2>/dev/null | cut -d' ' -f1 | sed -E 's/^(-1|[0-9]{18,})$/max/'; }
    echo user $(id -u) $(stat -c %u /workspace)
    echo capabilities $(field CapBnd)
    echo no_new_privileges $(field NoNewPrivs)
    echo read_only $(awk '$2 == "/" { print substr($4, 1, 2) }' /proc/mounts)
    echo memory_mb $(cap memory.max memory/memory.limit_in_bytes)
    # Under systemd, a container with no cap of its own has DefaultTasksMax, which is in the thousands.
    echo pids $(cap pids.max pids/pids.max | sed -E 's/^[0-9]{4,}$/max/')
    echo cpus $(cap cpu.max cpu/cpu.cfs_quota_us)
"#;

const HARDENED: [(&str, &str); 7] = [
    ("user", "65534 65534"),
    ("capabilities", "0000000000000000"),
    ("no_new_privileges", "1"),
    ("read_only", "ro"),
    ("memory_mb", "536870912"),
    ("pids", "256"),
    ("cpus", "100000"),
];

const LIFTED: [(&str, &str); 7] = [
    ("user", "0 0"),
    ("capabilities", "00000000a80425fb"),
    ("no_new_privileges", "0"),
    ("read_only", "rw"),
    ("memory_mb", "max"),
    ("pids", "max"),
    ("cpus", "max"),
];

/// Checks that a container differs from a hardened one in just these ways.
async fn check(config: SandboxConfig, changes: &[(&str, &str)]) {
    let backend = Backend::new();
    let seen = run(&backend.create(config).await, LOOK).await;
    let seen: BTreeMap<_, _> = seen.lines().filter_map(|line| line.split_once(' ')).collect();
    assert_eq!(seen, HARDENED.iter().chain(changes).copied().collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_default_is_hardened_and_hardened_false_lifts_all() {
    check(config(), &[]).await;
    check(config().hardened(false), &LIFTED).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_opt_out_changes_just_its_own_setting() {
    let opt_outs = [
        config().user("root"),
        config().capabilities(Capabilities::Usual(true)),
        config().no_new_privileges(false),
        config().read_only(false),
        config().memory_mb(0),
        config().pids(0),
        config().cpus(0.0),
    ];
    for (config, lifted) in opt_outs.into_iter().zip(LIFTED.chunks(1)) {
        check(config, lifted).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_user_chosen_capabilities_and_more_cores_than_exist_are_honoured() {
    let only = Capabilities::Only(vec!["cap_chown".into()]);
    let changes = [("user", "33 33"), ("capabilities", "0000000000000001"), ("cpus", "max")];
    check(config().user("www-data").capabilities(only).cpus(1024.0), &changes).await;
}

/// The tests' daemon would also take an archive's entry for `/workspace` itself, but newer ones skip it.
#[tokio::test(flavor = "multi_thread")]
async fn the_workspace_gets_its_owner_as_a_folder_within_the_other_volume() {
    let backend = Backend::new();
    let sandbox = backend.create(config().user("4242:4343")).await;
    let look = "touch a; stat -c %u:%g /workspace /outboard/workspace/a";
    assert_eq!(run(&sandbox, look).await, "4242:4343\n4242:4343");
}

#[tokio::test(flavor = "multi_thread")]
async fn caps_stop_a_command_and_name_their_setting() {
    let backend = Backend::new();
    let sandbox = backend.create(config().memory_mb(64).pids(32)).await;
    for (command, setting) in
        [("python3 -c 'b\"x\" * (128 << 20)'", "`memory_mb`"), (FORKS, "`pids`")]
    {
        let output = sandbox.exec(command).await.unwrap();
        assert!(output.exit_code != 0 && output.notes.concat().contains(setting), "{output:?}");
    }
    assert_eq!(run(&sandbox, "echo on").await, "on");
    let kinds = sh(&format!(
        "docker inspect -f '{{{{range .Mounts}}}}{{{{.Type}}}} {{{{end}}}}' outboard-{}",
        sandbox.id()
    ));
    assert_eq!(kinds, "volume volume volume");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_that_has_used_up_its_pids_can_be_rejoined() {
    let mut backend = Backend::new();
    let sandbox = backend.create(config().pids(32)).await;
    let fill = "exec python3 -uc '
import os, signal
try:
    for _ in range(64): os.fork() or signal.pause()
except BlockingIOError: print(\"full\")
signal.pause()'";
    let process = sandbox.spawn(fill).await.unwrap();
    let mut output = process.follow(0);
    futures_util::StreamExt::next(&mut output).await.unwrap().unwrap();
    let id = sandbox.id().to_owned();
    drop((output, process, sandbox));

    backend.restart().await;
    let sandbox = backend.sandboxes.get(&id).await.unwrap();
    sandbox.write_file("a", "a").await.unwrap();
    assert!(sandbox.processes().await.unwrap()[0].running);
    assert_eq!(
        sh(&format!("docker inspect -f '{{{{.HostConfig.PidsLimit}}}}' outboard-{id}")),
        "32"
    );
}
