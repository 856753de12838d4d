use outboard_testkit::Reply;
use serde_json::{Value, json};

use super::test_server::TestServer;

async fn keyed(server: &TestServer, key: &str, path: &str, body: &Value) -> Reply {
    Reply::to(server.request("POST", path).header("idempotency-key", key).json(body)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_does_nothing_also_after_a_restart() {
    let mut server = TestServer::plain().await;
    let (session, sandbox) = (server.session(json!({})).await, server.sandbox().await);
    let append = json!({"command": "echo $RANDOM | tee -a log"});
    let requests = [
        ("/v1/sessions".to_owned(), json!({"title": "one"}), 201),
        ("/v1/sandboxes".to_owned(), json!({}), 201),
        (format!("{session}/fork"), json!({}), 201),
        (format!("{session}/cancel"), json!({}), 202),
        (format!("{session}/messages"), json!({"text": "once"}), 202),
        (format!("{sandbox}/exec"), append.clone(), 200),
        (format!("{sandbox}/tools/exec"), append.clone(), 200),
        (format!("{sandbox}/processes"), append, 201),
    ];
    let mut answers = Vec::new();
    for (path, body, status) in &requests {
        let (one, other) =
            tokio::join!(keyed(&server, path, path, body), keyed(&server, path, path, body));
        assert_eq!(one.json(*status), other.json(*status), "{path}");
        answers.push(one.json(*status));
    }
    server.poll(&format!("{sandbox}/processes"), r#""running":false"#).await;
    server.stop().await;
    server.start().await;
    for ((path, body, status), answer) in requests.iter().zip(answers) {
        assert_eq!(keyed(&server, path, path, body).await.json(*status), answer, "{path}");
        let other = if path.ends_with("messages") {
            json!({"text": "else"})
        } else {
            json!({"title": "else"})
        };
        keyed(&server, path, path, &other).await.refused(409, "idempotency_conflict");
    }
    assert_eq!(server.sh(&sandbox, "wc -l < log").await, "3\n");
    assert_eq!(server.get("/v1/sessions").await.list().len(), 3);
    assert_eq!(server.ended(&session, 1).await, "done");
    assert_eq!(
        server.events(&session).await.iter().filter(|event| event["text"] == "once").count(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_request_does_not_use_up_its_key() {
    let server = TestServer::plain().await;
    keyed(&server, "k", "/v1/sandboxes", &json!({"pid": 1})).await.refused(422, "`pids`?");
    let broken = server.request("POST", "/v1/sandboxes").header("idempotency-key", "k").body("{");
    Reply::to(broken).await.refused(400, "bad_json");
    keyed(&server, "k", "/v1/sandboxes", &json!({"pids": 64})).await.json(201);
    keyed(&server, &"k".repeat(256), "/v1/sessions", &json!({}))
        .await
        .refused(422, "Idempotency-Key");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_outlives_its_client_only_if_it_has_a_key() {
    let server = TestServer::plain().await;
    let sandbox = server.sandbox().await;
    let exec = format!("{sandbox}/exec");
    let waits = |name: &str| {
        let trap = format!("trap 'echo yes > {name}.stopped; exit' TERM; echo yes >> {name}.began");
        json!({"command": format!("{trap}; until [ -e go ]; do sleep 0.05; done; cat {name}.began")})
    };
    let file = async |name: &str| server.poll(&format!("{sandbox}/files?path={name}"), "yes").await;
    let (plain, kept) = (waits("plain"), waits("kept"));
    tokio::select! {
        _ = server.post(&exec, plain) => panic!("it ended early"),
        _ = keyed(&server, "k", &exec, &kept) => panic!("it ended early"),
        _ = async { (file("plain.began").await, file("kept.began").await) } => {}
    }
    file("plain.stopped").await;
    server.sh(&sandbox, "touch go").await;
    assert_eq!(keyed(&server, "k", &exec, &kept).await.json(200)["stdout"], "yes\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_a_restart_cut_off_goes_on_and_is_not_run_again() {
    let mut server = TestServer::plain().await;
    let sandbox = server.sandbox().await;
    let (exec, log) = (format!("{sandbox}/exec"), format!("{sandbox}/files?path=log"));
    let body = json!({"command": "echo began >> log; until [ -e go ]; do sleep 0.05; done; echo ended >> log"});
    let first = tokio::spawn(Reply::to(
        server.request("POST", &exec).header("idempotency-key", "k").json(&body),
    ));
    server.poll(&log, "began").await;
    server.stop().await;
    assert_eq!(first.await.unwrap().status, 503);
    server.start().await;
    server.sh(&sandbox, "touch go").await;
    keyed(&server, "k", &exec, &body).await.refused(409, "outcome_unknown");
    assert_eq!(server.poll(&log, "ended").await.text(), "began\nended\n");
}
