//! Compares what Outboard reports with what clients, the model and the host saw.

mod tests;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::leaks::LeakKind;
use super::model::{FILLER, id_of, jobs_in};

/// Of one round.
#[derive(Default, Serialize)]
pub(super) struct Observations {
    pub records: Vec<SessionRecord>,
    /// The id of a command for each time that it began.
    pub runs: Vec<String>,
    /// For each job that reached the model, the most times that one request had it.
    pub received: BTreeMap<String, usize>,
    pub leftovers: Vec<(LeakKind, String)>,
    pub anomalies: Vec<String>,
}

/// Of one session.
#[derive(Default, Serialize)]
pub(super) struct SessionRecord {
    pub name: String,
    pub sandbox: String,
    pub is_native: bool,
    /// The jobs whose messages a server acknowledged, in order.
    pub acknowledged: Vec<String>,
    /// The events that its user was shown, as they came.
    pub seen: Vec<Value>,
    /// Its events in the end, and those of each subagent.
    pub events: Vec<Value>,
    pub children: Vec<Vec<Value>>,
    pub has_cancelled: bool,
    /// A fault hit its sandbox, so its calls may have failed. No fault of a backend, the
    /// database or the model is an excuse for that.
    pub is_faulted: bool,
    /// The disk beneath its sandbox was full, which excuses the calls that say so.
    pub had_full_disk: bool,
    /// What its user waited for in vain.
    pub stuck: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    /// An acknowledged message is missing, doubled or out of order, or an event has changed.
    Message,
    /// A command ran twice, or otherwise than the journal says.
    Command,
    Stuck,
    Leak,
    /// A call, a turn, a request or a backend failed for no reason that the faults gave it.
    Failure,
}

type Findings = Vec<(Check, String)>;

pub(super) fn check_all(observations: &Observations) -> Findings {
    let mut runs = HashMap::<&str, usize>::new();
    observations.runs.iter().for_each(|id| *runs.entry(id).or_default() += 1);
    let mut findings = Findings::new();
    for record in &observations.records {
        let mut found = Findings::new();
        check_messages(record, &observations.received, &mut found);
        check_commands(record, &runs, &mut found);
        record.journals().for_each(|events| check_endings(record, events, &mut found));
        found.extend(record.stuck.iter().map(|what| (Check::Stuck, format!("waits for {what}"))));
        if last_ending(&record.events) == Some("error") {
            found.push((Check::Failure, "it stays broken after the faults".to_owned()));
        }
        let name = format!("session {} in {}", record.name, record.sandbox);
        findings.extend(found.into_iter().map(|(check, what)| (check, format!("{name}: {what}"))));
    }
    for (id, times) in runs.iter().filter(|(_, times)| **times > 1) {
        findings.push((Check::Command, format!("{id} ran {times} times")));
    }
    let leftovers = observations.leftovers.iter();
    findings.extend(leftovers.map(|(sort, what)| (Check::Leak, format!("{sort:?} {what}"))));
    findings.extend(observations.anomalies.iter().map(|what| (Check::Failure, what.clone())));
    findings
}

impl SessionRecord {
    pub(super) fn journals(&self) -> impl Iterator<Item = &Vec<Value>> {
        [&self.events].into_iter().chain(&self.children)
    }
}

/// The events from a job's message on.
pub(super) fn after_message<'a>(events: &'a [Value], job: &str) -> impl Iterator<Item = &'a Value> {
    events.iter().skip_while(move |event| job_of(event) != Some(job))
}

/// Why the last turn ended.
pub(super) fn last_ending(events: &[Value]) -> Option<&str> {
    events.iter().rfind(|event| event["type"] == "turn.ended")?["reason"].as_str()
}

fn job_of(event: &Value) -> Option<&str> {
    let text = event["text"].as_str().filter(|_| event["type"] == "user.message")?;
    Some(jobs_in(text).next()?.0)
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

fn check_messages(
    record: &SessionRecord,
    received: &BTreeMap<String, usize>,
    found: &mut Findings,
) {
    let mut fail = |what| found.push((Check::Message, what));
    if !record.events.starts_with(&record.seen) {
        fail("its events are not those that were shown".to_owned());
    }
    let stored: Vec<_> = record.events.iter().filter_map(job_of).collect();
    if stored != record.acknowledged {
        fail(format!("{:?} were acknowledged, and {stored:?} are stored", record.acknowledged));
    }
    for job in &record.acknowledged {
        let times = received.get(job).copied().unwrap_or_default();
        let end = after_message(&record.events, job).find(|event| event["type"] == "turn.ended");
        // Another harness is reminded of a message when it restarts, and never gets one whose turn ends early.
        let is_right = match record.is_native {
            true => times == 1,
            false => times > 0 || end.is_some_and(|end| end["reason"] != "done"),
        };
        if !is_right {
            fail(format!("the model received {job} {times} times"));
        }
    }
}

fn check_commands(record: &SessionRecord, runs: &HashMap<&str, usize>, found: &mut Findings) {
    let mut fail = |what| found.push((Check::Command, what));
    let mut started = Vec::new();
    for events in record.journals() {
        let calls = of_type(events, "agent.message").flat_map(|it| it["calls"].as_array().unwrap());
        for call in calls {
            let input = call["input"].to_string();
            let Some(id) = id_of(&input) else { continue };
            let stage = |kind| of_type(events, kind).find(|event| event["call"] == call["id"]);
            started.extend(stage("tool.started").map(|_| id.to_owned()));
            let Some(result) = stage("tool.finished").filter(|it| it["is_error"] == false) else {
                continue;
            };
            let output = result["output"].as_str().unwrap();
            // A sandbox can die between the start of a background process and its first step.
            let has_run = runs.contains_key(id) || call["name"] == "spawn" && record.is_faulted;
            if record.is_native && call["name"] == "exec" && !output.contains(&format!("ran {id}"))
            {
                fail(format!("{id} has the result {output:?}"));
            } else if !has_run && (record.is_native || output.contains(&format!("ran {id}"))) {
                fail(format!("{id} has a result, and never ran"));
            }
        }
    }
    // Another harness runs a command before Outboard learns of it, and may ask the model anew.
    let Some((session, _)) = record.acknowledged.first().and_then(|job| job.split_once('.')) else {
        return;
    };
    let mut steps = HashMap::new();
    for id in runs.keys().filter(|id| record.is_native && id.split('.').next() == Some(session)) {
        if !started.iter().any(|known| known == id) {
            fail(format!("{id} ran, and the journal does not say so"));
        }
        if let Some(other) = steps.insert(id.rsplit_once('/').unwrap().0, id) {
            fail(format!("one step ran as both {other} and {id}"));
        }
    }
}

/// Whether this is the result of a command that fills the disk, and tells the model why it was stopped.
fn is_stopped_filler(events: &[Value], result: &Value) -> bool {
    let mut calls = of_type(events, "agent.message").flat_map(|it| it["calls"].as_array().unwrap());
    result["output"].as_str().is_some_and(|output| output.contains("disk_mb"))
        && calls.any(|it| it["id"] == result["call"] && it["input"].to_string().contains(FILLER))
}

/// All that begins must end once, and end well unless there was a reason.
fn check_endings(record: &SessionRecord, events: &[Value], found: &mut Findings) {
    for (start, end, key) in [
        ("turn.started", "turn.ended", "turn"),
        ("tool.started", "tool.finished", "call"),
        ("subagent.started", "subagent.finished", "child"),
        ("process.started", "process.exited", "process"),
    ] {
        for began in of_type(events, start) {
            let ends = of_type(events, end).filter(|event| event[key] == began[key]).count();
            if ends != 1 {
                found.push((Check::Stuck, format!("{began} has {ends} of {end}")));
            }
        }
    }
    for end in of_type(events, "turn.ended") {
        let is_cancelled = record.has_cancelled && end["reason"] == "cancelled";
        // The native loop outlives its sandbox, and tells the model.
        if end["reason"] != "done" && !is_cancelled && (record.is_native || !record.is_faulted) {
            found.push((Check::Failure, end.to_string()));
        }
        let is_failure = |event: &&Value| {
            let is_from_full_disk =
                record.had_full_disk && event.to_string().contains("No space left");
            event["turn"] == end["turn"]
                && !is_from_full_disk
                && !is_stopped_filler(events, event)
                && (event["is_error"] == true || event["type"] == "harness.restarted")
        };
        if !is_cancelled && !record.is_faulted {
            found.extend(
                events.iter().filter(is_failure).map(|it| (Check::Failure, it.to_string())),
            );
        }
    }
}
