//! Valid observations pass, and each way of corrupting them is detected.

use serde_json::{Value, json};

use super::{Check, FILLER, LeakKind, Observations, SessionRecord, check_all};

const COMMAND: &str = "7.1/0/40";

fn valid() -> Observations {
    let input = json!({"command": format!("echo {COMMAND} >> $COMMAND_LOG && echo ran {COMMAND}")});
    let mut events = vec![
        json!({"type": "turn.started"}),
        json!({"type": "user.message", "text": "job 7.1 run"}),
        json!({"type": "agent.message", "calls": [{"id": "c", "name": "exec", "input": input}]}),
        json!({"type": "tool.started", "call": "c"}),
        json!({"type": "tool.finished", "call": "c", "is_error": false, "output": format!("ran {COMMAND}")}),
        json!({"type": "user.message", "text": "job 7.2 read"}),
        json!({"type": "turn.ended", "reason": "done"}),
    ];
    events.iter_mut().for_each(|event| event["turn"] = 1.into());
    let acknowledged = vec!["7.1".to_owned(), "7.2".to_owned()];
    Observations {
        received: acknowledged.iter().map(|job| (job.clone(), 1)).collect(),
        runs: vec![COMMAND.into()],
        records: vec![SessionRecord {
            is_native: true,
            acknowledged,
            events,
            ..SessionRecord::default()
        }],
        ..Observations::default()
    }
}

#[track_caller]
fn finds(due: &[Check], corrupt: impl FnOnce(&mut Observations)) {
    let mut observations = valid();
    corrupt(&mut observations);
    let findings = check_all(&observations);
    let mut checks: Vec<_> = findings.iter().map(|(check, _)| *check).collect();
    checks.dedup();
    assert_eq!(checks, due, "{findings:#?}");
}

fn events(observations: &mut Observations) -> &mut Vec<Value> {
    &mut observations.records[0].events
}

#[test]
fn valid_observations_pass() {
    finds(&[], |observations| observations.records[0].seen = events(observations)[..3].to_vec());
}

#[test]
fn a_message_that_is_lost_doubled_or_moved_is_found() {
    let due = &[Check::Message];
    finds(due, |observations| drop(events(observations).remove(5)));
    finds(due, |observations| events(observations).swap(1, 5));
    finds(due, |observations| {
        let again = events(observations)[5].clone();
        events(observations).insert(5, again);
    });
    finds(due, |observations| observations.received.retain(|job, _| job != "7.2"));
    finds(due, |observations| observations.received.extend([("7.2".to_owned(), 2)]));
    finds(due, |observations| {
        observations.records[0].is_native = false;
        observations.received.clear();
    });
    finds(due, |observations| observations.records[0].seen = events(observations)[1..].to_vec());
}

#[test]
fn a_command_that_ran_twice_unrecorded_or_not_at_all_is_found() {
    let due = &[Check::Command];
    for is_native in [true, false] {
        finds(due, |observations| {
            (observations.records[0].is_native, observations.records[0].is_faulted) =
                (is_native, true);
            observations.runs.push(COMMAND.into());
        });
        finds(due, |observations| {
            observations.records[0].is_native = is_native;
            observations.runs.clear();
        });
    }
    finds(due, |observations| observations.runs.push("7.2/0/41".into()));
    finds(due, |observations| events(observations)[4]["output"] = "ran 8.1/0/39".into());
    // A second subagent for one task has a journal that agrees with what it ran.
    finds(due, |observations| {
        let duplicate =
            Value::from(events(observations).clone()).to_string().replace(COMMAND, "7.1/0/41");
        observations.records[0].children.push(serde_json::from_str(&duplicate).unwrap());
        observations.runs.push("7.1/0/41".into());
    });
}

#[test]
fn whatever_began_and_never_ended_is_found() {
    let due = &[Check::Stuck];
    finds(due, |observations| observations.records[0].stuck = Some("an answer".into()));
    finds(due, |observations| drop(events(observations).remove(4)));
    finds(due, |observations| drop(events(observations).pop()));
    for start in ["process.started", "subagent.started", "turn.started"] {
        finds(due, |observations| {
            observations.records[0].children.push(vec![json!({"type": start})])
        });
    }
}

#[test]
fn whatever_is_left_over_is_found() {
    finds(&[Check::Leak], |observations| {
        observations.leftovers.push((LeakKind::Volume, "outboard-x".into()))
    });
}

#[test]
fn a_failure_is_found_unless_a_fault_in_that_sandbox_or_a_cancel_explains_it() {
    let due = &[Check::Failure];
    finds(due, |observations| observations.anomalies.push("a backend panicked".into()));
    for (is_faulted, due) in [(false, &due[..]), (true, &[])] {
        finds(due, |observations| {
            observations.records[0].is_faulted = is_faulted;
            events(observations)[4]["is_error"] = true.into();
        });
    }
    for (output, due) in [("It is unknown.", &due[..]), ("No space left on device", &[])] {
        finds(due, |observations| {
            observations.records[0].had_full_disk = true;
            events(observations)[4]["is_error"] = true.into();
            events(observations)[4]["output"] = output.into();
        });
    }
    for (has_cancelled, due) in [(false, &due[..]), (true, &[])] {
        finds(due, |observations| {
            observations.records[0].has_cancelled = has_cancelled;
            events(observations)[6]["reason"] = "cancelled".into();
        });
    }
    // Another harness may lose a turn with its sandbox, but must not stay broken.
    for (is_native, has_recovered, due) in
        [(true, true, &due[..]), (false, false, due), (false, true, &[])]
    {
        finds(due, |observations| {
            (observations.records[0].is_native, observations.records[0].is_faulted) =
                (is_native, true);
            events(observations)[6]["reason"] = "error".into();
            let later = json!({"type": "turn.ended", "turn": 2, "reason": "done"});
            events(observations).extend(has_recovered.then_some(later));
        });
    }
}

#[test]
fn only_a_command_that_fills_the_disk_may_be_stopped_for_that_and_it_must_be_told() {
    let (filler, note) = (format!("{FILLER}yes > big"), "[The sandbox has used up disk_mb.]");
    let failure = &[Check::Failure][..];
    for (command, output, due) in
        [(&*filler, note, &[][..]), (&filler, "Killed", failure), ("ls", note, failure)]
    {
        finds(due, |observations| {
            observations.runs.clear();
            events(observations)[2]["calls"][0]["input"] = json!({"command": command});
            events(observations)[4]["is_error"] = true.into();
            events(observations)[4]["output"] = output.into();
        });
    }
}
