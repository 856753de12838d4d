//! How many faults of each kind there were, what they hit, and how much work was done meanwhile.

use std::collections::BTreeMap;
use std::fmt;

use super::checks::Observations;
use super::faults::Hit;
use super::plan::Fault;

/// The events that show what recovery had to do.
const SIGNS: [&str; 4] =
    ["subagent.started", "process.started", "model.retrying", "harness.restarted"];

#[derive(Default)]
pub(super) struct Report {
    faults: BTreeMap<Fault, (usize, BTreeMap<String, usize>)>,
    sessions: usize,
    messages: usize,
    commands: usize,
    seen: BTreeMap<String, usize>,
}

impl Report {
    pub(super) fn add(&mut self, fault: Fault, hit: Hit) {
        let (times, things) = self.faults.entry(fault).or_default();
        *times += 1;
        hit.into_iter().for_each(|thing| *things.entry(thing).or_default() += 1);
    }

    pub(super) fn count(&mut self, observations: &Observations) {
        self.sessions += observations.records.len();
        self.commands += observations.runs.len();
        for record in &observations.records {
            self.messages += record.acknowledged.len();
            for event in record.journals().flatten() {
                let sign = match event["type"].as_str().unwrap() {
                    "turn.ended" => format!("turns {}", event["reason"].as_str().unwrap()),
                    "tool.finished" if event["is_error"] == true => "calls cut short".to_owned(),
                    kind if SIGNS.contains(&kind) => kind.to_owned(),
                    _ => continue,
                };
                *self.seen.entry(sign).or_default() += 1;
            }
        }
    }

    pub(super) fn totals(&self) -> String {
        let Self { sessions, messages, commands, .. } = self;
        let faults: usize = self.faults.values().map(|(times, _)| times).sum();
        format!("{faults} faults, {sessions} sessions, {messages} messages, {commands} commands")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |things: &BTreeMap<String, usize>| {
            things
                .iter()
                .map(|(thing, times)| format!("{times} {thing}"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        writeln!(out, "| Fault | Times | What it hit |\n|---|---|---|")?;
        for (fault, (times, things)) in &self.faults {
            writeln!(out, "| {fault:?} | {times} | {} |", list(things))?;
        }
        writeln!(out, "\n{}; {}", self.totals(), list(&self.seen))
    }
}
