//! `disk_mb` and changes of settings, on the kinds whose guest holds the cap.

use outboard_sandbox::conformance::{Fixture, sh, state};
use outboard_sandbox::{ExecOutput, Network, Sandbox, SandboxUpdate, State};

fn assert_stopped(output: &ExecOutput, what: &str) {
    assert!(output.notes.concat().contains("`disk_mb` (now 4)"), "{what}: {output:?}");
    assert!(!output.timed_out, "{what}");
}

async fn megabytes(sandbox: &Sandbox) -> u32 {
    sh(sandbox, "du -smc . ~ /tmp | tail -1 | cut -f1").await.trim().parse().unwrap()
}

pub(crate) async fn every_way_of_writing_is_stopped_at_the_cap(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().disk_mb(4)).await;
    let server =
        sandbox.spawn("while :; do echo alive; sleep .05; done >/workspace/.log").await.unwrap();
    for command in [
        "yes >big",
        "yes >~/big",
        "while :; do head -c 9M /dev/zero || :; done >big",
        "yes >/tmp/big",
        "dd if=/dev/zero of=big bs=4M count=100",
        "fallocate -l 100M big",
        "exec 3>big; rm big; yes >&3",
        "i=0; while :; do : >f$((i++)); done",
        "mkdir -p d{1..15}/{1..100}",
        "for i in {1..99}; do mkdir d$i; exec 3>d$i/big; chmod 0 d$i; head -c 900K /dev/zero >&3; done",
    ] {
        let output = sandbox.exec(format!("set -e; {command}")).await.unwrap();
        assert_stopped(&output, command);
        assert!(!output.success(), "{command}");
        sh(&sandbox, "chmod -R u+rwx .").await;
        let used = megabytes(&sandbox).await;
        assert!(used <= 6, "{command}: {used}");
        // Room that a command makes is there for its next step.
        sh(&sandbox, "rm -rf ./* ~/big /tmp/big && echo fits >small").await;
    }
    assert!(server.info().await.unwrap().running);

    let shell = sandbox.exec("exec 3>big; yes >&3; echo spared; rm big").await.unwrap();
    assert_eq!(shell.stdout, "spared\n");

    let process = sandbox.spawn("yes >big").await.unwrap();
    assert_eq!(process.wait().await.unwrap().exit_code, Some(137));
    let said = process.tail(1000).await.unwrap().bytes;
    assert!(String::from_utf8_lossy(&said).contains("`disk_mb`"));
}

pub(crate) async fn far_from_a_limit_no_signal_interrupts_a_write(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().disk_mb(200)).await;
    sh(&sandbox, "fallocate -l 100M big").await;
    sh(&sandbox, "rm big").await;
    let program = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
for name in range(2000): os.mkdir(f'/tmp/{name}')
signal.setitimer(signal.ITIMER_REAL, 0)";
    sh(&sandbox, &format!("python3 -c \"{program}\"")).await;
}

pub(crate) async fn a_command_that_began_far_from_the_cap_is_stopped_alone(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().disk_mb(200)).await;
    let server = sandbox.spawn("sleep 600").await.unwrap();
    let refused = sandbox.exec("fallocate -l 300M big").await.unwrap();
    assert!(refused.notes.concat().contains("`disk_mb`"), "{refused:?}");
    let files = "for i in {1..500}; do head -c 500K /dev/zero >f$i; done";
    let writer = sandbox.spawn(format!("until [ -e /tmp/go ]; do sleep .02; done; {files}"));
    let writer = writer.await.unwrap();
    sandbox.update(SandboxUpdate::default().disk_mb(4)).await.unwrap();
    sh(&sandbox, "touch /tmp/go").await;
    assert_eq!(writer.wait().await.unwrap().exit_code, Some(137));
    assert!(server.info().await.unwrap().running);
}

pub(crate) async fn a_sandbox_over_its_cap_reads_and_deletes_and_the_cap_can_be_raised(
    fixture: &Fixture,
) {
    let sandbox = fixture.create(fixture.config().disk_mb(0)).await;
    sh(&sandbox, "echo kept >note; head -c 20M /dev/zero >big; truncate -s 1T sparse").await;
    sandbox.sleep().await.unwrap();
    sandbox.update(SandboxUpdate::default().disk_mb(4)).await.unwrap();

    assert_eq!(sh(&sandbox, "cat note 2>/dev/null; wc -c <big").await, "kept\n20971520\n");
    assert_eq!(sandbox.list_dir(".").await.unwrap().items.len(), 3);
    assert_stopped(&sandbox.exec("echo more >>note").await.unwrap(), "append");
    let refusals = [
        sandbox.write_file("new", "x").await.unwrap_err(),
        sandbox.save_text("note", "x").await.unwrap_err(),
        sandbox.make_dir("folder").await.unwrap_err(),
    ];
    for error in refusals {
        assert!(error.code() == "disk_full" && error.to_string().contains("`disk_mb`"), "{error}");
    }
    assert_eq!(fixture.events.warnings(&sandbox), [""; 0]);

    sandbox.update(SandboxUpdate::default().disk_mb(32)).await.unwrap();
    sh(&sandbox, "echo more >>note; fallocate -l 4M some").await;
    let error = sandbox.write_file("upload", vec![1; 20 << 20]).await.unwrap_err();
    assert!(error.to_string().contains("`disk_mb` (now 32)"), "{error}");
    sandbox.remove("big").await.unwrap();
    sandbox.write_file("upload", vec![1; 20 << 20]).await.unwrap();
}

pub(crate) async fn caps_and_network_change_without_losing_files(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().memory_mb(64)).await;
    let allocate = "python3 -c 'b\"x\" * (100 << 20)'";
    assert!(!sandbox.exec(format!("touch kept; {allocate}")).await.unwrap().success());
    let update = SandboxUpdate::default().memory_mb(256).pids(64).cpus(0.9).network(Network::None);
    sandbox.update(update).await.unwrap();
    sh(&sandbox, &format!("test -e kept && {allocate}")).await;
    let refused = sandbox.exec("curl -s http://host.invalid").await.unwrap();
    assert!(refused.notes.concat().contains("none"), "{refused:?}");

    for wrong in
        [SandboxUpdate::default().pids(1), SandboxUpdate::default().network(Network::Direct)]
    {
        assert!(sandbox.update(wrong.disk_mb(5)).await.unwrap_err().is_bad_input());
    }
    assert_eq!(sandbox.info().await.unwrap().config.disk_mb, None);

    sandbox.update(SandboxUpdate::default().pids(0)).await.unwrap();
    assert_eq!(state(&sandbox).await, State::Asleep);
    sh(&sandbox, "test -e kept; for i in {1..80}; do sleep .2 & done; wait").await;
    sandbox.update(SandboxUpdate::default().idle_seconds(0)).await.unwrap();
    fixture.events.reaches(&sandbox, State::Asleep).await;
}

/// Makes the tests, given a `Subject`.
macro_rules! disk_tests {
    ($subject:expr) => {
        outboard_sandbox::conformance::tests! { $subject;
            crate::disk {
                every_way_of_writing_is_stopped_at_the_cap,
                far_from_a_limit_no_signal_interrupts_a_write,
                a_command_that_began_far_from_the_cap_is_stopped_alone,
                a_sandbox_over_its_cap_reads_and_deletes_and_the_cap_can_be_raised,
                caps_and_network_change_without_losing_files,
            }
        }
    };
}
pub(crate) use disk_tests;
