use outboard_engine::{Answer as Verdict, EndReason, Inbound, Input, Observation, Status};
use outboard_testkit::{Answer, Api};

use crate::rig::*;

const SECOND: u64 = 1_000_000;
const OUT_OF_TIME: (EndReason, &str) = (EndReason::Limit, "time_limit");

fn started() -> Rig {
    let mut rig = Rig::with(model(Api::Messages), |settings| settings.seconds_per_turn = Some(60));
    rig.say("go");
    rig
}

fn seconds_left(rig: &Rig) -> Option<u64> {
    Some((rig.engine.deadline()?.0 - rig.now.0 + SECOND / 2) / SECOND)
}

#[test]
fn a_turn_ends_on_time_while_it_streams_waits_for_a_provider_or_runs_a_tool() {
    let mut rig = started();
    rig.wait();
    assert!(rig.request.is_none());
    assert_eq!(rig.ending(), OUT_OF_TIME);

    rig.say("again");
    assert_eq!(seconds_left(&rig), Some(60));
    rig.now.0 += 30 * SECOND;
    rig.reply(Answer::status(429).header("retry-after", 50));
    assert_eq!(seconds_left(&rig), Some(30));
    rig.wait();
    assert_eq!(rig.ending(), OUT_OF_TIME);

    rig.say("once more");
    rig.reply(calls(&["write", "write"]));
    rig.wait();
    assert_eq!(rig.aborted.len(), 1);
    rig.crash();
    rig.finish("stopped");
    assert_eq!((rig.ending(), rig.engine.deadline()), (OUT_OF_TIME, None));
    rig.goes_on();
}

#[test]
fn the_clock_runs_through_a_compaction_and_a_restart() {
    let mut rig = started();
    rig.reply(calls(&["read"]));
    rig.send(Inbound::Compact);
    rig.finish("ok");
    rig.now.0 += 20 * SECOND;
    rig.reply(Answer::text("The story so far."));
    rig.crash();
    assert_eq!(seconds_left(&rig), Some(40));
    rig.now.0 += 40 * SECOND;
    rig.crash();
    assert!(rig.request.is_none());
    assert_eq!(rig.ending(), OUT_OF_TIME);
}

#[test]
fn the_clock_stops_while_the_turn_or_its_subagent_only_waits_for_an_answer() {
    let mut rig = started();
    rig.now.0 += 10 * SECOND;
    rig.reply(calls(&["deploy"]));
    assert_eq!((rig.engine.status(), seconds_left(&rig)), (Status::Waiting, None));
    rig.now.0 += 3600 * SECOND;
    rig.crash();
    let call = rig.answer(Verdict::Approve);
    rig.wake();
    assert_eq!(seconds_left(&rig), Some(50));

    rig.handle(Input::Observed(Observation::SubagentWaiting { call, child: "child".into() }));
    rig.now.0 += 3600 * SECOND;
    rig.crash();
    assert_eq!(seconds_left(&rig), None);
    rig.handle(Input::Observed(Observation::SubagentResumed { call }));
    assert_eq!(seconds_left(&rig), Some(50));
}
