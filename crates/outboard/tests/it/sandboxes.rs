use outboard::sandbox::SandboxConfig;
use outboard::{ErrorKind, NewSession, SessionUpdate};
use outboard_testkit::{Answer, Gate, Point, Steps};
use serde_json::json;

use crate::test_env::*;

#[tokio::test]
async fn the_wake_begins_while_the_call_is_still_streaming() {
    let gate = Gate::new();
    let call = exec(&format!("echo awake # {}", "padding ".repeat(200))).hold(Point::Midway, &gate);
    let test = TestEnv::new(Steps::new().on("go", [call, Answer::echo()])).await;
    let session = test.outboard.session(NewSession::new(agent()).message("go")).await.unwrap();
    event(&session, json!({"state": "awake"})).await;
    assert_eq!(all(&session, "agent.message").await.len(), 0);
    gate.open();
    turn_end(&session, 1).await;
    assert!(outputs(&session).await[0].contains("awake"));
    assert_eq!(states(&session).await, ["starting", "awake"]);
    test.finish().await;
}

#[tokio::test]
async fn an_idle_sandbox_sleeps_and_wakes_for_a_tool_but_not_for_a_message() {
    let steps = Steps::new()
        .on("write", [exec("echo kept > file"), Answer::text("ok")])
        .on("chat", [Answer::call("process_list", json!({})), Answer::text("ok")])
        .on("read", [exec("cat file"), Answer::echo()]);
    let test = TestEnv::new(steps).await;
    let session = test.session(agent().sandbox(SandboxConfig::new().idle_seconds(1))).await;
    // However slow the disk, it must not fall asleep between its early wake and the call.
    let awake = session.sandbox().await.unwrap().wake().await.unwrap();
    session.ask("write").await.unwrap();
    drop(awake);
    event(&session, json!({"state": "asleep"})).await;
    session.ask("chat").await.unwrap();
    assert_eq!(states(&session).await, ["starting", "awake", "asleep"]);
    assert!(session.ask("read").await.unwrap().contains("kept"));
    test.finish().await;
}

#[tokio::test]
async fn the_exit_of_a_background_process_is_an_event_and_is_told_at_the_next_step() {
    let spawn = Answer::call("spawn", json!({"command": held("job") + "; exit 3"}));
    let mut test = TestEnv::new(
        Steps::new().on("start", [spawn, Answer::text("ok")]).on("news", [Answer::text("ok")]),
    )
    .await;
    let session = test.session(agent()).await;
    session.ask("start").await.unwrap();
    let started = event(&session, json!({"type": "process.started"})).await;

    let session = test.restart(&session).await;
    let_go(&session, "job").await;
    event(
        &session,
        json!({"type": "process.exited", "process": started["process"], "exit_code": 3}),
    )
    .await;
    assert_eq!(session.info().await.unwrap().turn, 1, "an exit starts no turn");
    session.ask("news").await.unwrap();
    assert!(test.model.last_request().conversation.mentions("exited with code 3"));
    assert_eq!(all(&session, "process.exited").await.len(), 1);
    test.finish().await;
}

#[tokio::test]
async fn cancel_stops_a_command_and_its_children_and_keeps_its_output() {
    let test = TestEnv::new(
        Steps::new().on("go", [exec(&format!("echo so far; sleep 4321 & {}", held("a")))]),
    )
    .await;
    let session = test.outboard.session(NewSession::new(agent()).message("go")).await.unwrap();
    until_held(&session, "a").await;
    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "cancelled");
    assert!(outputs(&session).await[0].contains("so far"));
    let left = session.sandbox().await.unwrap().exec("cat /proc/[0-9]*/cmdline").await.unwrap();
    assert!(!left.stdout.contains("4321"), "{}", left.stdout);
    test.finish().await;
}

#[tokio::test]
async fn variables_reach_commands_and_can_be_changed_but_never_read_back() {
    let test =
        TestEnv::new(Steps::new().on("count", [exec("echo ${#SECRET}"), Answer::text("ok")])).await;
    let session =
        test.session(agent().sandbox(SandboxConfig::new().env("SECRET", "hunter2"))).await;
    session.ask("count").await.unwrap();
    session.update(SessionUpdate::default().env("SECRET", "hunter22")).await.unwrap();
    session.ask("count").await.unwrap();
    assert_eq!(
        outputs(&session).await.iter().map(|output| &output[..2]).collect::<Vec<_>>(),
        ["7\n", "8\n"]
    );
    let shown = json!([
        session.agent().await.unwrap(),
        session.info().await.unwrap(),
        history(&session).await
    ]);
    assert!(
        shown[0]["sandbox"]["env"].get("SECRET").is_some()
            && !shown.to_string().contains("hunter2")
    );
    test.finish().await;
}

#[tokio::test]
async fn a_session_outlives_a_sandbox_that_expires_and_the_model_is_told() {
    let steps = Steps::new()
        .on("write", [exec("touch old"), Answer::text("ok")])
        .on("list", [exec("touch blind"), exec("echo [$(ls)]"), Answer::echo()]);
    let test = TestEnv::new(steps).await;
    test.outboard.recover().await.unwrap();
    let session = test
        .session(agent().sandbox(SandboxConfig::new().idle_seconds(1).delete_after_seconds(3)))
        .await;
    session.ask("write").await.unwrap();
    event(&session, json!({"state": "lost"})).await;
    let answer = session.ask("list").await.unwrap();
    assert!(outputs(&session).await[1].contains("are lost") && answer.contains("[]"), "{answer}");
    assert!(test.model.last_request().conversation.mentions("sandbox was lost"));
    test.finish().await;
}

#[tokio::test]
async fn a_sandbox_that_cannot_start_is_an_error_for_the_model_and_the_turn_goes_on() {
    let test = TestEnv::new(Steps::new().on("go", [exec("true"), Answer::echo()])).await;
    let session =
        test.session(agent().sandbox(SandboxConfig::new().setup("echo no luck; exit 1"))).await;
    assert!(session.ask("go").await.unwrap().contains("no luck"));
    test.finish().await;
}

#[tokio::test]
async fn deleting_a_session_in_mid_command_removes_its_sandbox_and_spares_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let test = TestEnv::new(Steps::new().on("go", [exec(&held("a"))])).await;
    let new =
        NewSession::new(agent().sandbox(SandboxConfig::new().dir(folder.path()))).message("go");
    let session = test.outboard.session(new).await.unwrap();
    until_held(&session, "a").await;
    session.delete().await.unwrap();

    assert_eq!(test.outboard.sandboxes().list(None, 9).await.unwrap(), []);
    assert_eq!(test.outboard.stats().awake_sandboxes, 0);
    assert!(folder.path().join("a.runs").exists());
    for gone in [
        session.info().await.map(drop),
        session.send("hello").await.map(drop),
        session.delete().await,
    ] {
        assert_eq!(gone.unwrap_err().kind(), ErrorKind::NotFound);
    }
    test.finish().await;
}
