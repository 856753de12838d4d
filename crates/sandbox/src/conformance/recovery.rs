//! Cut pipes, dead guests, dead backends and lost disks.

use outboard_sandbox::{Error, State};

use crate::rig::{GATE, Rig, sh, state, until_exists};

pub(crate) async fn a_cut_pipe_neither_ends_a_command_nor_repeats_its_output(rig: &Rig) {
    rig.start_on_table();
    let (sandbox, began, mut live) = (rig.sandbox().await, tokio::sync::Notify::new(), Vec::new());
    let command = sandbox.exec(format!("echo x >>runs; echo 1; {GATE}; echo 2; exit 7"));
    let (output, ()) =
        tokio::join!(command.on_output(|_, _| began.notify_one()).stdout_to(&mut live), async {
            began.notified().await;
            rig.cut_pipe(&sandbox).await;
            sandbox.write_file("go", "").await.unwrap();
        });
    let output = output.unwrap();
    assert_eq!((&*output.stdout, output.exit_code, &live[..]), ("1\n2\n", 7, &b"1\n2\n"[..]));
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
    assert_eq!(rig.heard.states(&sandbox), [State::Starting, State::Awake]);
}

pub(crate) async fn a_command_runs_once_across_backends_and_is_rejoined_before_and_after_its_end(
    rig: &Rig,
) {
    let command = format!("echo x >>runs; echo 1; {GATE}; echo 2; exit 7");
    let sandbox = rig.create(rig.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    let (left, _) = tokio::join!(sandbox.once("op", awake.boot()).exec(&command), async {
        until_exists(&sandbox, "runs").await;
        rig.restart().await
    });
    assert_eq!(left.unwrap_err(), Error::Detached);

    // With no idle time, only the uncollected result keeps it awake between these steps.
    for _ in 0..2 {
        let next = rig.restart().await;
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
    let sandbox = rig.sandboxes().get(sandbox.id()).await.unwrap();
    sandbox.release("op");
    rig.heard.reaches(&sandbox, State::Asleep).await;
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
}

pub(crate) async fn a_guest_that_dies_leaves_its_files_and_an_unknown_outcome(rig: &Rig) {
    rig.start_on_table();
    let sandbox = rig.sandbox().await;
    sandbox.spawn("sleep 600").await.unwrap();
    let (output, ()) = tokio::join!(sandbox.exec("echo x >>runs; touch began; sleep 600"), async {
        until_exists(&sandbox, "began").await;
        // A record that says it is asleep makes the outsider end it as a stray, with no word to its guest.
        rig.table.set(sandbox.id(), "state", "asleep");
        let outsider = rig.outsider();
        rig.table.set(sandbox.id(), "state", "awake");
        outsider.recover().await.unwrap();
    });
    // A driver may end the commands a moment before their guest.
    assert!(
        output
            .as_ref()
            .map_or_else(|error| *error == Error::OutcomeUnknown, |output| !output.success()),
        "{output:?}"
    );
    rig.heard.reaches(&sandbox, State::Asleep).await;
    assert_eq!(rig.heard.exits(&sandbox).len(), 1);
    assert!(!sandbox.processes().await.unwrap()[0].running);
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
}

pub(crate) async fn a_lost_disk_is_reported_once_and_replaced(rig: &Rig) {
    rig.start_on_table();
    let sandbox = rig.create(rig.config().setup("touch prepared")).await;
    sh(&sandbox, "touch work").await;
    sandbox.sleep().await.unwrap();
    rig.outsider().delete(sandbox.id()).await.unwrap();

    sandbox.wake_early();
    rig.heard.reaches(&sandbox, State::Lost).await;
    assert_eq!(sandbox.exec("ls").await.unwrap_err(), Error::Lost);
    assert_eq!(sh(&sandbox, "ls").await, "prepared\n");
    assert_eq!(state(&sandbox).await, State::Awake);
}
