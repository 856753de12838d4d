use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use outboard::hooks::{Decision, RequestDecision, ToolRequest, ToolResponse};
use outboard::{Answer as Reply, Builder, ClientTool, ErrorCode, Harness, Hooks, Status};
use outboard_testkit::{Answer, ModelServer, Steps};
use serde_json::{Value, json};

use crate::test_env::*;

async fn hooked(
    steps: impl IntoIterator<Item = Answer>,
    configure: fn(Builder) -> Builder,
) -> TestEnv {
    TestEnv::with(ModelServer::start(Steps::new().on("go", steps)).await, configure).await
}

async fn shout(_: ToolRequest, mut response: ToolResponse) -> ToolResponse {
    response.output = response.output.to_uppercase();
    response
}

#[tokio::test]
async fn a_call_that_a_hook_denies_fails_on_or_stalls_on_starts_no_sandbox() {
    let calls = [exec("deny"), exec("panic"), exec("stall"), exec("junk"), Answer::text("ok")];
    let test = hooked(calls, |builder| {
        let decide = async |call: ToolRequest| match call.input["command"].as_str().unwrap() {
            "deny" => Decision::Deny("not today".into()),
            "panic" => panic!("a private detail"),
            "stall" => std::future::pending().await,
            _ => Decision::Change(json!("ls")),
        };
        builder.hooks(Hooks::new().before_tool(decide).timeout(Duration::from_millis(50)))
    })
    .await;
    let session = test.session(agent()).await;
    assert_eq!(soon(session.ask("go")).await.unwrap(), "ok");
    let outputs = outputs(&session).await;
    assert_eq!(outputs.len(), 4);
    for (output, why) in
        outputs.iter().zip(["not today", "hook failed", "took longer", "not a JSON object"])
    {
        assert!(
            output.contains(why)
                && output.contains("nothing was run")
                && !output.contains("private"),
            "{output}"
        );
    }
    assert_eq!(states(&session).await, [] as [Value; 0]);
    test.finish().await;
}

#[tokio::test]
async fn a_changed_call_is_what_is_approved_and_rejoined_and_it_is_checked_and_run_once() {
    static CHECKS: AtomicUsize = AtomicUsize::new(0);
    let mut test = hooked([exec("touch original"), Answer::echo()], |builder| {
        let change = async |_| {
            CHECKS.fetch_add(1, SeqCst);
            Decision::Change(json!({"command": format!("{}; echo done", held("changed"))}))
        };
        builder.hooks(
            Hooks::new().before_tool(change).before_tool(async |_| Decision::Ask).after_tool(shout),
        )
    })
    .await;
    let session = test.session(agent()).await;
    session.send("go").await.unwrap();
    let waiting = event(&session, json!({"type": "tool.waiting", "on": "approval"})).await;
    assert!(waiting["input"]["command"].as_str().unwrap().contains("changed.runs"));

    let session = test.restart(&session).await;
    assert_eq!(session.wait().await.unwrap().status, Status::Waiting);
    session.answer(waiting["call"].as_str().unwrap(), Reply::approve()).await.unwrap();
    until_held(&session, "changed").await;
    let session = test.restart(&session).await;
    let_go(&session, "changed").await;
    turn_end(&session, 1).await;
    assert!(outputs(&session).await[0].contains("DONE"));
    assert_eq!(all(&session, "tool.started").await[0]["input"], waiting["input"]);
    assert_eq!((read(&session, "changed.runs").await.as_str(), CHECKS.load(SeqCst)), ("x\n", 1));
    assert!(session.sandbox().await.unwrap().read_text("original").await.is_err());
    test.finish().await;
}

#[tokio::test]
async fn the_start_of_a_call_shows_its_input_only_if_a_hook_changed_it() {
    let test = hooked([exec("echo old"), exec("echo same"), Answer::text("ok")], |builder| {
        let change = async |call: ToolRequest| {
            let input = call.input.to_string().replace("old", "new");
            Decision::Change(serde_json::from_str(&input).unwrap())
        };
        builder.hooks(Hooks::new().before_tool(change))
    })
    .await;
    let session = test.session(agent()).await;
    soon(session.ask("go")).await.unwrap();
    let started = all(&session, "tool.started").await;
    assert_eq!(started[0]["input"]["command"], "echo new");
    assert_eq!(started[1].get("input"), None);
    assert!(outputs(&session).await[0].contains("new"));
    test.finish().await;
}

#[tokio::test]
async fn a_cancel_does_not_wait_for_a_hook() {
    static CHECKING: tokio::sync::Notify = tokio::sync::Notify::const_new();
    let test = hooked([exec("ls")], |builder| {
        let stall = async |_| {
            CHECKING.notify_one();
            std::future::pending().await
        };
        builder.hooks(Hooks::new().before_tool(stall).timeout(Duration::from_secs(3600)))
    })
    .await;
    let session = test.session(agent()).await;
    session.send("go").await.unwrap();
    soon(CHECKING.notified()).await;
    session.cancel().await.unwrap();
    assert_eq!(turn_end(&session, 1).await["reason"], "cancelled");
    assert!(outputs(&session).await[0].contains("nothing was run"));
    test.finish().await;
}

#[tokio::test]
async fn hooks_see_the_calls_of_subagents_their_reports_and_the_results_of_clients() {
    let steps = Steps::new().on("look around", [exec("ls"), Answer::text("nothing")]).on(
        "go",
        [
            Answer::call("subagent", json!({"task": "look around"})),
            Answer::call("locate", json!({})),
            Answer::text("ok"),
        ],
    );
    let test = TestEnv::with(ModelServer::start(steps).await, |builder| {
        let decide = async |call: ToolRequest| match call.session == call.root {
            true => Decision::Allow,
            false => Decision::Deny("subagents only read".into()),
        };
        builder.hooks(Hooks::new().before_tool(decide).after_tool(shout))
    })
    .await;
    let session = test
        .session(agent().client_tool(ClientTool::new("locate", "", json!({"type": "object"}))))
        .await;
    session.send("go").await.unwrap();
    let waiting = event(&session, json!({"type": "tool.waiting"})).await;
    session.answer(waiting["call"].as_str().unwrap(), Reply::output("leeds")).await.unwrap();
    turn_end(&session, 1).await;
    assert_eq!(outputs(&session).await, ["NOTHING", "LEEDS"]);
    let child = event(&session, json!({"type": "subagent.started"})).await;
    let child = test.outboard.get_session(child["child"].as_str().unwrap()).await.unwrap();
    assert!(outputs(&child).await[0].contains("subagents only read"));
    test.finish().await;
}

#[tokio::test]
async fn a_result_is_withheld_if_its_hook_fails() {
    let test = hooked([exec("echo $((6 * 7))"), Answer::echo()], |builder| {
        builder.hooks(Hooks::new().after_tool(async |_, _| panic!("a bug")))
    })
    .await;
    let answer = soon(test.session(agent()).await.ask("go")).await.unwrap();
    assert!(answer.contains("withheld") && !answer.contains("42"), "{answer}");
    test.finish().await;
}

#[tokio::test]
async fn a_request_can_be_refused_noted_and_limited_and_still_extends_the_last() {
    let test = hooked([Answer::call("process_list", json!({})), Answer::text("ok")], |builder| {
        let hooks = Hooks::new()
            .before_model(async |request| match request.body() {
                body if body.contains("forbidden") => RequestDecision::Refuse("a bad word".into()),
                _ if request.purpose == "summary" => panic!("a bug"),
                _ => RequestDecision::AddNote("Be kind.".into()),
            })
            .before_model(async |_| RequestDecision::LimitOutput(777));
        builder.hooks(hooks)
    })
    .await;
    let session = test.session(agent()).await;
    assert_eq!(soon(session.ask("go")).await.unwrap(), "ok");
    let [first, second] = &test.model.requests()[..] else { panic!("two steps were expected") };
    let (first, second) = (&first.conversation, &second.conversation);
    assert!(first.mentions("Be kind.") && second.extends(first));
    assert_eq!(second.user_texts().iter().filter(|text| text.contains("Be kind.")).count(), 1);
    assert_eq!(second.max_output, Some(777));

    session.compact().await.unwrap();
    let failed = event(&session, json!({"type": "context.compaction_failed"})).await;
    assert_eq!(failed["error"]["code"], "hook_failed");
    let refusal = soon(session.ask("forbidden")).await.unwrap_err();
    assert!(
        refusal.error_code() == ErrorCode::HookRefused
            && refusal.to_string().contains("a bad word")
    );
    assert_eq!(test.model.requests().len(), 2);
    test.finish().await;
}

#[cfg(feature = "fx")]
#[tokio::test]
async fn hooks_see_the_calls_and_requests_of_fx() {
    let test = hooked([exec("ls"), Answer::echo()], |builder| {
        let hooks = Hooks::new()
            .before_tool(async |_| Decision::Deny("not today".into()))
            .before_model(async |_| RequestDecision::LimitOutput(777));
        builder.fx_module(outboard_testkit::FxStandIn::New.path()).hooks(hooks)
    })
    .await;
    let answer = soon(test.session(agent().harness(Harness::Fx)).await.ask("go")).await.unwrap();
    assert!(answer.contains("not today"), "{answer}");
    assert_eq!(test.model.last_request().conversation.max_output, Some(777));
    test.finish().await;
}

#[tokio::test]
async fn a_harness_that_would_bypass_hooks_is_refused_in_new_and_stored_sessions() {
    let mut test = hooked([], |builder| builder).await;
    // With a mount of its own under /harness, the session is made without looking for the program.
    let programs = tempfile::tempdir().unwrap();
    let sandbox = outboard::sandbox::SandboxConfig::default().mount(programs.path(), "/harness");
    let claude = agent().harness(Harness::ClaudeCode).sandbox(sandbox);
    let stored = test.session(claude.clone()).await;
    test.outboard.close().await;

    let hooks = Hooks::new().before_tool(async |_| Decision::Allow);
    test.outboard = outboard::Outboard::builder(test.data())
        .variables(test.model.env())
        .hooks(hooks)
        .open()
        .await
        .unwrap();
    let stored = test.outboard.get_session(stored.id()).await.unwrap();
    for refusal in
        [test.outboard.session(claude).await.unwrap_err(), stored.send("go").await.unwrap_err()]
    {
        assert!(
            refusal.error_code() == ErrorCode::Unsupported && refusal.to_string().contains("hooks"),
            "{refusal}"
        );
    }
    test.finish().await;
}
