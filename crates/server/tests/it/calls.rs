use outboard_testkit::{Answer, Steps};
use serde_json::{Value, json};

use super::test_server::TestServer;

async fn waiting(server: &TestServer, agent: Value) -> (String, String) {
    let session = server.session(agent).await;
    let event = server.event(&session, json!({"type": "tool.waiting"})).await;
    let call = format!("{session}/calls/{}", event["call"].as_str().unwrap());
    (session, call)
}

fn asks_to_run() -> (Steps, Value) {
    let call = Answer::call("exec", json!({"command": "echo ran | tee -a log"}));
    (Steps::new().on("go", [call]), json!({"approval": {"exec": "ask"}, "message": "go"}))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_after_a_restart_runs_the_command_once() {
    let (script, agent) = asks_to_run();
    let mut server = TestServer::new(script).await;
    let (session, call) = waiting(&server, agent).await;
    server.stop().await;
    server.start().await;
    assert_eq!(server.get(&session).await.json(200)["status"], "waiting");
    server.post(&call, json!({"approve": true, "output": "x"})).await.refused(422, "either");
    server
        .post(&format!("{session}/calls/nope"), json!({"approve": true}))
        .await
        .refused(404, "no call");
    server.post(&call, json!({"approve": true})).await.json(202);
    assert_eq!(server.post(&call, json!({"approve": true})).await.status, 409);
    assert_eq!(server.ended(&session, 1).await, "done");
    assert_eq!(server.sh(&server.sandbox_of(&session).await, "cat log").await, "ran\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denial_tells_the_model_why_and_starts_no_sandbox() {
    let (script, agent) = asks_to_run();
    let server = TestServer::new(script).await;
    let (session, call) = waiting(&server, agent).await;
    server
        .post(&call, json!({"approve": false, "reason": "not on Fridays", "output": null}))
        .await
        .json(202);
    server.ended(&session, 1).await;
    assert!(server.model.last_request().mentions("not on Fridays"));
    assert_eq!(server.get(&session).await.json(200)["sandbox"]["state"], "none");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_tool_gets_its_result_from_the_caller() {
    let server = TestServer::new(Steps::new().on("go", [Answer::call("order", json!({}))])).await;
    let tool =
        json!({"name": "order", "description": "Looks one up", "input_schema": {"type": "object"}});
    for (answer, result) in [
        (
            json!({"output": {"state": "sent"}}),
            json!({"output": r#"{"state":"sent"}"#, "is_error": false}),
        ),
        (json!({"output": null}), json!({"output": "null", "is_error": false})),
        (json!({"output": "down", "is_error": true}), json!({"output": "down", "is_error": true})),
    ] {
        let (session, call) =
            waiting(&server, json!({"client_tools": [tool], "message": "go"})).await;
        server.post(&call, answer).await.json(202);
        server.event(&session, result).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_approval_is_a_conflict_while_a_client_tool_waits_for_its_result() {
    let server = TestServer::new(Steps::new().on("go", [Answer::call("order", json!({}))])).await;
    let tool = json!({"name": "order", "description": "Orders", "input_schema": {}});
    let agent = json!({"client_tools": [tool], "approval": {"*": "ask"}, "message": "go"});
    let (session, call) = waiting(&server, agent).await;
    server.post(&call, json!({"approve": true})).await.json(202);
    server.event(&session, json!({"type": "tool.waiting", "on": "client"})).await;
    for approve in [true, false] {
        server.post(&call, json!({"approve": approve})).await.refused(409, "approved already");
    }
    server.post(&call, json!({"output": "sent"})).await.json(202);
    assert_eq!(server.ended(&session, 1).await, "done");
}
