use outboard_testkit::{Answer, Client, Reply, Repository, Steps, psql, supplied};
use rustix::process::Signal;
use serde_json::json;

use super::{Cluster, all_of, at_work, docker, ended, held_command, release, say, until};
use crate::serve::log_of;
use crate::test_env::exec;

/// Lets the command go, and checks that it was rejoined and not run again.
async fn finishes_once(node: &Client, session: &str, sandbox: &str) {
    release(node, sandbox).await;
    assert_eq!(ended(node, session, 1).await, "done");
    let events = node.events(session).await;
    assert_eq!(all_of(&events, "tool.finished", "is_error"), [false], "{events:#?}");
    assert!(all_of(&events, "tool.finished", "output")[0].as_str().unwrap().contains("let go"));
    assert_eq!(node.get(&format!("{sandbox}/files?path=log")).await.text(), "ran\n");
}

/// Waits until the node has a session in memory, with no request that would make it take one.
async fn takes_over(node: &Client) {
    node.poll("/metrics", "outboard_live_sessions 1").await;
}

#[tokio::test]
async fn a_running_command_passes_from_a_node_that_is_killed_to_one_that_is_stopped_to_a_third() {
    let cluster = Cluster::new(Steps::new().on("work", [held_command()])).await;
    let first = cluster.node(1).await;
    let (session, sandbox) = at_work(&first, docker()).await;
    let second = cluster.node(2).await;
    first.kill().await;
    takes_over(&second).await;
    let third = cluster.node(3).await;
    second.terminate().await;
    takes_over(&third).await;
    finishes_once(&third, &session, &sandbox).await;
    assert_eq!(third.delete(&session).await.status, 204);
}

#[tokio::test]
async fn a_frozen_node_that_thaws_touches_neither_journal_nor_sandbox() {
    let cluster = Cluster::new(Steps::new().on("work", [held_command()])).await;
    let (old, new) = tokio::join!(cluster.node(1), cluster.node(2));
    let (session, sandbox) = at_work(&old, docker()).await;
    // By the time it thaws, it is overdue to put this one to sleep.
    let mut drowsy = docker();
    drowsy["idle_seconds"] = 4.into();
    let drowsy = old.create("/v1/sandboxes", drowsy).await;
    let process = json!({"command": "sleep 600"});
    old.post(&format!("{drowsy}/exec"), json!({"command": "true"})).await.json(200);

    old.signal(Signal::STOP);
    let exec = format!("{sandbox}/exec");
    let passed_on = new.post(&exec, json!({"command": "true"}));
    let (passed_on, ()) = tokio::join!(passed_on, say(&new, &session, "meanwhile"));
    assert!(matches!(passed_on.status, 200 | 503), "{}", passed_on.text());
    takes_over(&new).await;
    let process = new.create(&format!("{drowsy}/processes"), process).await;
    old.signal(Signal::CONT);
    old.poll("/metrics", "outboard_live_sessions 0").await;
    old.poll("/metrics", "outboard_awake_sandboxes 0").await;

    assert_eq!(old.get(&process).await.json(200)["running"], true);
    finishes_once(&old, &session, &sandbox).await;
    assert_eq!(ended(&old, &session, 2).await, "done");
    assert_eq!(all_of(&old.events(&session).await, "user.message", "text"), ["work", "meanwhile"]);
    for path in [session, drowsy] {
        assert_eq!(old.delete(&path).await.status, 204);
    }
}

#[tokio::test]
async fn while_the_database_is_away_requests_get_503_and_commands_go_on() {
    let cluster = Cluster::new(Steps::new().on("work", [held_command()])).await;
    let node = cluster.node(1).await;
    let (session, sandbox) = at_work(&node, docker()).await;
    let mut stream = node.stream(&format!("{session}/events"), None).await;

    cluster.database.stop();
    let (messages, exec) = (format!("{session}/messages"), format!("{sandbox}/exec"));
    let replies = tokio::join!(
        node.post(&messages, json!({"text": "lost"})),
        node.post("/v1/sessions", json!({})),
        node.post("/v1/sandboxes", json!({})),
        node.post(&exec, json!({"command": "true"})),
        node.get(&session),
        node.get(&sandbox),
        node.get("/v1/sandboxes"),
    );
    for reply in <[Reply; 7]>::from(replies) {
        reply.refused(503, "database");
    }
    cluster.database.start();

    finishes_once(&node, &session, &sandbox).await;
    stream.until(&json!({"type": "turn.ended"})).await;
    assert_eq!(all_of(&node.events(&session).await, "user.message", "text"), ["work"]);
    assert_eq!(node.get("/v1/sessions").await.list().len(), 1);
    assert_eq!(node.delete(&session).await.status, 204);
}

#[tokio::test]
async fn a_node_whose_database_fails_just_after_it_has_started_resumes_turns_later() {
    let cluster = Cluster::new(Steps::new().on("work", [held_command()])).await;
    let first = cluster.node(1).await;
    let (session, sandbox) = at_work(&first, json!({"kind": "local"})).await;
    first.terminate().await;

    // Opening the store does not read this table, and the search for open turns does.
    psql(&cluster.database.url(), "ALTER TABLE outboard.sessions RENAME TO away");
    let node = cluster.node(1).await;
    until(async || log_of(&cluster.env).contains("cannot resume turns yet")).await;
    psql(&cluster.database.url(), "ALTER TABLE outboard.away RENAME TO sessions");

    takes_over(&node).await;
    finishes_once(&node, &session, &sandbox).await;
    assert_eq!(node.delete(&session).await.status, 204);
}

#[tokio::test]
async fn a_local_sandbox_stays_with_its_node_and_the_api_says_when_that_is_gone() {
    let script = Steps::new().on("write", [exec("echo kept > f")]).on("read", [exec("cat f")]);
    let cluster = Cluster::new(script).await;
    let (home, other) = tokio::join!(cluster.node(1), cluster.node(2));
    let unused = home.create("/v1/sessions", json!({})).await;
    let mut sessions = Vec::new();
    for _ in 0..3 {
        let session = home.create("/v1/sessions", json!({"message": "write"})).await;
        ended(&home, &session, 1).await;
        home.post(&format!("{}/sleep", home.sandbox_of(&session).await), json!({})).await.json(200);
        sessions.push(session);
    }
    let [kept, renewed, deleted] = <[String; 3]>::try_from(sessions).unwrap();
    let own = home.create("/v1/sandboxes", json!({})).await;
    home.post(&format!("{own}/exec"), json!({"command": "true"})).await.json(200);
    home.post(&format!("{own}/sleep"), json!({})).await.json(200);
    home.terminate().await;

    // A command that is no client of a server is one more node.
    let delete = ["sandbox", "delete", own.trim_start_matches("/v1/sandboxes/")];
    cluster.env.run(delete).await.succeeded();
    assert_eq!(other.get(&own).await.status, 404);

    let sandbox = other.sandbox_of(&kept).await;
    let message = json!({"text": "read"});
    other.post(&format!("{kept}/messages"), message).await.refused(503, "node_gone");
    other.get(&format!("{sandbox}/files?path=f")).await.refused(503, "node_gone");
    assert_eq!(other.get(&sandbox).await.json(200)["state"], "asleep");
    say(&other, &unused, "hello").await;
    assert_eq!(ended(&other, &unused, 1).await, "done");

    assert_eq!(other.delete(&other.sandbox_of(&renewed).await).await.status, 204);
    say(&other, &renewed, "hello").await;
    assert_eq!(ended(&other, &renewed, 2).await, "done");
    let files = other.sandbox_of(&deleted).await.replace("/v1/sandboxes", "node-1/sandboxes/local");
    assert_eq!(other.delete(&deleted).await.status, 204);
    assert_eq!(other.get(&deleted).await.status, 404);
    assert!(cluster.env.path(&files).exists());

    let _home = cluster.node(1).await;
    say(&other, &kept, "read").await;
    let result = other.event(&kept, json!({"type": "tool.finished", "turn": 2})).await;
    assert!(result["output"].as_str().unwrap().contains("kept"), "{result}");
    until(async || !cluster.env.path(&files).exists()).await;
    assert_eq!(other.delete(&kept).await.status, 204);
}

#[tokio::test]
async fn a_repository_follows_its_session_to_a_node_without_its_mirror() {
    let repository = Repository::with_files([("lib/AGENTS.md", "Use tabs."), ("lib/a.txt", "a")]);
    let read = Answer::call("read_file", json!({"path": "lib/a.txt"}));
    let script = Steps::new().on("write", [exec("echo b > b.txt")]).on("read", [read]);
    let cluster = Cluster::new(script).await;
    let (first, second) = tokio::join!(cluster.node(1), cluster.node(2));
    let agent =
        json!({"repo": {"url": repository.path()}, "sandbox": docker(), "message": "write"});
    let session = first.create("/v1/sessions", agent).await;
    assert_eq!(ended(&first, &session, 1).await, "done");
    first.terminate().await;
    std::fs::remove_dir_all(cluster.env.path("node-1")).unwrap();

    say(&second, &session, "read").await;
    assert_eq!(ended(&second, &session, 2).await, "done");
    assert!(cluster.env.model.last_request().mentions("Use tabs."));
    assert!(second.get(&format!("{session}/diff")).await.text().contains("b.txt"));
    second.post(&format!("{session}/push"), json!({"branch": "work"})).await.json(200);
    assert_eq!(second.delete(&session).await.status, 204);
}

#[tokio::test]
async fn a_sandbox_deleted_while_its_node_is_frozen_is_removed_when_that_thaws() {
    let cluster = Cluster::new(Steps::new()).await;
    let (home, other) = tokio::join!(cluster.node(1), cluster.node(2));
    let sandbox = home.create("/v1/sandboxes", json!({"env": {"KEY": "hush-hush"}})).await;
    home.create(&format!("{sandbox}/processes"), json!({"command": "sleep 600"})).await;
    home.signal(Signal::STOP);
    until(async || matches!(other.delete(&sandbox).await.status, 204 | 404)).await;
    let secrets = "SELECT count(*) FROM outboard.sandboxes WHERE position('hush' IN body) > 0";
    assert_eq!(psql(&cluster.database.url(), secrets).trim(), "0");

    home.signal(Signal::CONT);
    let files = cluster.env.path(&sandbox.replace("/v1/sandboxes", "node-1/sandboxes/local"));
    until(async || !files.exists()).await;
    assert_eq!(home.get(&sandbox).await.status, 404);
}

#[tokio::test]
async fn a_subagent_that_waits_is_approved_after_its_node_has_died() {
    let delegate = Answer::call("subagent", json!({"task": "count"}));
    let script = Steps::new()
        .on("delegate", [delegate, Answer::echo()])
        .on("count", [exec("echo x >> runs; cat runs"), Answer::echo()]);
    let cluster = Cluster::new(script).await;
    let (first, second) = tokio::join!(cluster.node(1), cluster.node(2));
    let agent = json!({"message": "delegate", "approval": {"exec": "ask"}, "sandbox": docker()});
    let session = first.create("/v1/sessions", agent).await;
    let child = second.event(&session, json!({"type": "subagent.waiting"})).await["child"].take();
    let child = format!("/v1/sessions/{}", child.as_str().unwrap());
    let call = second.event(&child, json!({"type": "tool.waiting"})).await["call"].take();
    first.poll("/metrics", "outboard_live_sessions 0").await;
    first.kill().await;

    let (call, yes) =
        (format!("{child}/calls/{}", call.as_str().unwrap()), json!({"approve": true}));
    second.post(&call, yes.clone()).await.json(202);
    second.post(&call, yes).await.refused(409, "not_waiting");
    assert_eq!(ended(&second, &session, 1).await, "done");
    let runs = format!("{}/files?path=runs", second.sandbox_of(&session).await);
    assert_eq!(second.get(&runs).await.text(), "x\n");
    assert_eq!(second.delete(&session).await.status, 204);
}

#[tokio::test]
async fn claude_code_in_a_container_goes_on_under_another_node() {
    let held = "echo ran >> log; until [ -e go ]; do sleep 0.1; done; echo let go";
    let script = Steps::new().on("cue-work", [Answer::call("Bash", json!({"command": held}))]);
    let cluster = Cluster::new(script).await;
    let first = cluster.node(1).await;
    let mut sandbox = docker();
    sandbox["image"] = supplied("OUTBOARD_TEST_HARNESS_IMAGE").into();
    let model = "anthropic/claude-sonnet-5-6";
    let agent = json!({"harness": "claude-code", "model": model, "sandbox": sandbox, "message": "cue-work"});
    let session = first.create("/v1/sessions", agent).await;
    first.event(&session, json!({"type": "tool.started"})).await;
    let second = cluster.node(2).await;
    first.kill().await;
    takes_over(&second).await;
    finishes_once(&second, &session, &second.sandbox_of(&session).await).await;
    assert_eq!(second.delete(&session).await.status, 204);
}
