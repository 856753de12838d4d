//! Notices and observations.

use outboard_engine::{Entry, Inbound, Input, Notice, Observation, SUMMARY_OPENING, Status};
use outboard_testkit::{Answer, Api};

use crate::host::{TestHost, calls};

pub(crate) fn notice(key: &str, text: &str, standing: bool) -> Input {
    Input::Notice(Notice { key: Some(key.into()), text: text.into(), standing })
}

pub(crate) fn started(process: &str) -> Observation {
    Observation::ProcessStarted { process: process.into(), command: format!("serve {process}") }
}

pub(crate) fn exited(process: &str) -> Observation {
    Observation::ProcessExited {
        process: process.into(),
        command: format!("serve {process}"),
        exit_code: Some(3),
    }
}

#[test]
fn notices_start_no_turn_outlast_a_restart_and_come_before_the_message() {
    let mut host = TestHost::new(Api::Messages);
    for date in ["Monday", "Tuesday", "Tuesday"] {
        host.handle(notice("date", date, true));
    }
    host.crash();
    assert_eq!((host.engine.status(), host.engine.standing_notices().count()), (Status::Idle, 1));
    host.chat("hello", "Hi.");
    host.handle(notice("date", "Tuesday", true));
    host.chat("again", "Hi.");
    host.handle(notice("date", "Wednesday", true));
    host.say("and again");
    assert_eq!(host.sees().user_texts(), ["Tuesday", "hello", "again", "Wednesday", "and again"]);
    assert_eq!(host.sees().assistant_texts(), ["Hi.", "Hi."]);
}

#[test]
fn an_exit_is_journaled_at_once_and_told_once_at_the_next_step() {
    let mut host = TestHost::new(Api::Messages);
    host.say("go");
    host.send(Inbound::Observed(exited("p1")));
    host.send(Inbound::Observed(exited("p1")));
    assert_eq!((host.count(|entry| matches!(entry, Entry::Observed(_))), host.inbox.len()), (1, 0));
    host.reply(calls(&["read"]));
    host.finish("ok");
    assert_eq!(host.sees().user_texts().len(), 2);
    assert!(host.sees().asks("p1 exited with code 3"));

    host.handle(Input::Observed(exited("p2")));
    host.reply(Answer::text("Done."));
    host.handle(Input::Observed(Observation::SandboxState { state: "lost".into() }));
    assert_eq!((host.engine.status(), host.engine.sandbox_state()), (Status::Idle, Some("lost")));
    host.say("next");
    assert!(host.sees().asks("p2 exited") && host.sees().asks("sandbox was lost"));
}

#[test]
fn a_start_that_is_reported_again_is_journaled_once() {
    let mut host = TestHost::new(Api::Messages);
    for observation in [started("p1"), started("p1"), started("p2")] {
        host.handle(Input::Observed(observation));
    }
    assert_eq!(host.count(|entry| matches!(entry, Entry::Observed(_))), 2);
}

#[test]
fn a_process_ends_with_its_sandbox_although_nobody_says_so() {
    let mut host = TestHost::new(Api::Messages);
    let asleep = Observation::SandboxState { state: "asleep".into() };
    for observation in [started("p1"), asleep, exited("p1")] {
        host.handle(Input::Observed(observation));
    }
    let is_exit =
        |entry: &Entry| matches!(entry, Entry::Observed(Observation::ProcessExited { .. }));
    assert_eq!(host.count(is_exit), 1);
    host.say("next");
    assert!(host.sees().asks("p1 was ended"));
}

#[test]
fn standing_notices_and_running_processes_are_carried_over_a_compaction() {
    let mut host = TestHost::new(Api::Messages);
    host.handle(notice("rules", "Use tabs.", true));
    host.handle(notice("tip", "It may rain.", false));
    for observation in [started("p1"), started("p2"), exited("p1")] {
        host.handle(Input::Observed(observation));
    }
    host.chat("hello", "Hi.");
    host.send(Inbound::Compact);
    host.handle(notice("late", "Use spaces in YAML.", true));
    host.reply(Answer::text("They said hello."));
    host.crash();

    host.say("next");
    let texts = host.sees().user_texts();
    assert_eq!([texts[0], texts[texts.len() - 2]], ["Use tabs.", "Use spaces in YAML."]);
    assert!(
        texts[1].starts_with(SUMMARY_OPENING)
            && texts[1].contains("serve p2")
            && !texts[1].contains("serve p1")
    );
    assert_eq!(texts.iter().filter(|text| text.starts_with("Use ")).count(), 2);
}
