use outboard_testkit::Reply;
use serde_json::{Value, json};

use super::rig::Rig;

async fn keyed(rig: &Rig, key: &str, path: &str, body: &Value) -> Reply {
    Reply::to(rig.request("POST", path).header("idempotency-key", key).json(body)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_does_nothing_also_after_a_restart() {
    let mut rig = Rig::plain().await;
    let (session, sandbox) = (rig.session(json!({})).await, rig.sandbox().await);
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
            tokio::join!(keyed(&rig, path, path, body), keyed(&rig, path, path, body));
        assert_eq!(one.json(*status), other.json(*status), "{path}");
        answers.push(one.json(*status));
    }
    rig.poll(&format!("{sandbox}/processes"), r#""running":false"#).await;
    rig.stop().await;
    rig.start().await;
    for ((path, body, status), answer) in requests.iter().zip(answers) {
        assert_eq!(keyed(&rig, path, path, body).await.json(*status), answer, "{path}");
        let other = if path.ends_with("messages") {
            json!({"text": "else"})
        } else {
            json!({"title": "else"})
        };
        keyed(&rig, path, path, &other).await.refused(409, "idempotency_conflict");
    }
    assert_eq!(rig.sh(&sandbox, "wc -l < log").await, "3\n");
    assert_eq!(rig.get("/v1/sessions").await.list().len(), 3);
    assert_eq!(rig.ended(&session, 1).await, "done");
    assert_eq!(
        rig.events(&session).await.iter().filter(|event| event["text"] == "once").count(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_request_does_not_use_up_its_key() {
    let rig = Rig::plain().await;
    keyed(&rig, "k", "/v1/sandboxes", &json!({"pid": 1})).await.refused(422, "`pids`?");
    let broken = rig.request("POST", "/v1/sandboxes").header("idempotency-key", "k").body("{");
    Reply::to(broken).await.refused(400, "bad_json");
    keyed(&rig, "k", "/v1/sandboxes", &json!({"pids": 64})).await.json(201);
    keyed(&rig, &"k".repeat(256), "/v1/sessions", &json!({})).await.refused(422, "Idempotency-Key");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_outlives_its_client_only_if_it_has_a_key() {
    let rig = Rig::plain().await;
    let sandbox = rig.sandbox().await;
    let exec = format!("{sandbox}/exec");
    let waits = |name: &str| {
        let trap = format!("trap 'echo yes > {name}.stopped; exit' TERM; echo yes >> {name}.began");
        json!({"command": format!("{trap}; until [ -e go ]; do sleep 0.05; done; cat {name}.began")})
    };
    let file = async |name: &str| rig.poll(&format!("{sandbox}/files?path={name}"), "yes").await;
    let (plain, kept) = (waits("plain"), waits("kept"));
    tokio::select! {
        _ = rig.post(&exec, plain) => panic!("it ended early"),
        _ = keyed(&rig, "k", &exec, &kept) => panic!("it ended early"),
        _ = async { (file("plain.began").await, file("kept.began").await) } => {}
    }
    file("plain.stopped").await;
    rig.sh(&sandbox, "touch go").await;
    assert_eq!(keyed(&rig, "k", &exec, &kept).await.json(200)["stdout"], "yes\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_a_restart_cut_off_goes_on_and_is_not_run_again() {
    let mut rig = Rig::plain().await;
    let sandbox = rig.sandbox().await;
    let (exec, log) = (format!("{sandbox}/exec"), format!("{sandbox}/files?path=log"));
    let body = json!({"command": "echo began >> log; until [ -e go ]; do sleep 0.05; done; echo ended >> log"});
    let first = tokio::spawn(Reply::to(
        rig.request("POST", &exec).header("idempotency-key", "k").json(&body),
    ));
    rig.poll(&log, "began").await;
    rig.stop().await;
    assert_eq!(first.await.unwrap().status, 503);
    rig.start().await;
    rig.sh(&sandbox, "touch go").await;
    keyed(&rig, "k", &exec, &body).await.refused(409, "outcome_unknown");
    assert_eq!(rig.poll(&log, "ended").await.text(), "began\nended\n");
}
