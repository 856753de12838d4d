use outboard_testkit::Reply;
use serde_json::{Value, json};

use super::test_server::TestServer;

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_starts_when_used_and_keeps_its_files_while_asleep() {
    let server = TestServer::plain().await;
    let (sandbox, session) = (server.sandbox().await, server.session(json!({})).await);
    let state = async || server.get(&sandbox).await.json(200)["state"].take();
    assert!(server.get(&format!("{sandbox}/processes")).await.list().is_empty());
    assert_eq!(state().await, "none");
    server.sh(&sandbox, "echo kept > note").await;
    assert_eq!(state().await, "awake");
    assert_eq!(
        server.post(&format!("{sandbox}/sleep"), json!({})).await.json(200)["state"],
        "asleep"
    );
    assert_eq!(server.sh(&sandbox, "cat note").await, "kept\n");

    let next = server.get("/v1/sandboxes?limit=1").await.json(200)["next"].take();
    let rest = server.get(&format!("/v1/sandboxes?after={}", next.as_str().unwrap())).await.list();
    assert_eq!(rest, [server.get(&server.sandbox_of(&session).await).await.json(200)]);
    assert_eq!(server.delete(&sandbox).await.status, 204);
    server
        .post(&format!("{sandbox}/exec"), json!({"command": "true"}))
        .await
        .refused(404, "no sandbox");
}

#[tokio::test(flavor = "multi_thread")]
async fn exec_takes_input_and_reports_how_the_command_ended() {
    let server = TestServer::plain().await;
    let path = format!("{}/exec", server.sandbox().await);
    let exec = async |body: Value| server.post(&path, body).await;
    let command = "cat; pwd; echo $A >&2; exit 3";
    let output =
        exec(json!({"command": command, "stdin": "in\n", "cwd": "/tmp", "env": {"A": "b"}}))
            .await
            .json(200);
    assert_eq!(
        json!([output["stdout"], output["stderr"], output["exit_code"]]),
        json!(["in\n/tmp\n", "b\n", 3])
    );
    let slow = exec(json!({"command": "sleep 600", "timeout_seconds": 0.05})).await.json(200);
    assert_eq!(slow["timed_out"], true);
    let long =
        exec(json!({"command": "yes | head -c 3000000", "timeout_seconds": 1e300})).await.json(200);
    assert!(long["truncated"] == true && long["stdout"].as_str().unwrap().len() < 1_100_000);
    let literal = exec(json!({"command": ["echo", "$HOME; *"]})).await.json(200);
    assert_eq!(literal["stdout"], "$HOME; *\n");
    exec(json!({"command": []})).await.refused(422, "`command` is empty");
    exec(json!({})).await.refused(422, "missing field `command`");
    exec(json!({"command": "true", "timeout_seconds": -1})).await.refused(422, "`timeout_seconds`");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_that_cannot_be_set_up_is_no_fault_of_the_server() {
    let server = TestServer::plain().await;
    let sandbox =
        server.create("/v1/sandboxes", json!({"setup": "echo no such package; exit 9"})).await;
    server
        .post(&format!("{sandbox}/exec"), json!({"command": "true"}))
        .await
        .refused(424, "no such package");
}

#[tokio::test(flavor = "multi_thread")]
async fn tool_calls_answer_a_model_even_when_they_are_wrong() {
    let server = TestServer::plain().await;
    let sandbox = server.sandbox().await;
    let call = async |name: &str, input: Value| {
        let result = server.post(&format!("{sandbox}/tools/{name}"), input).await.json(200);
        (result["output"].as_str().unwrap().to_owned(), result["is_error"] == true)
    };
    let (output, is_error) = call("read_fiel", json!({})).await;
    assert!(is_error && output.contains("`read_file`?"), "{output}");
    assert!(call("exec", json!({"cmd": "true"})).await.1);
    assert_eq!(server.get(&sandbox).await.json(200)["state"], "none");
    assert!(!call("write_file", json!({"path": "a", "content": "text"})).await.1);
    assert!(call("read_file", json!({"path": "a"})).await.0.contains("text"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_takes_input_and_its_output_is_read_from_any_offset() {
    let server = TestServer::plain().await;
    let processes = format!("{}/processes", server.sandbox().await);
    let process = server
        .create(&processes, json!({"command": "cat; echo $END", "env": {"END": "bye"}}))
        .await;
    let (input, output) = (format!("{process}/input"), format!("{process}/output"));
    let mut stream = server.stream(&output, None).await;
    server.post(&input, json!({"text": "one\n"})).await.json(202);
    stream.until(&json!({"output": "one\n", "next": 4, "running": true})).await;
    server.post(&input, json!({"text": "two\n", "close": true})).await.json(202);
    stream.until(&json!({"next": 12, "running": false, "exit_code": 0})).await;
    assert_eq!(stream.next().await, None);

    assert_eq!(server.get(&format!("{output}?offset=4")).await.json(200)["output"], "two\nbye\n");
    assert_eq!(server.get(&format!("{output}?tail=4")).await.json(200)["output"], "bye\n");
    assert_eq!(server.stream(&output, Some(8)).await.next().await.unwrap().1["output"], "bye\n");
    assert_eq!(server.get(&processes).await.list(), [server.get(&process).await.json(200)]);
    server.post(&input, json!({})).await.refused(422, "`text`");
    server.get(&format!("{processes}/nope/output")).await.refused(404, "no process");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_character_that_is_half_written_is_held_back() {
    let server = TestServer::plain().await;
    // A letter could be the start of a secret in Base64, and be held back too.
    let command = json!({"command": r"printf '#\303'; read; printf '\251'; sleep 600"});
    let process = server.create(&format!("{}/processes", server.sandbox().await), command).await;
    let output = format!("{process}/output");
    assert_eq!(server.poll(&output, r#""total":2"#).await.json(200)["next"], 1);
    let mut stream = server.stream(&output, None).await;
    stream.until(&json!({"output": "#"})).await;
    server.post(&format!("{process}/input"), json!({"text": "\n"})).await.json(202);
    stream.until(&json!({"output": "é", "offset": 1, "next": 3})).await;
    assert_eq!(server.delete(&process).await.json(200)["running"], false);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_a_user_starts_is_reported_to_the_session_and_starts_no_turn() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let processes = format!("{}/processes", server.sandbox_of(&session).await);
    server.create(&processes, json!({"command": "exit 7"})).await;
    server.event(&session, json!({"type": "process.exited", "exit_code": 7, "turn": 0})).await;
    server.say(&session, "hi").await;
    assert!(server.model.wait_for_requests(1).await[0].mentions("exit 7"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_whose_sandbox_is_deleted_gets_a_fresh_one() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let sandbox = server.sandbox_of(&session).await;
    server.sh(&sandbox, "touch old").await;
    assert_eq!(server.delete(&sandbox).await.status, 204);
    server.event(&session, json!({"type": "sandbox.state", "state": "lost"})).await;
    let next_use = server.post(&format!("{sandbox}/exec"), json!({"command": "true"})).await;
    next_use.refused(409, "sandbox_lost");
    assert_eq!(server.sh(&sandbox, "touch new; ls").await, "new\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_command_ends_with_its_exit_and_a_refused_one_gets_a_status() {
    let server = TestServer::plain().await;
    let path = format!("{}/exec", server.sandbox().await);
    let exec =
        |body| server.request("POST", &path).header("accept", "text/event-stream").json(&body);
    let text = Reply::to(exec(json!({"command": r"printf '\377' >&2; exit 3"}))).await.text();
    let events = text.lines().filter_map(|line| line.strip_prefix("data: "));
    let events: Vec<Value> = events.map(|data| serde_json::from_str(data).unwrap()).collect();
    let [output, exit] = &events[..] else { panic!("{text}") };
    assert_eq!(*output, json!({"type": "stderr", "data": "/w=="}));
    assert!(exit["type"] == "exit" && exit["exit_code"] == 3, "{exit}");

    Reply::to(exec(json!({"command": "\0"}))).await.refused(422, "NUL");
    let keyed = exec(json!({"command": "true"})).header("idempotency-key", "once");
    Reply::to(keyed).await.refused(422, "cannot be repeated");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_command_that_a_stop_cuts_off_ends_with_an_error() {
    let mut server = TestServer::plain().await;
    let exec = server.request("POST", &format!("{}/exec", server.sandbox().await));
    let body = json!({"command": "echo began; sleep 600"});
    let response = exec.header("accept", "text/event-stream").json(&body).send().await.unwrap();
    server.stop().await;
    let text = response.text().await.unwrap();
    let last = text.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(last).unwrap()["error"]["code"], "closing", "{text}");
    server.start().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_command_takes_its_input_piece_by_piece() {
    let server = TestServer::plain().await;
    let sandbox = server.sandbox().await;
    let (exec, input) = (format!("{sandbox}/exec"), format!("{sandbox}/stdin/mine"));
    let body = json!({"command": "od -An -tx1", "stdin_id": "mine"});
    let feed = async {
        while server.post(&input, json!({"data": "/w=="})).await.status == 404 {}
        server.post(&exec, body.clone()).await.refused(409, "another command");
        server.post(&input, json!({"data": "?"})).await.refused(422, "base64");
        server.post(&input, json!({"data": "AA==", "close": true})).await.json(202);
    };
    let (output, ()) = tokio::join!(server.post(&exec, body.clone()), feed);
    assert_eq!(output.json(200)["stdout"], " ff 00\n");
    let both = json!({"command": "cat", "stdin": "a", "stdin_id": "b"});
    server.post(&exec, both).await.refused(422, "not both");
    server.post(&format!("{sandbox}/stdin/b"), json!({})).await.refused(404, "`stdin_id`");
}

#[tokio::test(flavor = "multi_thread")]
async fn caps_are_changed_through_the_session_all_or_none() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let patch = async |sandbox: &Value| {
        Reply::to(server.request("PATCH", &session).json(&json!({"sandbox": sandbox}))).await
    };
    let changes = json!({
        "disk_mb": 64, "memory_mb": 128, "cpus": 0.5, "pids": 32, "network": "none", "idle_seconds": 5,
    });
    patch(&changes).await.json(200);
    patch(&json!({"disk_mb": 1, "pids": 1})).await.refused(422, "`pids`");
    let config = &server.get(&server.sandbox_of(&session).await).await.json(200)["config"];
    for (name, value) in changes.as_object().unwrap() {
        assert_eq!(config[name], *value, "{name}");
    }
    server.event(&session, json!({"type": "warning", "code": "network_changed"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn git_writable_is_changed_through_the_session_or_the_sandbox() {
    let (server, folder) = (TestServer::plain().await, tempfile::tempdir().unwrap());
    let session =
        server.session(json!({"sandbox": {"dir": folder.path(), "toolchains": false}})).await;
    let sandbox = server.sandbox_of(&session).await;
    let init =
        async || server.sh(&sandbox, "git init -q 2>/dev/null && echo made || echo refused").await;
    let patch =
        async |path: &str, body: Value| Reply::to(server.request("PATCH", path).json(&body)).await;
    assert_eq!(init().await, "refused\n");
    patch(&session, json!({"sandbox": {"git_writable": true}})).await.json(200);
    assert_eq!(init().await, "made\n");
    let changed = patch(&sandbox, json!({"git_writable": false})).await.json(200);
    assert_eq!(changed["config"]["git_writable"], false);
    assert_eq!(init().await, "refused\n");
    patch(&server.sandbox().await, json!({"git_writable": true}))
        .await
        .refused(422, "only to a `dir`");
}
