use outboard_testkit::{Answer, Point, Reply, Steps};
use serde_json::{Value, json};

use super::{Served, sandboxed_processes, until};
use crate::test_env::TestEnv;

fn exec(command: &str) -> Answer {
    Answer::call("exec", json!({"command": command}))
}

/// Sends the message that starts `turn`, and waits until that is done.
async fn ask(server: &Served, session: &str, turn: u32, text: &str) {
    server.post(&format!("{session}/messages"), json!({"text": text})).await.json(202);
    let end = server.event(session, json!({"type": "turn.ended", "turn": turn})).await;
    assert_eq!(end["reason"], "done", "{end}");
}

async fn output(server: &Served, session: &str, name: &str) -> String {
    let result = server.event(session, json!({"type": "tool.finished", "name": name})).await;
    result["output"].as_str().unwrap().to_owned()
}

async fn states(server: &Served, session: &str) -> Vec<Value> {
    let events = server.events(session).await.into_iter();
    events
        .filter(|event| event["type"] == "sandbox.state")
        .map(|mut event| event["state"].take())
        .collect()
}

#[tokio::test]
async fn a_dev_server_outlives_a_kill_and_then_its_sandbox_sleeps_until_a_tool_needs_it() {
    let publish =
        Answer::call("write_file", json!({"path": "index.html", "content": "<h1>Preview</h1>"}))
            .and_call("spawn", json!({"command": "python3 -m http.server 8000"}))
            .and_call("port_url", json!({"port": 8000}));
    let env =
        TestEnv::new(Steps::new().on("publish", [publish]).on("look", [exec("cat index.html")]))
            .await;
    let server = Served::start(&env).await;
    let session = server.create("/v1/sessions", json!({"sandbox": {"idle_seconds": 1}})).await;
    // However slow the disk, the sandbox must not fall asleep between the turn's calls.
    let processes = format!("{}/processes", server.sandbox_of(&session).await);
    let holder = server.create(&processes, json!({"command": "sleep 600"})).await;
    ask(&server, &session, 1, "publish").await;
    server.delete(&holder).await.json(200);
    let told = output(&server, &session, "port_url").await;
    let url = told.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    let http = server.http.clone();
    let is_served = async || {
        Reply::try_to(http.get(url)).await.is_ok_and(|page| page.text() == "<h1>Preview</h1>")
    };
    until(is_served).await;

    server.kill().await;
    let server = Served::start(&env).await;
    until(is_served).await;

    let listed = server.get(&processes).await.list();
    let process = listed.iter().find(|process| process["running"] == true).unwrap();
    server.delete(&format!("{processes}/{}", process["id"].as_str().unwrap())).await.json(200);
    server.event(&session, json!({"type": "sandbox.state", "state": "asleep"})).await;
    until(async || sandboxed_processes(&env).is_empty()).await;
    ask(&server, &session, 2, "just chat").await;
    assert_eq!(states(&server, &session).await, ["starting", "awake", "asleep"]);
    assert!(env.model.last_request().user_texts().iter().any(|text| text.contains("http.server")));

    ask(&server, &session, 3, "look").await;
    assert!(output(&server, &session, "exec").await.contains("<h1>Preview</h1>"));
    assert_eq!(states(&server, &session).await[3..5], ["starting", "awake"]);
    env.model.assert_sound();
}

#[tokio::test]
async fn a_deploy_leaves_a_command_running_for_the_next_server_to_rejoin() {
    let command = "echo began >> log; until [ -e go ]; do sleep 0.05; done; cat log";
    let env = TestEnv::new(Steps::new().on("work", [exec(command)])).await;
    let server = Served::start(&env).await;
    let session = server.create("/v1/sessions", json!({"message": "work"})).await;
    let sandbox = server.sandbox_of(&session).await;
    server.poll(&format!("{sandbox}/files?path=log"), "began").await;
    let mut stream = server.stream(&format!("{session}/events"), None).await;
    server.terminate().await;
    while stream.next().await.is_some() {}
    assert!(sandboxed_processes(&env).iter().any(|line| line.contains("until [ -e go ]")));

    let server = Served::start(&env).await;
    server.post(&format!("{sandbox}/exec"), json!({"command": "touch go"})).await.json(200);
    assert_eq!(output(&server, &session, "exec").await, "began\n[Exit code 0]");
    server.event(&session, json!({"type": "turn.ended", "reason": "done"})).await;
}

#[tokio::test]
async fn cancel_ends_a_model_call_or_a_command_with_its_children_and_the_next_message_works() {
    let family = "trap '' TERM; sleep 7001 & (setsid sleep 7002 &); sleep 7003";
    let script = Steps::new()
        .on("talk", [Answer::text("And so on").stall(Point::Midway)])
        .on("run", [exec(family)]);
    let env = TestEnv::new(script).await;
    let server = Served::start(&env).await;
    let session = server.create("/v1/sessions", json!({"message": "talk"})).await;
    let cancel = async |turn: u32| {
        server.post(&format!("{session}/cancel"), json!({})).await.json(202);
        server.event(&session, json!({"turn": turn, "reason": "cancelled"})).await;
    };
    env.model.wait_for_requests(1).await;
    cancel(1).await;
    env.model.wait_for_hangups(1).await;

    server.post(&format!("{session}/messages"), json!({"text": "run"})).await.json(202);
    let sleepers =
        || sandboxed_processes(&env).iter().filter(|line| line.starts_with("sleep 700")).count();
    until(async || sleepers() == 3).await;
    cancel(2).await;
    until(async || sleepers() == 0).await;
    assert_eq!(states(&server, &session).await, ["starting", "awake"]);
    ask(&server, &session, 3, "hello").await;
    env.model.assert_sound();
}

#[tokio::test]
async fn a_command_keeps_its_sandbox_awake_and_one_of_an_earlier_boot_is_never_run_again() {
    let script = Steps::new()
        .on("slow", [exec("sleep 3; echo ok")])
        .on("endless", [exec("echo ran >> log; sleep 600")]);
    let env = TestEnv::new(script).await;
    let server = Served::start(&env).await;
    let session = server.create("/v1/sessions", json!({"sandbox": {"idle_seconds": 1}})).await;
    ask(&server, &session, 1, "slow").await;
    assert_eq!(output(&server, &session, "exec").await, "ok\n[Exit code 0]");

    let sandbox = server.sandbox_of(&session).await;
    server.post(&format!("{session}/messages"), json!({"text": "endless"})).await.json(202);
    server.poll(&format!("{sandbox}/files?path=log"), "ran").await;
    server.kill().await;
    // The sandbox gets a new boot while no server watches.
    let outboard = outboard::Outboard::open(env.data_dir()).await.unwrap();
    let restarted = outboard.sandboxes().get(sandbox.rsplit('/').next().unwrap()).await.unwrap();
    restarted.sleep().await.unwrap();
    restarted.exec("true").await.unwrap();
    outboard.close().await;

    let server = Served::start(&env).await;
    let result = server.event(&session, json!({"type": "tool.finished", "turn": 2})).await;
    assert!(result["output"].as_str().unwrap().contains("outcome is unknown"), "{result}");
    assert_eq!(server.get(&format!("{sandbox}/files?path=log")).await.text(), "ran\n");
}
