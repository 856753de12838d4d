use futures_util::TryStreamExt;

use super::{Fixture, WAIT_FOR_GO, sh, state, until};
use crate::{Error, State};

pub async fn a_process_takes_input_and_is_followed_to_its_exit(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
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
    assert_eq!(fixture.events.exits(&sandbox), [(Some(3), Some("me".into()))]);
    assert_eq!(
        sandbox.process("nope").output(0).await.unwrap_err(),
        Error::ProcessNotFound("nope".into())
    );
}

pub async fn a_process_keeps_the_sandbox_awake_and_is_remembered_in_its_sleep(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    let process = sandbox.spawn("echo serving; sleep 600").await.unwrap();
    until(async || process.tail(100).await.unwrap().text() == "serving\n").await;
    assert!(!process.stop().await.unwrap().running);
    fixture.events.reaches(&sandbox, State::Asleep).await;

    assert_eq!(process.stop().await.unwrap().exit_code, Some(143));
    assert_eq!(process.output(0).await.unwrap().text(), "serving\n");
    assert!(process.input("x").await.unwrap_err().to_string().contains("has ended"));
    assert_eq!(fixture.events.states(&sandbox), [State::Starting, State::Awake, State::Asleep]);
}

pub async fn sleep_ends_processes_and_says_so(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let process = sandbox.spawn("echo serving; sleep 600").await.unwrap();
    until(async || process.tail(100).await.unwrap().total > 0).await;
    let (ended, slept) = tokio::join!(process.wait(), sandbox.sleep());
    slept.unwrap();
    assert!(!ended.unwrap().running);
    assert_eq!(fixture.events.exits(&sandbox).len(), 1);
    sh(&sandbox, "true").await;
    assert_eq!(process.tail(4).await.unwrap().text(), "ing\n");
}

pub async fn a_process_outlives_its_backend_and_the_next_reports_its_exit(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let process = sandbox.spawn(format!("{WAIT_FOR_GO}; exit 5")).owner("me").await.unwrap();
    let next = fixture.restart().await;
    next.recover().await.unwrap();
    assert_eq!(next.awake_count(), 1);
    let sandbox = next.get(sandbox.id()).await.unwrap();
    assert!(sandbox.process(process.id()).info().await.unwrap().running);

    *fixture.events.is_failing.lock() = true;
    sandbox.write_file("go", "").await.unwrap();
    sandbox.process(process.id()).wait().await.unwrap();
    let last = fixture.restart().await;
    *fixture.events.is_failing.lock() = false;
    last.recover().await.unwrap();
    until(async || fixture.events.exits(&sandbox) == [(Some(5), Some("me".into()))]).await;
}
