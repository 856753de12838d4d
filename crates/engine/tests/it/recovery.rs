//! Crashes, cancels and a host that fails.

use outboard_engine::{Corrupt, EndReason, Engine, Entry, Inbound, Input, Status, WhenBusy};
use outboard_models::{Block, Reply, ToolResult};
use outboard_testkit::{Answer, Api};

use crate::rig::{Rig, calling, calls, message, picture, pixel};

#[test]
fn after_a_crash_results_are_kept_started_calls_are_resumed_and_the_rest_run() {
    let mut rig = calling(&["write", "write", "write"]);
    rig.finish("a");
    rig.crash();
    assert_eq!(rig.engine.step(), 1);
    assert_eq!(
        rig.running.iter().map(|(call, resumed)| (call.index(), *resumed)).collect::<Vec<_>>(),
        [(1, true)]
    );
    rig.finish("outcome unknown");
    assert_eq!(rig.running.values().collect::<Vec<_>>(), [&false]);
    rig.finish("c");
    assert_eq!(rig.results(), ["a", "outcome unknown", "c"]);
}

#[test]
fn a_restart_sends_the_same_bytes_with_the_same_image() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.send(picture("look", pixel()));
        rig.reply(calls(&["read"]));
        rig.finish("ok");
        let before = rig.request.as_ref().unwrap().body.clone();
        rig.crash();
        assert_eq!(rig.request.as_ref().unwrap().body, before);
        assert_eq!(rig.sees().images().len(), 1);
    }
}

#[test]
fn a_cancel_keeps_partial_output_and_the_next_message_follows_the_results() {
    let mut rig = calling(&["write", "write"]);
    rig.send(Inbound::Cancel);
    rig.say("next");
    assert_eq!((rig.aborted.len(), rig.engine.status()), (1, Status::Running));
    rig.finish("half");
    assert_eq!(
        rig.count(|entry| matches!(entry, Entry::TurnEnded { reason: EndReason::Cancelled, .. })),
        1
    );
    assert!(rig.results()[0] == "half" && rig.results()[1].contains("nothing was run"));
    assert_eq!((rig.engine.turn(), rig.sees().last_user_text()), (2, "next"));
}

#[test]
fn a_hung_call_cannot_hold_up_a_cancel_and_its_late_result_is_dropped() {
    let mut rig = calling(&["write"]);
    rig.send(Inbound::Cancel);
    rig.wait();
    assert_eq!((rig.ending(), rig.engine.deadline()), ((EndReason::Cancelled, ""), None));
    rig.say("next");
    rig.finish("late");
    rig.crash();
    assert!(rig.results()[0].contains("outcome is unknown") && !rig.sees().mentions("late"));
}

#[test]
fn a_cancel_survives_a_crash() {
    let mut rig = calling(&["write"]);
    rig.send(Inbound::Cancel);
    rig.crash();
    assert!(rig.aborted.iter().eq(rig.running.keys()));
    rig.finish("interrupted");
    assert_eq!(rig.ending(), (EndReason::Cancelled, ""));
}

#[test]
fn a_cancel_ends_at_once_a_turn_that_streams_retries_wakes_or_waits() {
    for answer in
        [None, Some(Answer::status(503)), Some(calls(&["exec"])), Some(calls(&["pick", "deploy"]))]
    {
        let mut rig = Rig::new(Api::Messages);
        rig.say("go");
        let request = rig.request.as_ref().unwrap().id;
        answer.into_iter().for_each(|answer| rig.reply(answer));
        rig.send(Inbound::Cancel);
        assert_eq!((rig.ending(), rig.engine.deadline()), ((EndReason::Cancelled, ""), None));

        rig.say("next");
        let records = rig.journal.len();
        let late = Reply::new(rig.engine.model(), vec![Block::text("late")]);
        rig.handle(Input::ModelFinished { request, result: Ok(late) });
        if !rig.waking.is_empty() {
            rig.wake();
        }
        assert_eq!(rig.journal.len(), records);
        assert!(rig.sees().asks("cancelled your last turn"));
    }
}

#[test]
fn a_stored_cancel_reaches_the_message_before_it_but_not_the_one_after() {
    let mut rig = Rig::new(Api::Messages);
    rig.send(Inbound::Cancel);
    assert_eq!((rig.journal.len(), rig.inbox.len()), (1, 0));
    for item in
        [message("before", WhenBusy::Steer), Inbound::Cancel, message("after", WhenBusy::Steer)]
    {
        rig.store(item);
    }
    rig.crash();
    assert_eq!((rig.engine.turn(), rig.sees().last_user_text()), (2, "after"));
}

#[test]
fn a_failing_host_closes_every_call() {
    let mut rig = calling(&["read", "pick", "write"]);
    rig.handle(Input::Fail { code: "panic".into(), message: "a bug".into() });
    assert_eq!(rig.ending(), (EndReason::Error, "panic"));
    rig.finish_with(ToolResult::text("late"));
    assert_eq!(rig.count(|entry| matches!(entry, Entry::CallFinished { .. })), 3);
    rig.goes_on();
}

#[test]
fn a_journal_with_a_hole_is_refused() {
    let rig = calling(&["read"]);
    let load = |seqs: &[usize]| {
        Engine::load(rig.settings.clone(), seqs.iter().map(|seq| &rig.journal[seq - 1])).err()
    };
    assert_eq!(load(&[]), Some(Corrupt::NoStart));
    assert_eq!(load(&[2, 3]), Some(Corrupt::NoStart));
    assert_eq!(load(&[1, 2, 4]), Some(Corrupt::Gap { after: 2, found: 4 }));
}
