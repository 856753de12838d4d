//! Crashes, cancels and a host that fails.

use outboard_engine::{Corrupt, EndReason, Engine, Entry, Inbound, Input, Status, WhenBusy};
use outboard_models::{Block, Reply, ToolResult};
use outboard_testkit::{Answer, Api};

use crate::host::{TestHost, calling, calls, message, picture, pixel};

#[test]
fn after_a_crash_results_are_kept_started_calls_are_resumed_and_the_rest_run() {
    let mut host = calling(&["write", "write", "write"]);
    host.finish("a");
    host.crash();
    assert_eq!(host.engine.step(), 1);
    assert_eq!(
        host.running.iter().map(|(call, resumed)| (call.index(), *resumed)).collect::<Vec<_>>(),
        [(1, true)]
    );
    host.finish("outcome unknown");
    assert_eq!(host.running.values().collect::<Vec<_>>(), [&false]);
    host.finish("c");
    assert_eq!(host.results(), ["a", "outcome unknown", "c"]);
}

#[test]
fn a_restart_sends_the_same_bytes_with_the_same_image() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.send(picture("look", pixel()));
        host.reply(calls(&["read"]));
        host.finish("ok");
        let before = host.request.as_ref().unwrap().body.clone();
        host.crash();
        assert_eq!(host.request.as_ref().unwrap().body, before);
        assert_eq!(host.sees().images().len(), 1);
    }
}

#[test]
fn a_cancel_keeps_partial_output_and_the_next_message_follows_the_results() {
    let mut host = calling(&["write", "write"]);
    host.send(Inbound::Cancel);
    host.say("next");
    assert_eq!((host.aborted.len(), host.engine.status()), (1, Status::Running));
    host.finish("half");
    assert_eq!(
        host.count(|entry| matches!(entry, Entry::TurnEnded { reason: EndReason::Cancelled, .. })),
        1
    );
    assert!(host.results()[0] == "half" && host.results()[1].contains("nothing was run"));
    assert_eq!((host.engine.turn(), host.sees().last_user_text()), (2, "next"));
}

#[test]
fn a_hung_call_cannot_hold_up_a_cancel_and_its_late_result_is_dropped() {
    let mut host = calling(&["write"]);
    host.send(Inbound::Cancel);
    host.wait();
    assert_eq!((host.ending(), host.engine.deadline()), ((EndReason::Cancelled, ""), None));
    host.say("next");
    host.finish("late");
    host.crash();
    assert!(host.results()[0].contains("outcome is unknown") && !host.sees().mentions("late"));
}

#[test]
fn a_cancel_survives_a_crash() {
    let mut host = calling(&["write"]);
    host.send(Inbound::Cancel);
    host.crash();
    assert!(host.aborted.iter().eq(host.running.keys()));
    host.finish("interrupted");
    assert_eq!(host.ending(), (EndReason::Cancelled, ""));
}

#[test]
fn a_cancel_ends_at_once_a_turn_that_streams_retries_wakes_or_waits() {
    for answer in
        [None, Some(Answer::status(503)), Some(calls(&["exec"])), Some(calls(&["pick", "deploy"]))]
    {
        let mut host = TestHost::new(Api::Messages);
        host.say("go");
        let request = host.request.as_ref().unwrap().id;
        answer.into_iter().for_each(|answer| host.reply(answer));
        host.send(Inbound::Cancel);
        assert_eq!((host.ending(), host.engine.deadline()), ((EndReason::Cancelled, ""), None));

        host.say("next");
        let records = host.journal.len();
        let late = Reply::new(host.engine.model(), vec![Block::text("late")]);
        host.handle(Input::ModelFinished { request, result: Ok(late) });
        if !host.waking.is_empty() {
            host.wake();
        }
        assert_eq!(host.journal.len(), records);
        assert!(host.sees().asks("cancelled your last turn"));
    }
}

#[test]
fn a_stored_cancel_reaches_the_message_before_it_but_not_the_one_after() {
    let mut host = TestHost::new(Api::Messages);
    host.send(Inbound::Cancel);
    assert_eq!((host.journal.len(), host.inbox.len()), (1, 0));
    for item in
        [message("before", WhenBusy::Steer), Inbound::Cancel, message("after", WhenBusy::Steer)]
    {
        host.store(item);
    }
    host.crash();
    assert_eq!((host.engine.turn(), host.sees().last_user_text()), (2, "after"));
}

#[test]
fn a_failing_host_closes_every_call() {
    let mut host = calling(&["read", "pick", "write"]);
    host.handle(Input::Fail { code: "panic".into(), message: "a bug".into() });
    assert_eq!(host.ending(), (EndReason::Error, "panic"));
    host.finish_with(ToolResult::text("late"));
    assert_eq!(host.count(|entry| matches!(entry, Entry::CallFinished { .. })), 3);
    host.goes_on();
}

#[test]
fn a_journal_with_a_hole_is_refused() {
    let host = calling(&["read"]);
    let load = |seqs: &[usize]| {
        Engine::load(host.settings.clone(), seqs.iter().map(|seq| &host.journal[seq - 1])).err()
    };
    assert_eq!(load(&[]), Some(Corrupt::NoStart));
    assert_eq!(load(&[2, 3]), Some(Corrupt::NoStart));
    assert_eq!(load(&[1, 2, 4]), Some(Corrupt::Gap { after: 2, found: 4 }));
}
