//! Notices and observations.

use outboard_engine::{Entry, Inbound, Input, Notice, Observation, SUMMARY_OPENING, Status};
use outboard_testkit::{Answer, Api};

use crate::rig::{Rig, calls};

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
    let mut rig = Rig::new(Api::Messages);
    for date in ["Monday", "Tuesday", "Tuesday"] {
        rig.handle(notice("date", date, true));
    }
    rig.crash();
    assert_eq!((rig.engine.status(), rig.engine.standing_notices().count()), (Status::Idle, 1));
    rig.chat("hello", "Hi.");
    rig.handle(notice("date", "Tuesday", true));
    rig.chat("again", "Hi.");
    rig.handle(notice("date", "Wednesday", true));
    rig.say("and again");
    assert_eq!(rig.sees().user_texts(), ["Tuesday", "hello", "again", "Wednesday", "and again"]);
    assert_eq!(rig.sees().assistant_texts(), ["Hi.", "Hi."]);
}

#[test]
fn an_exit_is_journaled_at_once_and_told_once_at_the_next_step() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("go");
    rig.send(Inbound::Observed(exited("p1")));
    rig.send(Inbound::Observed(exited("p1")));
    assert_eq!((rig.count(|entry| matches!(entry, Entry::Observed(_))), rig.inbox.len()), (1, 0));
    rig.reply(calls(&["read"]));
    rig.finish("ok");
    assert_eq!(rig.sees().user_texts().len(), 2);
    assert!(rig.sees().asks("p1 exited with code 3"));

    rig.handle(Input::Observed(exited("p2")));
    rig.reply(Answer::text("Done."));
    rig.handle(Input::Observed(Observation::SandboxState { state: "lost".into() }));
    assert_eq!((rig.engine.status(), rig.engine.sandbox_state()), (Status::Idle, Some("lost")));
    rig.say("next");
    assert!(rig.sees().asks("p2 exited") && rig.sees().asks("sandbox was lost"));
}

#[test]
fn a_start_that_is_reported_again_is_journaled_once() {
    let mut rig = Rig::new(Api::Messages);
    for observation in [started("p1"), started("p1"), started("p2")] {
        rig.handle(Input::Observed(observation));
    }
    assert_eq!(rig.count(|entry| matches!(entry, Entry::Observed(_))), 2);
}

#[test]
fn a_process_ends_with_its_sandbox_although_nobody_says_so() {
    let mut rig = Rig::new(Api::Messages);
    let asleep = Observation::SandboxState { state: "asleep".into() };
    for observation in [started("p1"), asleep, exited("p1")] {
        rig.handle(Input::Observed(observation));
    }
    let is_exit =
        |entry: &Entry| matches!(entry, Entry::Observed(Observation::ProcessExited { .. }));
    assert_eq!(rig.count(is_exit), 1);
    rig.say("next");
    assert!(rig.sees().asks("p1 was ended"));
}

#[test]
fn standing_notices_and_running_processes_are_carried_over_a_compaction() {
    let mut rig = Rig::new(Api::Messages);
    rig.handle(notice("rules", "Use tabs.", true));
    rig.handle(notice("tip", "It may rain.", false));
    for observation in [started("p1"), started("p2"), exited("p1")] {
        rig.handle(Input::Observed(observation));
    }
    rig.chat("hello", "Hi.");
    rig.send(Inbound::Compact);
    rig.handle(notice("late", "Use spaces in YAML.", true));
    rig.reply(Answer::text("They said hello."));
    rig.crash();

    rig.say("next");
    let texts = rig.sees().user_texts();
    assert_eq!([texts[0], texts[texts.len() - 2]], ["Use tabs.", "Use spaces in YAML."]);
    assert!(
        texts[1].starts_with(SUMMARY_OPENING)
            && texts[1].contains("serve p2")
            && !texts[1].contains("serve p1")
    );
    assert_eq!(texts.iter().filter(|text| text.starts_with("Use ")).count(), 2);
}
