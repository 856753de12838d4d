//! Commands that are real processes.

use std::time::Duration;

use outboard_sandbox::{Error, Sandbox, State};

use crate::rig::{GATE, Rig, sh, until, until_exists};

/// Whether the process whose pid is in this file is still there.
async fn lives(sandbox: &Sandbox, pid_file: &str) -> bool {
    sandbox.exec(format!("kill -0 $(cat {pid_file})")).await.unwrap().success()
}

pub(crate) async fn a_background_child_neither_holds_up_the_call_nor_dies_of_it(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    assert_eq!(sh(&sandbox, "sleep 600 & echo hi").await, "hi\n");
    let printer =
        "(until [ -e go ]; do echo x; sleep .05; done; seq 100000 && touch survived) & echo hi";
    assert!(sh(&sandbox, printer).await.contains("hi\n"));
    sandbox.write_file("go", "").await.unwrap();
    until_exists(&sandbox, "survived").await;
}

pub(crate) async fn a_timeout_ends_every_child_even_one_that_ignores_term(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    let pipeline = "echo so far; sh -c 'echo $$ >pid; exec sleep 600' | cat";
    for command in [pipeline.to_owned(), format!("trap '' TERM; {pipeline}")] {
        // On a loaded machine a short timeout may strike before the pipeline has begun.
        let mut timeout = Duration::from_millis(300);
        let output = loop {
            let output = sandbox.exec(&command).timeout(timeout).await.unwrap();
            if sandbox.stat("pid").await.is_ok_and(|pid| pid.size > 0) {
                break output;
            }
            timeout *= 2;
        };
        assert!(output.timed_out && output.stdout == "so far\n", "{output:?}");
        until(async || !lives(&sandbox, "pid").await).await;
        sh(&sandbox, "rm pid").await;
    }
}

pub(crate) async fn nothing_waits_for_a_person(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    assert!(!sandbox.exec("read x </dev/tty").await.unwrap().success());
    sh(&sandbox, "git init -q . && git config user.name a && git config user.email a@b.test && touch f && git add f").await;
    let commit = sandbox.exec("git commit").await.unwrap();
    assert!(!commit.timed_out && commit.exit_code != 0, "{commit:?}");
    assert!(sh(&sandbox, "git commit -qm first && git --paginate log").await.contains("first"));
}

pub(crate) async fn output_is_bytes_until_the_end(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    assert_eq!(sh(&sandbox, r"printf '\342\202'; sleep .2; printf '\254'").await, "€");
    let output = sandbox.exec(r"printf '\377\0'").await.unwrap().stdout;
    assert_eq!((&*output, output.head()), ("\u{fffd}\0", &b"\xff\0"[..]));
}

pub(crate) async fn endless_output_is_capped_in_the_sandbox(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    let output = sandbox.exec("head -c 200000000 /dev/zero; echo end").await.unwrap().stdout;
    assert!(output.ends_with("end\n") && output.dropped() >= 200_000_004 - (1 << 20));

    let output = sandbox.exec("seq 100000").keep_bytes(100).spill().await.unwrap().stdout;
    assert_eq!(
        sandbox.read_text(&output.spill().unwrap().path).await.unwrap().lines().count(),
        100_000
    );

    let process = sandbox.spawn("yes | head -c 20000000").await.unwrap();
    process.wait().await.unwrap();
    let output = process.output(0).await.unwrap();
    assert!(output.total == 20_000_000 && output.bytes.len() <= 1 << 20 && output.offset > 0);
}

pub(crate) async fn output_arrives_while_the_command_runs(rig: &Rig) {
    let (sandbox, heard) = (rig.sandbox().await, tokio::sync::Notify::new());
    let command =
        sandbox.exec(format!("echo early; {GATE}; echo late")).on_output(|_, _| heard.notify_one());
    let (output, _) = tokio::join!(command, async {
        heard.notified().await;
        sandbox.write_file("go", "").await.unwrap()
    });
    assert_eq!(output.unwrap().stdout, "early\nlate\n");
}

pub(crate) async fn orphans_leave_no_zombies(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    sh(&sandbox, "for i in $(seq 20); do (sleep .1 & echo $! >>pids); done").await;
    // A zombie still takes signals.
    let any_left = "for pid in $(cat pids); do kill -0 $pid 2>/dev/null && echo $pid; done; true";
    until(async || sh(&sandbox, any_left).await.is_empty()).await;
}

pub(crate) async fn dropping_a_command_stops_it_and_its_children(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    tokio::select! {
        output = sandbox.exec("sleep 600 & echo $! >p; mv p pid; wait") => panic!("{output:?}"),
        () = until_exists(&sandbox, "pid") => {}
    }
    until(async || !lives(&sandbox, "pid").await).await;
}

pub(crate) async fn an_interrupt_returns_the_output_so_far_and_may_come_first(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    let awake = sandbox.wake().await.unwrap();
    let (output, ()) = tokio::join!(
        sandbox.once("long", awake.boot()).exec("echo so far; touch began; sleep 600"),
        async {
            until_exists(&sandbox, "began").await;
            sandbox.interrupt("long").await;
        }
    );
    let output = output.unwrap();
    assert!(output.interrupted && output.stdout == "so far\n", "{output:?}");

    sandbox.interrupt("late").await;
    let late = sandbox.once("late", awake.boot()).exec("touch ran").await;
    assert!(
        late.as_ref()
            .map_or_else(|error| *error == Error::Interrupted, |output| output.interrupted),
        "{late:?}"
    );
    assert!(sandbox.stat("ran").await.unwrap_err().is_not_found());
}

pub(crate) async fn a_running_command_keeps_the_sandbox_awake(rig: &Rig) {
    let sandbox = rig.create(rig.config().idle_seconds(0)).await;
    assert_eq!(sh(&sandbox, "sleep 1; echo ok").await, "ok\n");
    rig.heard.reaches(&sandbox, State::Asleep).await;
    assert_eq!(rig.heard.states(&sandbox), [State::Starting, State::Awake, State::Asleep]);
}
