use futures_util::future::join_all;
use outboard_testkit::{Answer, Reply, Steps};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Cluster, all_of, at_work, ended, held_command, release, say};
use crate::test_env::{exec, in_time};

#[tokio::test]
async fn a_session_is_followed_steered_and_cancelled_through_a_node_that_does_not_run_it() {
    let script = Steps::new().on("work", [held_command()]).on("forever", [exec("sleep 600")]);
    let cluster = Cluster::new(script).await;
    let (owner, other) = tokio::join!(cluster.node(1), cluster.node(2));
    assert_eq!(owner.token, other.token);
    let (session, sandbox) = at_work(&owner, json!({})).await;

    let mut stream = other.stream(&format!("{session}/events"), None).await;
    let output = in_time(stream.until(&json!({"type": "delta", "kind": "output"}))).await;
    assert!(output["text"].as_str().unwrap().contains("tick"));
    let refused = json!({"text": "now", "when_busy": "reject"});
    other.post(&format!("{session}/messages"), refused).await.refused(409, "busy");
    for (node, text) in [(&other, "one"), (&owner, "two"), (&other, "three"), (&owner, "four")] {
        node.post(&format!("{session}/messages"), json!({"text": text})).await.json(202);
    }
    let title = other.request("PATCH", &session).json(&json!({"title": "a\0b"}));
    assert_eq!(Reply::to(title).await.json(200)["title"], "a\0b");
    release(&other, &sandbox).await;
    in_time(stream.until(&json!({"type": "turn.ended"}))).await;
    let said = all_of(&other.events(&session).await, "user.message", "text");
    assert_eq!(said, ["work", "one", "two", "three", "four"]);

    say(&other, &session, "forever").await;
    assert_eq!(other.get(&session).await.json(200)["status"], "running");
    in_time(stream.until(&json!({"type": "tool.started"}))).await;
    other.post(&format!("{session}/cancel"), json!({})).await.json(202);
    assert_eq!(ended(&other, &session, 2).await, "cancelled");
    assert!(other.get("/metrics").await.text().contains("outboard_awake_sandboxes 0"));

    assert_eq!(other.delete(&session).await.status, 204);
    in_time(async { while stream.next().await.is_some() {} }).await;
    assert!(owner.get("/v1/sandboxes").await.list().is_empty());
    cluster.env.model.assert_sound();
}

#[tokio::test]
async fn of_requests_that_race_through_two_nodes_only_one_counts() {
    let tool = json!({"name": "order", "description": "One", "input_schema": {"type": "object"}});
    let cluster = Cluster::new(Steps::new().on("go", [Answer::call("order", json!({}))])).await;
    let nodes = join_all([cluster.node(1), cluster.node(2)]).await;
    let race = async |path: &str, key: Option<&str>, body: Value| {
        let send = |node: &super::Served| {
            let request = node.request("POST", path).json(&body);
            Reply::to(key.into_iter().fold(request, |it, key| it.header("idempotency-key", key)))
        };
        let mut replies = join_all(nodes.iter().chain(&nodes).map(send)).await;
        replies.sort_by_key(|reply| reply.status);
        replies
    };
    let statuses = |replies: Vec<Reply>| replies.iter().map(|it| it.status).collect::<Vec<_>>();

    let agent = json!({"client_tools": [tool], "approval": {"order": "ask"}});
    let made = race("/v1/sessions", Some("make"), agent).await;
    let id = made[0].json(201)["id"].take();
    assert!(made.iter().all(|reply| reply.json(201)["id"] == id));
    let session = format!("/v1/sessions/{}", id.as_str().unwrap());
    let messages = format!("{session}/messages");

    let first = race(&messages, None, json!({"text": "go", "when_busy": "reject"})).await;
    assert_eq!(statuses(first), [202, 409, 409, 409]);
    for (on, answer) in [("approval", json!({"approve": true})), ("client", json!({"output": "x"}))]
    {
        let waiting = nodes[1].event(&session, json!({"type": "tool.waiting", "on": on})).await;
        let call = format!("{session}/calls/{}", waiting["call"].as_str().unwrap());
        let answered = statuses(race(&call, None, answer).await);
        // A late approval finds the call waiting again, for a result.
        let is_late = |status: &u16| *status == 409 || (*status, on) == (422, "approval");
        assert!(answered[0] == 202 && answered[1..].iter().all(is_late), "{on}: {answered:?}");
    }
    assert_eq!(ended(&nodes[0], &session, 1).await, "done");

    let sent = race(&messages, Some("send"), json!({"text": "thanks"})).await;
    assert!(sent.iter().all(|reply| reply.json(202) == sent[0].json(202)));
    assert_eq!(ended(&nodes[1], &session, 2).await, "done");
    assert_eq!(all_of(&nodes[0].events(&session).await, "user.message", "text"), ["go", "thanks"]);
    assert_eq!(nodes[0].get("/v1/sessions").await.list().len(), 1);
}

#[tokio::test]
async fn files_and_previews_stream_through_a_node_that_lacks_the_sandbox() {
    let cluster = Cluster::new(Steps::new()).await;
    let (owner, other) = tokio::join!(cluster.node(1), cluster.node(2));
    let sandbox = owner.create("/v1/sandboxes", json!({})).await;
    let (file, bytes) = (format!("{sandbox}/files?path=big"), vec![7; 3 << 20]);
    assert!(Reply::to(other.request("PUT", &file).body(bytes.clone())).await.status < 300);
    assert!(other.get(&file).await.body == bytes);

    let code = include_str!("../../../../../server/tests/it/mirror.py");
    let command = json!({"command": "python3 -c \"$CODE\"", "env": {"CODE": code}});
    let process = other.create(&format!("{sandbox}/processes"), command).await;
    other.poll(&format!("{process}/output"), "listening").await;
    let seen = other.get(&format!("{sandbox}/ports/8000/page")).await.text();
    assert!(seen.starts_with("GET /page HTTP/1.1"), "{seen}");
    assert!(!seen.contains(&other.token) && !seen.contains("outboard-forwarded"), "{seen}");

    let request = other.request("GET", &format!("{sandbox}/ports/8000/ws"));
    let request = request.header("connection", "upgrade").header("upgrade", "websocket");
    let upgraded = request.header("sec-websocket-key", "k").send().await.unwrap();
    let (mut socket, mut echo) = (upgraded.upgrade().await.unwrap(), [0; 4]);
    socket.write_all(b"\x81\x02hi").await.unwrap();
    in_time(socket.read_exact(&mut echo)).await.unwrap();
    assert_eq!(&echo, b"\x81\x02hi");

    assert!(!cluster.env.path("node-2/sandboxes").exists());
    assert_eq!(other.delete(&sandbox).await.status, 204);
}
