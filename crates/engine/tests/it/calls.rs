//! The order of calls, calls that must not run, and calls that wait.

use outboard_engine::{
    Answer as Verdict, AnswerError, EndReason, Entry, Gate, Inbound, Input, Status, WaitingOn,
};
use outboard_models::ToolResult;
use outboard_testkit::{Answer, Api};
use serde_json::json;

use crate::rig::{Rig, calling, calls};

#[test]
fn reads_run_side_by_side_and_nothing_overtakes_a_write() {
    let mut rig = calling(&["read", "read", "write", "read", "read"]);
    assert_eq!(rig.running(), [0, 1]);
    let (call, _) = rig.running.pop_last().unwrap();
    rig.handle(Input::CallFinished { call, result: ToolResult::text("b") });
    assert_eq!(rig.running(), [0]);
    rig.finish("a");
    assert_eq!(rig.running(), [2]);
    rig.finish("c");
    assert_eq!(rig.running(), [3, 4]);
    rig.finish("d");
    rig.finish("e");
    assert_eq!(rig.results(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn repeated_and_missing_provider_ids_do_not_mix_up_calls() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.say("go");
        for ids in [["call_0", "call_0"], ["call_0", ""]] {
            rig.reply(ids.iter().fold(Answer::reasoning("Both."), |reply, id| {
                reply.and_call("read", json!({})).with_id(id)
            }));
            rig.finish("one");
            rig.finish("two");
            assert_eq!(rig.results(), ["one", "two"]);
        }
    }
}

#[test]
fn calls_that_cannot_run_get_errors_that_teach_while_the_others_run() {
    let mut rig = Rig::new(Api::Chat);
    rig.say("go");
    rig.reply(
        calls(&["bash", "wipe"])
            .and_raw_call("exec", r#"{"command":"rm -r build/tm"#)
            .and_call("read", json!({})),
    );
    assert!(rig.waking.is_empty());
    rig.finish("fine");
    let expected = ["The tools are: read, write", "deny", "not valid JSON", "fine"];
    assert!(
        rig.results().iter().zip(expected).all(|(result, word)| result.contains(word)),
        "{:?}",
        rig.results()
    );
    assert_eq!(rig.sees().calls()[2].input, json!({}));
}

#[test]
fn the_last_call_of_a_cut_off_reply_never_runs_even_if_it_parses() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("go");
    rig.reply(calls(&["write", "write"]).length());
    rig.finish("whole");
    assert!(rig.results()[1].contains("Send less at once"));
}

#[test]
fn three_replies_in_a_row_with_only_broken_calls_end_the_turn() {
    let broken = || Answer::raw_call("write", "{oops");
    let mut rig = Rig::new(Api::Responses);
    rig.say("go");
    rig.reply(broken());
    rig.reply(broken());
    rig.reply(calls(&["read"]));
    rig.finish("a good call starts the count again");
    rig.reply(broken());
    rig.reply(calls(&["bash"]));
    rig.crash();
    rig.reply(broken());
    assert_eq!(rig.ending(), (EndReason::Error, "invalid_tool_calls"));
    rig.goes_on();
}

#[test]
fn a_tool_that_the_host_no_longer_has_is_refused() {
    let mut rig = Rig::new(Api::Messages);
    rig.configure(|settings| settings.rules.clear());
    rig.say("go");
    rig.reply(calls(&["exec"]));
    assert!(rig.results()[0].contains("not available"));
}

#[test]
fn an_approval_outlasts_restarts_and_runs_its_call_once() {
    let mut rig = calling(&["deploy", "read"]);
    rig.say("steering waits too");
    rig.crash();
    assert_eq!((rig.engine.status(), rig.waking.len(), rig.running.len()), (Status::Waiting, 0, 0));

    let call = rig.answer(Verdict::Result(ToolResult::text("forged")));
    assert_eq!(
        rig.engine.check_answer(call, &Verdict::Result(ToolResult::default())),
        Err(AnswerError::NeedsApproval)
    );
    rig.answer(Verdict::Approve);
    assert_eq!(rig.engine.check_answer(call, &Verdict::Approve), Err(AnswerError::NotWaiting));
    rig.send(Inbound::Answer { call, answer: Verdict::Deny { reason: None } });
    rig.crash();
    rig.wake();
    rig.finish("deployed");
    rig.finish("read");
    assert_eq!(
        (rig.results(), rig.sees().last_user_text()),
        (vec!["deployed", "read"], "steering waits too")
    );
    assert_eq!(rig.count(|entry| matches!(entry, Entry::CallWaiting { .. })), 1);
}

#[test]
fn a_denial_tells_the_model_why_and_wakes_nothing() {
    let mut rig = calling(&["deploy"]);
    rig.answer(Verdict::Deny { reason: Some("not on a Friday".into()) });
    assert!(rig.results()[0].contains("not on a Friday") && rig.waking.is_empty());
}

#[test]
fn a_changed_rule_settles_a_call_that_waits() {
    for (gate, wakes) in [(Gate::Allow, 1), (Gate::Deny, 0)] {
        let mut rig = calling(&["deploy"]);
        rig.configure(|settings| settings.rules.get_mut("deploy").unwrap().gate = gate);
        assert_eq!((rig.engine.waiting_calls().count(), rig.waking.len()), (0, wakes));
    }
}

#[test]
fn a_tool_that_is_denied_while_its_sandbox_wakes_does_not_run() {
    let mut rig = calling(&["exec"]);
    rig.configure(|settings| settings.rules.get_mut("exec").unwrap().gate = Gate::Deny);
    rig.wake();
    assert!(rig.running.is_empty() && rig.results()[0].contains("deny"));
}

#[test]
fn client_calls_wait_side_by_side_and_the_session_parks_when_nothing_else_runs() {
    let mut rig = calling(&["pick", "pick", "read"]);
    assert_eq!((rig.engine.waiting_calls().count(), rig.engine.status()), (2, Status::Running));
    rig.finish("read");
    assert_eq!(rig.engine.status(), Status::Waiting);
    let call = rig.answer(Verdict::Approve);
    assert_eq!(rig.engine.check_answer(call, &Verdict::Approve), Err(AnswerError::NeedsResult));
    for colour in ["red", "blue"] {
        rig.answer(Verdict::Result(ToolResult::text(colour)));
    }
    assert_eq!(rig.results(), ["red", "blue", "read"]);
}

#[test]
fn a_client_tool_can_need_approval_first() {
    let mut rig = Rig::new(Api::Messages);
    rig.configure(|settings| settings.rules.get_mut("pick").unwrap().gate = Gate::Ask);
    rig.say("go");
    rig.reply(calls(&["pick"]));
    rig.answer(Verdict::Approve);
    assert_eq!(
        rig.engine.waiting_calls().map(|call| call.on).collect::<Vec<_>>(),
        [WaitingOn::Client]
    );
}

#[test]
fn a_sandbox_that_fails_to_wake_gives_the_call_its_error() {
    let mut rig = calling(&["exec"]);
    let call = rig.waking.pop_first().unwrap();
    rig.handle(Input::CallFinished { call, result: ToolResult::error("no such image") });
    assert_eq!(rig.results(), ["no such image"]);
    assert_eq!(rig.count(|entry| matches!(entry, Entry::CallStarted { .. })), 0);
}
