//! One story for every harness, over HTTP, with a real kill.

use outboard_testkit::{Answer, FxStandIn, ModelServer, Steps, supplied};
use serde_json::{Value, json};

use super::Served;
use crate::test_env::TestEnv;

async fn story(harness: &str, model: &str, shell: fn(&str) -> Answer) {
    story_in(json!({"network": "none"}), harness, model, shell).await;
}

async fn story_in(sandbox: Value, harness: &str, model: &str, shell: fn(&str) -> Answer) {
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
    let mut env = TestEnv::new(steps).await;
    if sandbox["kind"] == "docker" {
        env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    }
    env.set("PATH", format!("{}/.bin:/usr/bin:/bin", supplied("OUTBOARD_TEST_HARNESSES")));
    env.set("OUTBOARD_FX_MODULE", FxStandIn::New.path());
    let server = Served::start(&env).await;
    let agent = json!({"harness": harness, "model": model, "sandbox": sandbox});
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
    let server = Served::start(&env).await;
    run(&server, "touch fig.go").await;
    assert_eq!(wait(&server, "turn.ended", 3).await["reason"], "done");
    assert_eq!(run(&server, "cat fig").await, "x\n");

    send(&server, "cue-memory").await;
    assert_eq!(wait(&server, "turn.ended", 4).await["reason"], "done");
    let last = env.model.last_request();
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
    env.model.assert_sound();
}

#[tokio::test]
async fn the_native_harness_goes_on_after_a_steer_a_cancel_and_a_kill() {
    let shell = |command: &str| Answer::call("exec", json!({"command": command}));
    story("native", "anthropic/claude-sonnet-5-6", shell).await;
}

fn bash(command: &str) -> Answer {
    Answer::call("Bash", json!({"command": command}))
}

fn exec_command(command: &str) -> Answer {
    Answer::call("exec_command", json!({"cmd": command, "yield_time_ms": 300_000}))
}

/// The programs are in the image, and nothing is mounted.
fn docker() -> Value {
    json!({"kind": "docker", "image": supplied("OUTBOARD_TEST_HARNESS_IMAGE"), "network": "none"})
}

#[tokio::test]
async fn fx_goes_on_after_a_steer_a_cancel_and_a_kill() {
    story("fx", "anthropic/claude-sonnet-5-6", crate::test_env::exec).await;
}

#[tokio::test]
async fn claude_code_goes_on_after_a_steer_a_cancel_and_a_kill() {
    story("claude-code", "anthropic/claude-sonnet-5-6", bash).await;
}

#[tokio::test]
async fn codex_goes_on_after_a_steer_a_cancel_and_a_kill() {
    story("codex", "openai/gpt-5.5", exec_command).await;
}

#[tokio::test]
async fn claude_code_does_the_same_on_docker() {
    story_in(docker(), "claude-code", "anthropic/claude-sonnet-5-6", bash).await;
}

#[tokio::test]
async fn codex_does_the_same_on_docker() {
    story_in(docker(), "codex", "openai/gpt-5.5", exec_command).await;
}

async fn survives_its_own_death(harness: &str, model: &str, shell: fn(&str) -> Answer) {
    let look = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline";
    let command = format!("({look}) > seen 2>&1; echo x >> runs; echo $$ > held.pid; sleep 600");
    let steps = Steps::new()
        .on("was restarted", [Answer::text("finished")])
        .on("cue-work", [shell(&command)]);
    let mut env = TestEnv::new(steps).await;
    env.set("PATH", format!("{}/.bin", supplied("OUTBOARD_TEST_HARNESSES")));
    let server = Served::start(&env).await;
    // With a proxy set, as by default, which must not come between it and the gateway.
    let sandbox = json!({"network": {"allow": ["example.invalid"]}});
    let agent =
        json!({"harness": harness, "model": model, "sandbox": sandbox, "message": "cue-work"});
    let session = &server.create("/v1/sessions", agent).await;
    let exec = &format!("{}/exec", server.sandbox_of(session).await);
    let run = async |command: &str| {
        let ran = server.post(exec, json!({"command": command})).await.json(200);
        assert_eq!(ran["exit_code"], 0, "{command}: {ran}");
        ran["stdout"].as_str().unwrap().to_owned()
    };

    server.event(session, json!({"type": "tool.started"})).await;
    // It writes its conversation a moment after the fact.
    run("until [ -s held.pid ] && grep -rqs --include='*.jsonl' held.pid ~; do sleep 0.02; done")
        .await;
    run("kill -9 $(grep -lsxE 'claude|codex' /proc/[0-9]*/comm | cut -d/ -f3)").await;
    assert_eq!(server.event(session, json!({"type": "turn.ended"})).await["reason"], "done");

    let events = server.events(session).await;
    let field = |kind: &str, name: &str| -> Vec<_> {
        events
            .iter()
            .filter(|event| event["type"] == kind)
            .map(|event| event[name].clone())
            .collect()
    };
    assert_eq!(field("harness.restarted", "attempt"), [1]);
    assert_eq!(field("agent.message", "text").last().unwrap(), "finished");
    assert!(field("tool.finished", "output")[0].to_string().contains("unknown"));
    assert_eq!(run("! kill -0 $(cat held.pid) && cat runs").await, "x\n");

    let (seen, sent) = (run("cat seen").await, env.model.last_request());
    assert!(seen.contains("GATEWAY=") && !seen.contains(ModelServer::KEY));
    let key = sent.header("x-api-key").or(sent.header("authorization")).unwrap();
    assert!(key.ends_with(ModelServer::KEY) && sent.calls().len() == 1);
    server.delete(session).await;
    env.model.assert_sound();
}

#[tokio::test]
async fn claude_code_holds_no_key_and_finishes_its_turn_after_it_is_killed() {
    survives_its_own_death("claude-code", "anthropic/claude-sonnet-5-6", bash).await;
}

#[tokio::test]
async fn codex_holds_no_key_and_finishes_its_turn_after_it_is_killed() {
    survives_its_own_death("codex", "openai/gpt-5.5", exec_command).await;
}
