//! Git in a session's `dir`. The sandbox crate tests what is protected; this tests turns and what the model is told.

use std::process::Command;

use outboard::sandbox::SandboxConfig;
use outboard::{NewSession, SessionUpdate};
use outboard_testkit::{Answer, Gate, Point, Steps};
use serde_json::json;

use crate::test_env::*;

fn project() -> (tempfile::TempDir, outboard::Agent) {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("git").args(["init", "-q"]).arg(folder.path()).status().unwrap().success()
    );
    let agent = agent().sandbox(SandboxConfig::local().dir(folder.path()).toolchains(false));
    (folder, agent)
}

#[tokio::test]
async fn what_a_background_process_makes_is_disarmed_before_the_turn_ends() {
    let plant = "until [ -e go ]; do sleep .02; done; git init -q new; git -C new config core.pager x; touch done";
    let gate = Gate::new();
    let answers = [
        Answer::call("spawn", json!({"command": plant})),
        Answer::text("It runs.").hold(Point::Midway, &gate),
    ];
    let (test, (folder, agent)) = (TestEnv::new(Steps::new().on("go", answers)).await, project());
    let session = test.outboard.session(NewSession::new(agent).message("go")).await.unwrap();
    event(&session, json!({"type": "tool.finished"})).await;
    std::fs::write(folder.path().join("go"), "").unwrap();
    event(&session, json!({"type": "process.exited"})).await;
    gate.open();
    let end = turn_end(&session, 1).await;
    assert!(
        !std::fs::read_to_string(folder.path().join("new/.git/config")).unwrap().contains("pager")
    );
    let warning = event(&session, json!({"type": "warning", "code": "git_disarmed"})).await;
    assert!(warning["seq"].as_u64() < end["seq"].as_u64());
    test.finish().await;
}

#[tokio::test]
async fn git_writable_changes_for_the_next_call_and_the_model_is_told() {
    let add = [exec("touch a; git add a"), Answer::text("ok")];
    let (test, (_folder, agent)) = (TestEnv::new(Steps::new().on("add", add)).await, project());
    let session = test.session(agent).await;
    session.ask("add").await.unwrap();
    for (is_writable, notice) in
        [(true, "now lets you commit"), (false, "no longer lets you commit")]
    {
        session.update(SessionUpdate::default().git_writable(is_writable)).await.unwrap();
        session.ask("add").await.unwrap();
        assert!(test.model.last_request().conversation.mentions(notice));
    }
    let is_refused =
        |output: &String| output.contains("--git-writable") && output.contains("Exit code 128");
    let outputs = outputs(&session).await;
    assert_eq!(outputs.iter().map(is_refused).collect::<Vec<_>>(), [true, false, true]);
    assert!(outputs[1].contains("Exit code 0"), "{outputs:?}");
    test.finish().await;
}
