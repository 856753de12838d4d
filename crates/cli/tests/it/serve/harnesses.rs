//! One story for every harness, over HTTP, with a real kill.

use outboard_testkit::{Answer, FxStandIn, Steps, supplied};
use serde_json::{Value, json};

use super::Served;
use crate::rig::Rig;

async fn story(harness: &str, model: &str, shell: fn(&str) -> Answer) {
    let held = |name| {
        shell(&format!(
            "echo x >> {name}; until [ -e {name}.go ]; do sleep 0.02; done; echo {name}$((6*7))"
        ))
    };
    let steps = Steps::new()
        .on("cue-shell", [held("plum")])
        .on("cue-steer", [Answer::text("steered")])
        .on("cue-cancel", [held("pear")])
        .on("cue-kill", [held("fig"), Answer::text("caught up")]);
    let mut rig = Rig::new(steps).await;
    rig.set("PATH", format!("{}/.bin:/usr/bin:/bin", supplied("OUTBOARD_TEST_HARNESSES")));
    rig.set("OUTBOARD_FX_MODULE", FxStandIn::New.path());
    let server = Served::start(&rig).await;
    let agent = json!({"harness": harness, "model": model, "sandbox": {"network": "none"}});
    let session = &server.create("/v1/sessions", agent).await;
    let exec = &format!("{}/exec", server.sandbox_of(session).await);

    let send = async |server: &Served, text: &str| {
        server.post(&format!("{session}/messages"), json!({"text": text})).await.json(202);
    };
    let run = async |server: &Served, command: &str| {
        server.post(exec, json!({"command": command})).await.json(200)["stdout"].clone()
    };
    let wait = async |server: &Served, kind: &str, turn: u32| {
        server.event(session, json!({"type": kind, "turn": turn})).await
    };

    send(&server, "cue-shell").await;
    wait(&server, "tool.started", 1).await;
    send(&server, "cue-steer").await;
    run(&server, "touch plum.go").await;
    assert_eq!(wait(&server, "turn.ended", 1).await["reason"], "done");

    send(&server, "cue-cancel").await;
    wait(&server, "tool.started", 2).await;
    server.post(&format!("{session}/cancel"), json!({})).await.json(202);
    assert_eq!(wait(&server, "turn.ended", 2).await["reason"], "cancelled");

    send(&server, "cue-kill").await;
    wait(&server, "tool.started", 3).await;
    server.kill().await;
    let server = Served::start(&rig).await;
    run(&server, "touch fig.go").await;
    assert_eq!(wait(&server, "turn.ended", 3).await["reason"], "done");
    assert_eq!(run(&server, "cat fig").await, "x\n");

    send(&server, "cue-memory").await;
    assert_eq!(wait(&server, "turn.ended", 4).await["reason"], "done");
    let last = rig.model.last_request();
    assert!(["plum42", "steered", "fig42", "caught up"].iter().all(|words| last.mentions(words)));

    let in_turn = |event: &&Value| event["turn"] == 3 && event["type"] != "sandbox.state";
    let events = server.events(session).await;
    let types: Vec<_> =
        events.iter().filter(in_turn).filter_map(|it| it["type"].as_str()).collect();
    assert_eq!(
        types.join(" "),
        "turn.started user.message agent.message tool.started tool.finished agent.message turn.ended"
    );
    server.delete(session).await;
    rig.model.assert_sound();
}

#[tokio::test]
async fn the_native_harness_goes_on_after_a_steer_a_cancel_and_a_kill() {
    let shell = |command: &str| Answer::call("exec", json!({"command": command}));
    story("native", "anthropic/claude-sonnet-5-6", shell).await;
}

#[tokio::test]
async fn fx_goes_on_after_a_steer_a_cancel_and_a_kill() {
    story("fx", "anthropic/claude-sonnet-5-6", crate::rig::exec).await;
}

#[tokio::test]
async fn claude_code_goes_on_after_a_steer_a_cancel_and_a_kill() {
    let shell = |command: &str| Answer::call("Bash", json!({"command": command}));
    story("claude-code", "anthropic/claude-sonnet-5-6", shell).await;
}

#[tokio::test]
async fn codex_goes_on_after_a_steer_a_cancel_and_a_kill() {
    let shell = |command: &str| {
        Answer::call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000}))
    };
    story("codex", "openai/gpt-5.5", shell).await;
}
