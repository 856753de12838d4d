use outboard_engine::{Answer as Verdict, EndReason, Inbound, Input, Observation, Status};
use outboard_testkit::{Answer, Api};

use crate::host::*;

const SECOND: u64 = 1_000_000;
const OUT_OF_TIME: (EndReason, &str) = (EndReason::Limit, "time_limit");

fn started() -> TestHost {
    let mut host =
        TestHost::with(model(Api::Messages), |settings| settings.seconds_per_turn = Some(60));
    host.say("go");
    host
}

fn seconds_left(host: &TestHost) -> Option<u64> {
    Some((host.engine.deadline()?.0 - host.now.0 + SECOND / 2) / SECOND)
}

#[test]
fn a_turn_ends_on_time_while_it_streams_waits_for_a_provider_or_runs_a_tool() {
    let mut host = started();
    host.wait();
    assert!(host.request.is_none());
    assert_eq!(host.ending(), OUT_OF_TIME);

    host.say("again");
    assert_eq!(seconds_left(&host), Some(60));
    host.now.0 += 30 * SECOND;
    host.reply(Answer::status(429).header("retry-after", 50));
    assert_eq!(seconds_left(&host), Some(30));
    host.wait();
    assert_eq!(host.ending(), OUT_OF_TIME);

    host.say("once more");
    host.reply(calls(&["write", "write"]));
    host.wait();
    assert_eq!(host.aborted.len(), 1);
    host.crash();
    host.finish("stopped");
    assert_eq!((host.ending(), host.engine.deadline()), (OUT_OF_TIME, None));
    host.goes_on();
}

#[test]
fn the_clock_runs_through_a_compaction_and_a_restart() {
    let mut host = started();
    host.reply(calls(&["read"]));
    host.send(Inbound::Compact);
    host.finish("ok");
    host.now.0 += 20 * SECOND;
    host.reply(Answer::text("The story so far."));
    host.crash();
    assert_eq!(seconds_left(&host), Some(40));
    host.now.0 += 40 * SECOND;
    host.crash();
    assert!(host.request.is_none());
    assert_eq!(host.ending(), OUT_OF_TIME);
}

#[test]
fn the_clock_stops_while_the_turn_or_its_subagent_only_waits_for_an_answer() {
    let mut host = started();
    host.now.0 += 10 * SECOND;
    host.reply(calls(&["deploy"]));
    assert_eq!((host.engine.status(), seconds_left(&host)), (Status::Waiting, None));
    host.now.0 += 3600 * SECOND;
    host.crash();
    let call = host.answer(Verdict::Approve);
    host.wake();
    assert_eq!(seconds_left(&host), Some(50));

    host.handle(Input::Observed(Observation::SubagentWaiting { call, child: "child".into() }));
    host.now.0 += 3600 * SECOND;
    host.crash();
    assert_eq!(seconds_left(&host), None);
    host.handle(Input::Observed(Observation::SubagentResumed { call }));
    assert_eq!(seconds_left(&host), Some(50));
}
