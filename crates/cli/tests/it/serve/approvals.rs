//! Calls that wait for a person, across a real kill.

use outboard_testkit::{Answer, Steps};
use serde_json::json;

use super::Served;
use crate::test_env::{TestEnv, exec};

async fn new_env() -> TestEnv {
    let steps = Steps::new()
        .on("delegate", [Answer::call("subagent", json!({"task": "count"})), Answer::echo()])
        .on("count", [exec("echo x >> runs; cat runs"), Answer::echo()]);
    TestEnv::new(steps).await
}

/// A new session that has come to wait, and the path at which to answer it.
async fn waiting(server: &Served, message: &str) -> (String, String) {
    let agent =
        json!({"message": message, "approval": {"exec": "ask"}, "sandbox": {"idle_seconds": 1}});
    let session = server.create("/v1/sessions", agent).await;
    let mut asker = session.clone();
    if message == "delegate" {
        let waiting = server.event(&session, json!({"type": "subagent.waiting"})).await;
        asker = format!("/v1/sessions/{}", waiting["child"].as_str().unwrap());
    }
    let call = server.event(&asker, json!({"type": "tool.waiting", "on": "approval"})).await;
    (session, format!("{asker}/calls/{}", call["call"].as_str().unwrap()))
}

#[tokio::test]
async fn a_call_waits_with_no_memory_or_sandbox_through_a_kill_and_then_runs_once() {
    let env = new_env().await;
    let server = Served::start(&env).await;
    let sessions = [waiting(&server, "count").await, waiting(&server, "delegate").await];
    for (session, _) in &sessions {
        let sandbox = server.sandbox_of(session).await;
        server.post(&format!("{sandbox}/exec"), json!({"command": "true"})).await.json(200);
    }
    for (session, _) in &sessions {
        server.event(session, json!({"type": "sandbox.state", "state": "asleep"})).await;
    }
    server.poll("/metrics", "outboard_live_sessions 0").await;
    server.kill().await;

    let server = Served::start(&env).await;
    for (session, call) in &sessions {
        assert_eq!(server.get(session).await.json(200)["status"], "waiting");
        server.post(call, json!({"approve": true})).await.json(202);
        server.post(call, json!({"approve": true})).await.refused(409, "not_waiting");
        server.event(session, json!({"type": "turn.ended", "reason": "done"})).await;
        let runs = format!("{}/files?path=runs", server.sandbox_of(session).await);
        assert_eq!(server.get(&runs).await.text(), "x\n");
    }
    env.model.assert_sound();
}

#[tokio::test]
async fn a_denied_call_starts_no_sandbox_in_a_subagent_either() {
    let env = new_env().await;
    let server = Served::start(&env).await;
    for message in ["count", "delegate"] {
        let (by_person, call) = waiting(&server, message).await;
        server.post(&call, json!({"approve": false, "reason": "not today"})).await.json(202);
        let agent = json!({"message": message, "approval": {"shell": "deny"}});
        let by_rule = server.create("/v1/sessions", agent).await;
        for (session, words) in [(by_person, "not today"), (by_rule, "rules deny")] {
            server.event(&session, json!({"type": "turn.ended", "reason": "done"})).await;
            let result = server.event(&session, json!({"type": "tool.finished"})).await;
            assert!(result["output"].as_str().unwrap().contains(words), "{result}");
            assert_eq!(server.get(&session).await.json(200)["sandbox"]["state"], "none");
        }
    }
    env.model.assert_sound();
}
