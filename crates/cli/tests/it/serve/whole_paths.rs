//! Long ways through the product, over HTTP, with a real `kill -9` on the way.

use std::process::Command;

use outboard_testkit::{Answer, Api, Gate, GitServer, Point, Reply, Repository, Steps, supplied};
use serde_json::{Value, json};

use super::{Served, until};
use crate::test_env::{TestEnv, exec};

/// A command that marks its start in `NAME.runs`, and then waits for `NAME.go`.
fn held(name: &str) -> Answer {
    exec(&format!(
        "echo x >> {name}.runs; until [ -e {name}.go ]; do sleep 0.02; done; echo survived"
    ))
}

async fn sh(server: &Served, session: &str, command: &str) -> String {
    let path = format!("{}/exec", server.sandbox_of(session).await);
    server.post(&path, json!({"command": command})).await.json(200)["stdout"]
        .as_str()
        .unwrap()
        .to_owned()
}

async fn until_held(server: &Served, session: &str, name: &str) {
    sh(server, session, &format!("until [ -s {name}.runs ]; do sleep 0.02; done")).await;
}

async fn say(server: &Served, session: &str, message: Value) {
    server.post(&format!("{session}/messages"), message).await.json(202);
}

async fn end_of(server: &Served, session: &str, turn: u32) -> Value {
    server.event(session, json!({"type": "turn.ended", "turn": turn})).await["reason"].take()
}

async fn outputs(server: &Served, session: &str) -> Vec<String> {
    let events = server.events(session).await;
    events.iter().filter_map(|event| event["output"].as_str().map(str::to_owned)).collect()
}

async fn until_served(server: &Served, told: &str, page: &str) {
    let url = told.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    until(async || {
        Reply::try_to(server.http.get(url)).await.is_ok_and(|reply| reply.text() == page)
    })
    .await;
}

fn preview(folder: &str) -> Answer {
    Answer::call("spawn", json!({"command": format!("python3 -m http.server 8000 -d {folder}")}))
        .and_call("port_url", json!({"port": 8000}))
}

/// Tools, parallel calls, reasoning, a steer, a cancel, a crash and a compaction, each turn on the next of `apis`.
async fn long_work(apis: &[Api]) {
    let (gate, think) = (Gate::new(), || Answer::reasoning("First the files."));
    let write = |path| json!({"path": path, "content": path});
    let writes = think().and_call("write_file", write("a")).and_call("write_file", write("b"));
    let reads = think()
        .and_call("read_file", json!({"path": "a"}))
        .and_call("grep", json!({"pattern": "b"}));
    let steps = Steps::new()
        .on("write", [writes, reads.hold(Point::Midway, &gate)])
        .on("steer", [think().and_text("steered")])
        .on("linger", [held("cancelled")])
        .on("crash", [held("crashed"), think().and_text("back")])
        .on("recall", [think().and_call("exec", json!({"command": "cat a b"})), Answer::text("ok")])
        .summary(Answer::text("Goal: keep the files a and b."));
    let env = TestEnv::new(steps).await;
    let server = Served::start(&env).await;
    let session =
        server.create("/v1/sessions", json!({"model": apis[0].model(), "effort": "high"})).await;
    let mut models = apis.iter().cycle().map(|api| api.model());
    let mut turn = |text: &str| json!({"text": text, "model": models.next()});

    say(&server, &session, turn("write")).await;
    gate.reached().await;
    say(&server, &session, json!({"text": "steer"})).await;
    gate.open();
    server
        .event(&session, json!({"turn": 1, "text": "steered", "reasoning": "First the files."}))
        .await;
    assert_eq!(end_of(&server, &session, 1).await, "done");

    say(&server, &session, turn("linger")).await;
    until_held(&server, &session, "cancelled").await;
    server.post(&format!("{session}/cancel"), json!({})).await.json(202);
    assert_eq!(end_of(&server, &session, 2).await, "cancelled");

    say(&server, &session, turn("crash")).await;
    until_held(&server, &session, "crashed").await;
    server.kill().await;
    let server = Served::start(&env).await;
    sh(&server, &session, "touch crashed.go").await;
    assert_eq!(end_of(&server, &session, 3).await, "done");
    assert!(outputs(&server, &session).await.pop().unwrap().contains("survived"));
    assert_eq!(sh(&server, &session, "cat crashed.runs").await, "x\n");
    if apis.len() == 1 {
        assert_eq!(
            env.model.rewrites(),
            [0; 0],
            "each request extends the last, across the kill too"
        );
    }

    server.post(&format!("{session}/compact"), json!({})).await.json(202);
    server.event(&session, json!({"type": "context.compacted", "reason": "requested"})).await;
    say(&server, &session, turn("recall")).await;
    assert_eq!(end_of(&server, &session, 4).await, "done");
    assert!(outputs(&server, &session).await.pop().unwrap().starts_with("ab"));
    assert!(env.model.last_request().mentions("keep the files a and b"));
    let events = server.events(&session).await;
    assert_eq!(events.iter().filter(|event| event["type"] == "user.message").count(), 5);
    for api in apis {
        assert!(env.model.requests().iter().any(|request| request.api == *api));
    }
    env.model.assert_sound();
}

#[tokio::test]
async fn long_work_on_each_api() {
    for api in Api::ALL {
        long_work(&[api]).await;
    }
}

#[tokio::test]
async fn long_work_with_another_provider_at_each_turn() {
    long_work(&Api::ALL).await;
    long_work(&[Api::Gemini, Api::Chat, Api::Responses, Api::Messages]).await;
}

#[tokio::test]
async fn three_subagents_edit_one_file_through_a_kill_and_the_parent_gets_three_results() {
    const NAMES: [&str; 3] = ["red", "green", "blue"];
    let delegate = |answer: Answer, name: &&str| answer.and_call("subagent", json!({"task": name}));
    let mut steps = Steps::new()
        .on("paint", [NAMES.iter().fold(Answer::empty(), delegate), Answer::text("ok")]);
    for name in NAMES {
        let edit = json!({"path": "shared", "old": name, "new": name.to_uppercase()});
        steps = steps.on(
            name,
            [held(name), Answer::call("edit_file", edit), Answer::text(format!("did {name}"))],
        );
    }
    let env = TestEnv::new(steps).await;
    let server = Served::start(&env).await;
    let new = json!({"message": "paint", "sandbox": {"setup": "echo red green blue > shared"}});
    let session = server.create("/v1/sessions", new).await;
    for name in NAMES {
        until_held(&server, &session, name).await;
    }
    server.kill().await;
    let server = Served::start(&env).await;
    sh(&server, &session, "touch red.go green.go blue.go").await;
    assert_eq!(end_of(&server, &session, 1).await, "done");

    let mut results = outputs(&server, &session).await;
    results.sort();
    assert_eq!(results, ["did blue", "did green", "did red"]);
    assert_eq!(sh(&server, &session, "cat shared *.runs").await, "RED GREEN BLUE\nx\nx\nx\n");
    assert_eq!(server.get("/v1/sessions").await.list().len(), 4);
    env.model.assert_sound();
}

#[tokio::test]
async fn on_docker_a_command_outlives_a_kill_files_outlive_sleep_and_a_port_needs_no_network() {
    let mut env = TestEnv::new(
        Steps::new().on("work", [held("job"), Answer::text("ok")]).on("serve", [preview(".")]),
    )
    .await;
    env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    let server = Served::start(&env).await;
    let sandbox = json!({"kind": "docker", "image": supplied("OUTBOARD_TEST_DOCKER_IMAGE"), "network": "none"});
    let session =
        server.create("/v1/sessions", json!({"message": "work", "sandbox": sandbox})).await;
    until_held(&server, &session, "job").await;
    server.kill().await;
    let server = Served::start(&env).await;
    sh(&server, &session, "touch job.go").await;
    assert_eq!(end_of(&server, &session, 1).await, "done");
    assert_eq!(outputs(&server, &session).await, ["survived\n[Exit code 0]"]);

    sh(&server, &session, "cp job.runs index.html").await;
    let sleep = format!("{}/sleep", server.sandbox_of(&session).await);
    assert_eq!(server.post(&sleep, json!({})).await.json(200)["state"], "asleep");
    say(&server, &session, json!({"text": "serve"})).await;
    end_of(&server, &session, 2).await;
    until_served(&server, &outputs(&server, &session).await[2], "x\n").await;
    assert_eq!(server.delete(&session).await.text(), "");
}

#[tokio::test]
async fn a_product_goes_from_a_private_repository_to_a_preview_a_patch_and_a_branch() {
    const TOKEN: &str = "token-4f9a27c1e0";
    let original = Repository::with_files([
        ("AGENTS.md", "Prices are in pence.\n"),
        ("site/AGENTS.md", "Pages are plain HTML.\n"),
        ("site/index.html", "Wellcome\n"),
        ("test.sh", "grep -q Welcome site/index.html && echo tests pass\n"),
    ]);
    let git = GitServer::start(Some(TOKEN));
    let url = git.serve("shop", &original);
    let edit = json!({"path": "site/index.html", "old": "Wellcome", "new": "Welcome"});
    let steps = Steps::new()
        .on("units", [Answer::text("Pence.")])
        .on(
            "fix",
            [Answer::call("edit_file", edit), exec("sh test.sh; cat ~/set-up"), preview("site")],
        )
        .summary(Answer::text("Goal: mend the page."));
    let env = TestEnv::new(steps).await;
    let server = Served::start(&env).await;
    let (repo, setup) =
        (json!({"url": url, "token": TOKEN}), "test -f test.sh && echo set up >> ~/set-up");
    let new = json!({"message": "In which units?", "repo": repo, "sandbox": {"setup": setup}});
    let session = server.create("/v1/sessions", new).await;

    assert_eq!(end_of(&server, &session, 1).await, "done");
    let asked = env.model.last_request();
    assert!(asked.mentions("Prices are in pence") && !asked.mentions("plain HTML"));
    assert_eq!(server.get(&format!("{session}/diff")).await.text(), "");
    assert_eq!(server.get(&session).await.json(200)["sandbox"]["state"], "none");

    say(&server, &session, json!({"text": "fix"})).await;
    assert_eq!(end_of(&server, &session, 2).await, "done");
    assert!(env.model.last_request().mentions("plain HTML"), "told once the folder is touched");
    let results = outputs(&server, &session).await;
    assert_eq!(results[1], "tests pass\nset up\n[Exit code 0]");
    until_served(&server, &results[3], "Welcome\n").await;

    let search = format!(
        "env | grep {TOKEN}; grep -rsa {TOKEN} /workspace ~ /tmp /etc /proc/[0-9]*/environ"
    );
    assert_eq!(sh(&server, &session, &search).await, "");
    let shown = server.get(&format!("{session}/agent")).await.json(200);
    assert!(!json!([shown, server.events(&session).await]).to_string().contains(TOKEN));
    let stranger = server.post("/v1/sessions", json!({"repo": {"url": url}})).await;
    assert_eq!(stranger.json(422)["error"]["code"], "repo_denied");

    git.set_token("newer-token");
    let push = async || server.post(&format!("{session}/push"), json!({"branch": "fix"})).await;
    assert_eq!(push().await.json(422)["error"]["code"], "repo_denied");
    Reply::to(server.request("PATCH", &session).json(&json!({"repo": {"token": "newer-token"}})))
        .await
        .json(200);
    assert_eq!(push().await.json(200)["commit"], original.resolve("fix"));
    assert_eq!(original.show("fix", "site/index.html"), "Welcome\n");

    let patch = env.write("patch", server.get(&format!("{session}/diff")).await.text());
    assert!(
        Command::new("git")
            .arg("-C")
            .arg(original.path())
            .arg("apply")
            .arg(patch)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        std::fs::read_to_string(original.path().join("site/index.html")).unwrap(),
        "Welcome\n"
    );

    server.post(&format!("{session}/compact"), json!({})).await.json(202);
    say(&server, &session, json!({"text": "units"})).await;
    end_of(&server, &session, 3).await;
    let asked = env.model.last_request();
    assert!(
        ["Goal: mend the page.", "Prices are in pence", "plain HTML"]
            .iter()
            .all(|text| asked.mentions(text))
    );
    env.model.assert_sound();
}
