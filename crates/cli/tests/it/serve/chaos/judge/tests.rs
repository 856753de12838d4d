//! Sound evidence passes, and each way of doctoring it is found out.

use serde_json::{Value, json};

use super::{Check, Evidence, FILLER, LeakKind, Story, judge};

const COMMAND: &str = "7.1/0/40";

fn sound() -> Evidence {
    let input = json!({"command": format!("echo {COMMAND} >> $WITNESS && echo ran {COMMAND}")});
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
    Evidence {
        received: acknowledged.iter().map(|job| (job.clone(), 1)).collect(),
        runs: vec![COMMAND.into()],
        stories: vec![Story { is_native: true, acknowledged, events, ..Story::default() }],
        ..Evidence::default()
    }
}

#[track_caller]
fn finds(due: &[Check], doctor: impl FnOnce(&mut Evidence)) {
    let mut evidence = sound();
    doctor(&mut evidence);
    let findings = judge(&evidence);
    let mut checks: Vec<_> = findings.iter().map(|(check, _)| *check).collect();
    checks.dedup();
    assert_eq!(checks, due, "{findings:#?}");
}

fn events(evidence: &mut Evidence) -> &mut Vec<Value> {
    &mut evidence.stories[0].events
}

#[test]
fn sound_evidence_passes() {
    finds(&[], |evidence| evidence.stories[0].seen = events(evidence)[..3].to_vec());
}

#[test]
fn a_message_that_is_lost_doubled_or_moved_is_found() {
    let due = &[Check::Message];
    finds(due, |evidence| drop(events(evidence).remove(5)));
    finds(due, |evidence| events(evidence).swap(1, 5));
    finds(due, |evidence| {
        let again = events(evidence)[5].clone();
        events(evidence).insert(5, again);
    });
    finds(due, |evidence| evidence.received.retain(|job, _| job != "7.2"));
    finds(due, |evidence| evidence.received.extend([("7.2".to_owned(), 2)]));
    finds(due, |evidence| {
        evidence.stories[0].is_native = false;
        evidence.received.clear();
    });
    finds(due, |evidence| evidence.stories[0].seen = events(evidence)[1..].to_vec());
}

#[test]
fn a_command_that_ran_twice_unrecorded_or_not_at_all_is_found() {
    let due = &[Check::Command];
    for is_native in [true, false] {
        finds(due, |evidence| {
            (evidence.stories[0].is_native, evidence.stories[0].is_harmed) = (is_native, true);
            evidence.runs.push(COMMAND.into());
        });
        finds(due, |evidence| {
            evidence.stories[0].is_native = is_native;
            evidence.runs.clear();
        });
    }
    finds(due, |evidence| evidence.runs.push("7.2/0/41".into()));
    finds(due, |evidence| events(evidence)[4]["output"] = "ran 8.1/0/39".into());
    // A second subagent for one task has a journal that agrees with what it ran.
    finds(due, |evidence| {
        let twin = Value::from(events(evidence).clone()).to_string().replace(COMMAND, "7.1/0/41");
        evidence.stories[0].children.push(serde_json::from_str(&twin).unwrap());
        evidence.runs.push("7.1/0/41".into());
    });
}

#[test]
fn whatever_began_and_never_ended_is_found() {
    let due = &[Check::Stuck];
    finds(due, |evidence| evidence.stories[0].stuck = Some("an answer".into()));
    finds(due, |evidence| drop(events(evidence).remove(4)));
    finds(due, |evidence| drop(events(evidence).pop()));
    for start in ["process.started", "subagent.started", "turn.started"] {
        finds(due, |evidence| evidence.stories[0].children.push(vec![json!({"type": start})]));
    }
}

#[test]
fn whatever_is_left_over_is_found() {
    finds(&[Check::Leak], |evidence| {
        evidence.leftovers.push((LeakKind::Volume, "outboard-x".into()))
    });
}

#[test]
fn a_failure_is_found_unless_a_fault_in_that_sandbox_or_a_cancel_explains_it() {
    let due = &[Check::Failure];
    finds(due, |evidence| evidence.surprises.push("a backend panicked".into()));
    for (is_harmed, due) in [(false, &due[..]), (true, &[])] {
        finds(due, |evidence| {
            evidence.stories[0].is_harmed = is_harmed;
            events(evidence)[4]["is_error"] = true.into();
        });
    }
    for (output, due) in [("It is unknown.", &due[..]), ("No space left on device", &[])] {
        finds(due, |evidence| {
            evidence.stories[0].had_no_room = true;
            events(evidence)[4]["is_error"] = true.into();
            events(evidence)[4]["output"] = output.into();
        });
    }
    for (has_cancelled, due) in [(false, &due[..]), (true, &[])] {
        finds(due, |evidence| {
            evidence.stories[0].has_cancelled = has_cancelled;
            events(evidence)[6]["reason"] = "cancelled".into();
        });
    }
    // Another harness may lose a turn with its sandbox, but must not stay broken.
    for (is_native, has_recovered, due) in
        [(true, true, &due[..]), (false, false, due), (false, true, &[])]
    {
        finds(due, |evidence| {
            (evidence.stories[0].is_native, evidence.stories[0].is_harmed) = (is_native, true);
            events(evidence)[6]["reason"] = "error".into();
            let later = json!({"type": "turn.ended", "turn": 2, "reason": "done"});
            events(evidence).extend(has_recovered.then_some(later));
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
        finds(due, |evidence| {
            evidence.runs.clear();
            events(evidence)[2]["calls"][0]["input"] = json!({"command": command});
            events(evidence)[4]["is_error"] = true.into();
            events(evidence)[4]["output"] = output.into();
        });
    }
}
