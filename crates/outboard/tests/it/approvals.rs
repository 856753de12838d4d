use outboard::{
    Answer as Reply, Approval, ClientTool, ErrorKind, NewSession, SessionUpdate, Status,
};
use outboard_testkit::{Answer, Steps};
use serde_json::{Value, json};

use crate::test_env::*;

async fn waiting_call(session: &outboard::Session) -> String {
    event(session, json!({"type": "tool.waiting"})).await["call"].as_str().unwrap().to_owned()
}

fn one_command() -> Steps {
    Steps::new().on("go", [exec("echo x >> runs"), Answer::echo()])
}

#[tokio::test]
async fn a_call_waits_for_approval_across_a_restart_and_then_runs_once() {
    let mut test = TestEnv::new(one_command()).await;
    let session = test
        .outboard
        .session(NewSession::new(agent().approval("shell", Approval::Ask)).message("go"))
        .await;
    let session = session.unwrap();
    let call = waiting_call(&session).await;

    let session = test.restart(&session).await;
    assert_eq!(session.wait().await.unwrap().status, Status::Waiting);
    assert_eq!((test.outboard.stats().live_sessions, states(&session).await.len()), (0, 0));
    assert_eq!(
        session.answer(&call, Reply::output("x")).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    session.answer(&call, Reply::approve()).await.unwrap();
    assert_eq!(
        session.answer(&call, Reply::approve()).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    turn_end(&session, 1).await;
    assert_eq!(read(&session, "runs").await, "x\n");
    test.finish().await;
}

#[tokio::test]
async fn a_call_that_is_denied_by_a_person_or_a_new_rule_starts_no_sandbox() {
    let test = TestEnv::new(one_command()).await;
    for by_rule in [false, true] {
        let new = NewSession::new(agent().approval("*", Approval::Ask)).message("go");
        let session = test.outboard.session(new).await.unwrap();
        let call = waiting_call(&session).await;
        match by_rule {
            true => session
                .update(SessionUpdate::default().approval("exec", Approval::Deny))
                .await
                .unwrap(),
            false => session.answer(&call, Reply::deny(Some("not today"))).await.unwrap(),
        }
        turn_end(&session, 1).await;
        assert!(outputs(&session).await[0].contains(if by_rule {
            "rules deny"
        } else {
            "not today"
        }));
        assert_eq!(states(&session).await, [] as [Value; 0]);
    }
    test.finish().await;
}

#[tokio::test]
async fn a_client_tool_waits_for_the_caller_to_post_its_result() {
    let test = TestEnv::new(
        Steps::new().on("go", [Answer::call("locate", json!({"who": "me"})), Answer::echo()]),
    )
    .await;
    let locate = ClientTool::new("locate", "Finds the user.", json!({"type": "object"}));
    let session = test
        .outboard
        .session(NewSession::new(agent().client_tool(locate)).message("go"))
        .await
        .unwrap();
    event(&session, json!({"type": "tool.waiting", "on": "client", "input": {"who": "me"}})).await;
    session.answer(&waiting_call(&session).await, Reply::output("Leeds")).await.unwrap();
    turn_end(&session, 1).await;
    assert_eq!(outputs(&session).await, ["Leeds"]);
    assert_eq!(states(&session).await, [] as [Value; 0]);
    test.finish().await;
}

#[tokio::test]
async fn a_function_is_still_at_hand_when_a_new_rule_lets_its_call_go() {
    let test =
        TestEnv::new(Steps::new().on("go", [Answer::call("pay", json!({})), Answer::echo()])).await;
    let pay = outboard::Tool::new("pay", "", async |_: Value| Ok::<_, String>("paid"));
    let session = test
        .outboard
        .session(NewSession::new(agent().tool(pay).approval("pay", Approval::Ask)).message("go"));
    let session = session.await.unwrap();
    waiting_call(&session).await;
    session.update(SessionUpdate::default().approval("pay", Approval::Allow)).await.unwrap();
    turn_end(&session, 1).await;
    assert_eq!(outputs(&session).await, ["paid"]);
}

#[tokio::test]
async fn after_a_sleep_during_an_approval_the_output_is_there_and_the_model_knows_what_is_not() {
    let work = [
        exec("nohup sleep 601 >/dev/null & echo a >/tmp/plan; seq 100000"),
        Answer::call("write_file", json!({"path": "a", "content": "a"})),
        Answer::text("done"),
    ];
    let delegate = [Answer::call("subagent", json!({"task": "toil"})), Answer::text("done")];
    let test = TestEnv::new(Steps::new().on("delegate", delegate).on("toil", work)).await;
    for message in ["toil", "delegate"] {
        let new = NewSession::new(agent().approval("write_file", Approval::Ask)).message(message);
        let root = test.outboard.session(new).await.unwrap();
        let session = match message {
            "toil" => root.clone(),
            _ => {
                let started = event(&root, json!({"type": "subagent.started"})).await;
                test.outboard.get_session(started["child"].as_str().unwrap()).await.unwrap()
            }
        };
        let call = waiting_call(&session).await;
        session.sandbox().await.unwrap().sleep().await.unwrap();
        event(&root, json!({"type": "warning", "code": "sandbox_state_lost"})).await;
        let next_request = test.model.request_count();
        session.answer(&call, Reply::approve()).await.unwrap();
        turn_end(&root, 1).await;

        let request = test.model.requests()[next_request].json().to_string();
        let notice = request.split_once("<notice>The sandbox went to sleep").unwrap().1;
        assert!(notice.contains("sleep 601") && notice.contains("/tmp/plan"), "{notice}");
        let output = &outputs(&session).await[0];
        let spill = output.split_once("All of it is in ").unwrap().1.split(']').next().unwrap();
        assert!(read(&session, spill).await.ends_with("\n100000\n"));
    }
    test.finish().await;
}
