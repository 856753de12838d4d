use futures_util::TryStreamExt;
use outboard_sandbox::{Error, State};

use crate::rig::{GATE, Rig, sh, state, until};

pub(crate) async fn a_process_takes_input_and_is_followed_to_its_exit(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    assert!(sandbox.processes().await.unwrap().is_empty());
    assert_eq!(state(&sandbox).await, State::None);

    let process = sandbox.spawn("cat; echo err >&2; exit 3").owner("me").await.unwrap();
    assert!(sandbox.processes().await.unwrap()[0].running);
    process.input("in\n").await.unwrap();
    process.close_input().await.unwrap();
    let outputs: Vec<_> = process.follow(0).try_collect().await.unwrap();
    assert_eq!(outputs.iter().map(|output| output.text()).collect::<String>(), "in\nerr\n");
    assert_eq!(process.output(3).await.unwrap().text(), "err\n");
    assert_eq!(process.wait().await.unwrap().exit_code, Some(3));
    assert_eq!(rig.heard.exits(&sandbox), [(Some(3), Some("me".into()))]);
    assert_eq!(
        sandbox.process("nope").output(0).await.unwrap_err(),
        Error::ProcessNotFound("nope".into())
    );
}

pub(crate) async fn a_process_keeps_the_sandbox_awake_and_is_remembered_in_its_sleep(rig: &Rig) {
    let sandbox = rig.create(rig.config().idle_seconds(0)).await;
    let process = sandbox.spawn("echo serving; sleep 600").await.unwrap();
    until(async || process.tail(100).await.unwrap().text() == "serving\n").await;
    assert!(!process.stop().await.unwrap().running);
    rig.heard.reaches(&sandbox, State::Asleep).await;

    assert_eq!(process.stop().await.unwrap().exit_code, Some(143));
    assert_eq!(process.output(0).await.unwrap().text(), "serving\n");
    assert!(process.input("x").await.unwrap_err().to_string().contains("has ended"));
    assert_eq!(rig.heard.states(&sandbox), [State::Starting, State::Awake, State::Asleep]);
}

pub(crate) async fn sleep_ends_processes_and_says_so(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    let process = sandbox.spawn("echo serving; sleep 600").await.unwrap();
    until(async || process.tail(100).await.unwrap().total > 0).await;
    let (ended, slept) = tokio::join!(process.wait(), sandbox.sleep());
    slept.unwrap();
    assert!(!ended.unwrap().running);
    assert_eq!(rig.heard.exits(&sandbox).len(), 1);
    sh(&sandbox, "true").await;
    assert_eq!(process.tail(4).await.unwrap().text(), "ing\n");
}

pub(crate) async fn a_process_outlives_its_backend_and_the_next_reports_its_exit(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    let process = sandbox.spawn(format!("{GATE}; exit 5")).owner("me").await.unwrap();
    let next = rig.restart().await;
    next.recover().await.unwrap();
    assert_eq!(next.awake_count(), 1);
    let sandbox = next.get(sandbox.id()).await.unwrap();
    assert!(sandbox.process(process.id()).info().await.unwrap().running);

    *rig.heard.is_deaf.lock() = true;
    sandbox.write_file("go", "").await.unwrap();
    sandbox.process(process.id()).wait().await.unwrap();
    let last = rig.restart().await;
    *rig.heard.is_deaf.lock() = false;
    last.recover().await.unwrap();
    until(async || rig.heard.exits(&sandbox) == [(Some(5), Some("me".into()))]).await;
}
