//! The host's checks of calls, across crashes.

use outboard_engine::{Answer, CallCheck, CallId, Checked, Entry, Inbound, Input, Status};
use outboard_testkit::Api;
use serde_json::json;

use crate::host::*;

fn checking(tool: &str) -> (TestHost, CallId) {
    let mut host = TestHost::with(model(Api::Messages), |settings| settings.checks_calls = true);
    host.say("go");
    host.reply(calls(&[tool]));
    let call = host.checking.pop_first().unwrap();
    (host, call)
}

fn changed(checked: Checked) -> CallCheck {
    CallCheck::Passed { checked, input: Some(json!({"safe": true})) }
}

#[test]
fn a_call_is_checked_again_after_a_crash_only_if_the_decision_was_not_journaled() {
    let (mut host, call) = checking("write");
    host.slow_disk = true;
    host.handle(Input::CallChecked { call, check: changed(Checked::Allow) });
    host.slow_disk = false;
    host.crash();
    assert!(host.running.is_empty() && host.checking.remove(&call));

    host.handle(Input::CallChecked { call, check: changed(Checked::Allow) });
    host.crash();
    assert!(host.running[&call] && host.checking.is_empty());
    let is_changed = |entry: &Entry| matches!(entry, Entry::CallStarted { input: Some(input), .. } if input["safe"] == true);
    assert_eq!(host.count(is_changed), 1);
}

#[test]
fn a_call_that_a_check_asked_about_waits_even_under_a_host_without_checks() {
    let (mut host, call) = checking("write");
    host.handle(Input::CallChecked { call, check: changed(Checked::Ask) });
    host.settings.checks_calls = false;
    host.crash();
    assert_eq!(host.engine.status(), Status::Waiting);
    assert_eq!(host.engine.waiting_calls().next().unwrap().input, &json!({"safe": true}));
    host.send(Inbound::Answer { call, answer: Answer::Approve });
    assert!(host.running.contains_key(&call));
}

#[test]
fn a_call_that_was_approved_unchecked_is_still_checked_and_cannot_be_changed() {
    let mut host = calling(&["deploy"]);
    let call = host.engine.waiting_calls().next().unwrap().call;
    host.configure(|settings| settings.checks_calls = true);
    host.send(Inbound::Answer { call, answer: Answer::Approve });
    assert!(host.waking.is_empty() && host.checking.remove(&call));
    host.handle(Input::CallChecked { call, check: changed(Checked::Allow) });
    assert_eq!(
        host.count(|entry| matches!(entry, Entry::CallFinished { result, .. } if result.is_error)),
        1
    );
    assert!(host.waking.is_empty());
}

#[test]
fn a_decision_that_comes_after_a_cancel_starts_nothing() {
    let (mut host, call) = checking("write");
    host.send(Inbound::Cancel);
    host.handle(Input::CallChecked { call, check: changed(Checked::Allow) });
    assert!(host.running.is_empty() && host.engine.status() == Status::Idle);
}
