//! The order of calls, calls that must not run, and calls that wait.

use outboard_engine::{
    Answer as Verdict, AnswerError, EndReason, Entry, Gate, Inbound, Input, Status, WaitingOn,
};
use outboard_models::ToolResult;
use outboard_testkit::{Answer, Api};
use serde_json::json;

use crate::host::{TestHost, calling, calls};

#[test]
fn reads_run_side_by_side_and_nothing_overtakes_a_write() {
    let mut host = calling(&["read", "read", "write", "read", "read"]);
    assert_eq!(host.running(), [0, 1]);
    let (call, _) = host.running.pop_last().unwrap();
    host.handle(Input::CallFinished { call, result: ToolResult::text("b") });
    assert_eq!(host.running(), [0]);
    host.finish("a");
    assert_eq!(host.running(), [2]);
    host.finish("c");
    assert_eq!(host.running(), [3, 4]);
    host.finish("d");
    host.finish("e");
    assert_eq!(host.results(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn repeated_and_missing_provider_ids_do_not_mix_up_calls() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.say("go");
        for ids in [["call_0", "call_0"], ["call_0", ""]] {
            host.reply(ids.iter().fold(Answer::reasoning("Both."), |reply, id| {
                reply.and_call("read", json!({})).with_id(id)
            }));
            host.finish("one");
            host.finish("two");
            assert_eq!(host.results(), ["one", "two"]);
        }
    }
}

#[test]
fn calls_that_cannot_run_get_errors_that_teach_while_the_others_run() {
    let mut host = TestHost::new(Api::Chat);
    host.say("go");
    host.reply(
        calls(&["bash", "wipe"])
            .and_raw_call("exec", r#"{"command":"rm -r build/tm"#)
            .and_call("read", json!({})),
    );
    assert!(host.waking.is_empty());
    host.finish("fine");
    let expected = ["The tools are: read, write", "deny", "not valid JSON", "fine"];
    assert!(
        host.results().iter().zip(expected).all(|(result, word)| result.contains(word)),
        "{:?}",
        host.results()
    );
    assert_eq!(host.sees().calls()[2].input, json!({}));
}

#[test]
fn the_last_call_of_a_cut_off_reply_never_runs_even_if_it_parses() {
    let mut host = TestHost::new(Api::Messages);
    host.say("go");
    host.reply(calls(&["write", "write"]).length());
    host.finish("whole");
    assert!(host.results()[1].contains("Send less at once"));
}

#[test]
fn three_replies_in_a_row_with_only_broken_calls_end_the_turn() {
    let broken = || Answer::raw_call("write", "{oops");
    let mut host = TestHost::new(Api::Responses);
    host.say("go");
    host.reply(broken());
    host.reply(broken());
    host.reply(calls(&["read"]));
    host.finish("a good call starts the count again");
    host.reply(broken());
    host.reply(calls(&["bash"]));
    host.crash();
    host.reply(broken());
    assert_eq!(host.ending(), (EndReason::Error, "invalid_tool_calls"));
    host.goes_on();
}

#[test]
fn a_tool_that_the_host_no_longer_has_is_refused() {
    let mut host = TestHost::new(Api::Messages);
    host.configure(|settings| settings.rules.clear());
    host.say("go");
    host.reply(calls(&["exec"]));
    assert!(host.results()[0].contains("not available"));
}

#[test]
fn an_approval_outlasts_restarts_and_runs_its_call_once() {
    let mut host = calling(&["deploy", "read"]);
    host.say("steering waits too");
    host.crash();
    assert_eq!(
        (host.engine.status(), host.waking.len(), host.running.len()),
        (Status::Waiting, 0, 0)
    );

    let call = host.answer(Verdict::Result(ToolResult::text("forged")));
    assert_eq!(
        host.engine.check_answer(call, &Verdict::Result(ToolResult::default())),
        Err(AnswerError::NeedsApproval)
    );
    host.answer(Verdict::Approve);
    assert_eq!(host.engine.check_answer(call, &Verdict::Approve), Err(AnswerError::NotWaiting));
    host.send(Inbound::Answer { call, answer: Verdict::Deny { reason: None } });
    host.crash();
    host.wake();
    host.finish("deployed");
    host.finish("read");
    assert_eq!(
        (host.results(), host.sees().last_user_text()),
        (vec!["deployed", "read"], "steering waits too")
    );
    assert_eq!(host.count(|entry| matches!(entry, Entry::CallWaiting { .. })), 1);
}

#[test]
fn a_denial_tells_the_model_why_and_wakes_nothing() {
    let mut host = calling(&["deploy"]);
    host.answer(Verdict::Deny { reason: Some("not on a Friday".into()) });
    assert!(host.results()[0].contains("not on a Friday") && host.waking.is_empty());
}

#[test]
fn a_changed_rule_decides_a_call_that_waits() {
    for (gate, wakes) in [(Gate::Allow, 1), (Gate::Deny, 0)] {
        let mut host = calling(&["deploy"]);
        host.configure(|settings| settings.rules.get_mut("deploy").unwrap().gate = gate);
        assert_eq!((host.engine.waiting_calls().count(), host.waking.len()), (0, wakes));
    }
}

#[test]
fn a_tool_that_is_denied_while_its_sandbox_wakes_does_not_run() {
    let mut host = calling(&["exec"]);
    host.configure(|settings| settings.rules.get_mut("exec").unwrap().gate = Gate::Deny);
    host.wake();
    assert!(host.running.is_empty() && host.results()[0].contains("deny"));
}

#[test]
fn client_calls_wait_side_by_side_and_the_session_parks_when_nothing_else_runs() {
    let mut host = calling(&["pick", "pick", "read"]);
    assert_eq!((host.engine.waiting_calls().count(), host.engine.status()), (2, Status::Running));
    host.finish("read");
    assert_eq!(host.engine.status(), Status::Waiting);
    let call = host.answer(Verdict::Approve);
    assert_eq!(host.engine.check_answer(call, &Verdict::Approve), Err(AnswerError::NeedsResult));
    for colour in ["red", "blue"] {
        host.answer(Verdict::Result(ToolResult::text(colour)));
    }
    assert_eq!(host.results(), ["red", "blue", "read"]);
}

#[test]
fn a_client_tool_can_need_approval_first() {
    let mut host = TestHost::new(Api::Messages);
    host.configure(|settings| settings.rules.get_mut("pick").unwrap().gate = Gate::Ask);
    host.say("go");
    host.reply(calls(&["pick"]));
    host.answer(Verdict::Approve);
    assert_eq!(
        host.engine.waiting_calls().map(|call| call.on).collect::<Vec<_>>(),
        [WaitingOn::Client]
    );
}

#[test]
fn a_sandbox_that_fails_to_wake_gives_the_call_its_error() {
    let mut host = calling(&["exec"]);
    let call = host.waking.pop_first().unwrap();
    host.handle(Input::CallFinished { call, result: ToolResult::error("no such image") });
    assert_eq!(host.results(), ["no such image"]);
    assert_eq!(host.count(|entry| matches!(entry, Entry::CallStarted { .. })), 0);
}
