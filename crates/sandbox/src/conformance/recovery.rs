//! Broken connections, dead guests, dead backends and lost disks.

use super::{Fixture, WAIT_FOR_GO, sh, state, until_exists};
use crate::{Error, State};

pub async fn a_broken_connection_neither_ends_a_command_nor_repeats_its_output(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let (sandbox, began, mut live) =
        (fixture.sandbox().await, tokio::sync::Notify::new(), Vec::new());
    let command = sandbox.exec(format!("echo x >>runs; echo 1; {WAIT_FOR_GO}; echo 2; exit 7"));
    let (output, ()) =
        tokio::join!(command.on_output(|_, _| began.notify_one()).stdout_to(&mut live), async {
            began.notified().await;
            fixture.break_connection(&sandbox).await;
            sandbox.write_file("go", "").await.unwrap();
        });
    let output = output.unwrap();
    assert_eq!((&*output.stdout, output.exit_code, &live[..]), ("1\n2\n", 7, &b"1\n2\n"[..]));
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
    assert_eq!(fixture.events.states(&sandbox), [State::Starting, State::Awake]);
}

pub async fn a_command_runs_once_across_backends_and_is_rejoined_before_and_after_its_end(
    fixture: &Fixture,
) {
    let command = format!("echo x >>runs; echo 1; {WAIT_FOR_GO}; echo 2; exit 7");
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    let (left, _) = tokio::join!(sandbox.once("op", awake.boot()).exec(&command), async {
        until_exists(&sandbox, "runs").await;
        fixture.restart().await
    });
    assert_eq!(left.unwrap_err(), Error::Detached);

    // With no idle time, only the uncollected result keeps it awake between these steps.
    for _ in 0..2 {
        let next = fixture.restart().await;
        next.recover().await.unwrap();
        let sandbox = next.get(sandbox.id()).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        let (output, _) = tokio::join!(
            sandbox.once("op", awake.boot()).exec(&command),
            sandbox.write_file("go", "")
        );
        let output = output.unwrap();
        assert_eq!((&*output.stdout, output.exit_code), ("1\n2\n", 7));
    }
    let sandbox = fixture.sandboxes().get(sandbox.id()).await.unwrap();
    sandbox.release("op");
    fixture.events.reaches(&sandbox, State::Asleep).await;
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
}

pub async fn a_guest_that_dies_leaves_its_files_and_an_unknown_outcome(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let sandbox = fixture.sandbox().await;
    sandbox.spawn("sleep 600").await.unwrap();
    let (output, ()) = tokio::join!(sandbox.exec("echo x >>runs; touch began; sleep 600"), async {
        until_exists(&sandbox, "began").await;
        // A record that says it is asleep makes the other backend stop it as an orphan, without a shutdown request.
        fixture.records.set(sandbox.id(), "state", "asleep");
        let other_backend = fixture.other_backend();
        fixture.records.set(sandbox.id(), "state", "awake");
        other_backend.recover().await.unwrap();
    });
    // A driver may end the commands a moment before their guest.
    assert!(
        output
            .as_ref()
            .map_or_else(|error| *error == Error::OutcomeUnknown, |output| !output.success()),
        "{output:?}"
    );
    fixture.events.reaches(&sandbox, State::Asleep).await;
    assert_eq!(fixture.events.exits(&sandbox).len(), 1);
    assert!(!sandbox.processes().await.unwrap()[0].running);
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
}

pub async fn a_lost_disk_is_reported_once_and_replaced(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let sandbox = fixture.create(fixture.config().setup("touch prepared")).await;
    sh(&sandbox, "touch work").await;
    sandbox.sleep().await.unwrap();
    fixture.other_backend().delete(sandbox.id()).await.unwrap();

    sandbox.wake_early();
    fixture.events.reaches(&sandbox, State::Lost).await;
    assert_eq!(sandbox.exec("ls").await.unwrap_err(), Error::Lost);
    assert_eq!(sh(&sandbox, "ls").await, "prepared\n");
    assert_eq!(state(&sandbox).await, State::Awake);
}
