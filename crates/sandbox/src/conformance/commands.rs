//! Commands that are real processes.

use std::time::Duration;

use super::{Fixture, WAIT_FOR_GO, sh, until, until_exists};
use crate::{Error, Sandbox, State};

/// Whether the process whose pid is in this file is still there.
async fn lives(sandbox: &Sandbox, pid_file: &str) -> bool {
    sandbox.exec(format!("kill -0 $(cat {pid_file})")).await.unwrap().success()
}

pub async fn a_background_child_neither_holds_up_the_call_nor_dies_of_it(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert_eq!(sh(&sandbox, "sleep 600 & echo hi").await, "hi\n");
    let printer =
        "(until [ -e go ]; do echo x; sleep .05; done; seq 100000 && touch survived) & echo hi";
    assert!(sh(&sandbox, printer).await.contains("hi\n"));
    sandbox.write_file("go", "").await.unwrap();
    until_exists(&sandbox, "survived").await;
}

pub async fn a_timeout_ends_every_child_even_one_that_ignores_term(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let pipeline = "echo so far; sh -c 'echo $$ >pid; exec sleep 600' | cat";
    for command in [pipeline.to_owned(), format!("trap '' TERM; {pipeline}")] {
        // On a loaded machine a short timeout may expire before the pipeline has begun.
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

pub async fn no_command_waits_for_a_terminal(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert!(!sandbox.exec("read x </dev/tty").await.unwrap().success());
    sh(&sandbox, "git init -q . && git config user.name a && git config user.email a@b.test && touch f && git add f").await;
    let commit = sandbox.exec("git commit").await.unwrap();
    assert!(!commit.timed_out && commit.exit_code != 0, "{commit:?}");
    assert!(sh(&sandbox, "git commit -qm first && git --paginate log").await.contains("first"));
}

pub async fn output_is_bytes_until_the_end(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    assert_eq!(sh(&sandbox, r"printf '\342\202'; sleep .2; printf '\254'").await, "€");
    let output = sandbox.exec(r"printf '\377\0'").await.unwrap().stdout;
    assert_eq!((&*output, output.head()), ("\u{fffd}\0", &b"\xff\0"[..]));
}

pub async fn endless_output_is_capped_in_the_sandbox(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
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

pub async fn output_arrives_while_the_command_runs(fixture: &Fixture) {
    let (sandbox, events) = (fixture.sandbox().await, tokio::sync::Notify::new());
    let command = sandbox
        .exec(format!("echo early; {WAIT_FOR_GO}; echo late"))
        .on_output(|_, _| events.notify_one());
    let (output, _) = tokio::join!(command, async {
        events.notified().await;
        sandbox.write_file("go", "").await.unwrap()
    });
    assert_eq!(output.unwrap().stdout, "early\nlate\n");
}

pub async fn orphans_leave_no_zombies(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sh(&sandbox, "for i in $(seq 20); do (sleep .1 & echo $! >>pids); done").await;
    // A zombie still takes signals.
    let any_left = "for pid in $(cat pids); do kill -0 $pid 2>/dev/null && echo $pid; done; true";
    until(async || sh(&sandbox, any_left).await.is_empty()).await;
}

pub async fn dropping_a_command_stops_it_and_its_children(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    tokio::select! {
        output = sandbox.exec("sleep 600 & echo $! >p; mv p pid; wait") => panic!("{output:?}"),
        () = until_exists(&sandbox, "pid") => {}
    }
    until(async || !lives(&sandbox, "pid").await).await;
}

pub async fn an_interrupt_returns_the_output_so_far_and_may_come_first(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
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

pub async fn a_running_command_keeps_the_sandbox_awake(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    assert_eq!(sh(&sandbox, "sleep 1; echo ok").await, "ok\n");
    fixture.events.reaches(&sandbox, State::Asleep).await;
    assert_eq!(fixture.events.states(&sandbox), [State::Starting, State::Awake, State::Asleep]);
}
