//! Seeded runs of all inputs in any order. The test host checks each request and each call as it is made; this
//! checks the messages in each request, and the whole journal once the session has come to rest.

use std::collections::BTreeMap;

use fastrand::Rng;
use outboard_engine::{
    Answer as Verdict, CallId, EndReason, Engine, Entry, Inbound, Input, Purpose, Status,
    WaitingOn, WhenBusy,
};
use outboard_models::ToolResult;
use outboard_testkit::{Answer, Api, Point};

use crate::{
    host::{TestHost, calls, filler, message, picture, pixel, switch},
    notices::{exited, notice, started},
};

#[derive(Clone, Copy, Debug)]
enum Disruption {
    Crash,
    Steer,
    Cancel,
    Compact,
    Switch,
    Queue,
    Picture,
    Notice,
    Process,
    HostFails,
}

use Disruption::*;

const DISRUPTIONS: [Disruption; 12] = [
    Crash, Steer, Cancel, Compact, Switch, Queue, Picture, Notice, Process, HostFails, Crash, Crash,
];

struct Simulation {
    host: TestHost,
    rng: Rng,
    /// Replies to give before any are made up, last first.
    script: Option<Vec<Answer>>,
    accepted: Vec<String>,
    label: String,
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the run of {}", self.label);
        }
    }
}

impl Simulation {
    fn new(mut host: TestHost, seed: u64, label: String) -> Self {
        host.slow_disk = true;
        Self { host, rng: Rng::with_seed(seed), script: None, accepted: Vec::new(), label }
    }

    fn text(&mut self) -> String {
        let text = format!("Message {}.", self.accepted.len());
        self.accepted.push(text.clone());
        text
    }

    fn disrupt(&mut self, disruption: Disruption) {
        let number = self.rng.usize(..4);
        let item = match disruption {
            Crash => return self.host.crash(),
            Notice => {
                return self.host.handle(notice(
                    &number.to_string(),
                    &filler(self.rng.usize(3..9)),
                    number < 2,
                ));
            }
            HostFails => {
                return self
                    .host
                    .handle(Input::Fail { code: "panic".into(), message: "a bug".into() });
            }
            Steer => message(&self.text(), WhenBusy::Steer),
            Queue => message(&self.text(), WhenBusy::Queue),
            Switch => switch(&self.text(), Api::ALL[number]),
            Picture => picture(&self.text(), pixel()),
            Process => Inbound::Observed([started, exited][number % 2](["p1", "p2"][number / 2])),
            Cancel => Inbound::Cancel,
            Compact => Inbound::Compact,
        };
        if self.script.is_none() && self.rng.u8(..8) == 0 {
            self.host.store(item);
            self.host.crash();
        } else {
            self.host.send(item);
        }
    }

    /// Lets one thing happen that the engine waits for. Returns false if there is none.
    fn step(&mut self) -> bool {
        let host = &mut self.host;
        let waiting: Vec<_> =
            host.engine.waiting_calls().map(|call| (call.call, call.on)).collect();
        let possible = [
            !host.uncommitted.is_empty(),
            host.request.is_some(),
            !host.waking.is_empty(),
            !host.running.is_empty(),
            host.engine.deadline().is_some(),
            // Nobody can answer a call before it is shown, which is after its commit.
            !waiting.is_empty() && host.uncommitted.is_empty(),
        ];
        match self.rng.choice((0..possible.len()).filter(|it| possible[*it]).collect::<Vec<_>>()) {
            None => return false,
            Some(0) => drop(host.commit()),
            Some(1) => self.reply(),
            Some(2) => host.wake(),
            Some(3) => {
                let call = *self.rng.choice(host.running.keys()).unwrap();
                host.running.remove(&call);
                let size = *self.rng.choice(&[0, 10, 10, 200, 200, 600, 2500]).unwrap();
                let images = vec![pixel(); (self.rng.u8(..10) == 0).into()];
                host.handle(Input::CallFinished {
                    call,
                    result: ToolResult { images, ..ToolResult::text(filler(size)) },
                });
            }
            Some(4) => host.wait(),
            Some(_) => {
                let answer = match self.rng.choice(waiting).unwrap() {
                    (call, WaitingOn::Client) => {
                        (call, Verdict::Result(ToolResult::text("picked")))
                    }
                    (call, WaitingOn::Approval) if self.rng.bool() => (call, Verdict::Approve),
                    (call, WaitingOn::Approval) => (call, Verdict::Deny { reason: None }),
                };
                host.send(Inbound::Answer { call: answer.0, answer: answer.1 });
            }
        }
        true
    }

    fn reply(&mut self) {
        self.check_messages();
        let summary = self.host.is_summarising();
        let tools = ["read", "read", "write", "exec", "deploy", "wipe", "pick", "unheard_of"];
        let names: Vec<_> =
            (0..self.rng.usize(1..4)).map(|_| tools[self.rng.usize(..tools.len())]).collect();
        let answer = match (&mut self.script, self.rng.u8(..24)) {
            (Some(_), _) | (None, 9..) if summary => {
                Answer::reasoning("In short.").and_text("The story so far.")
            }
            (Some(script), _) => script.pop().unwrap_or(Answer::text("Done.")),
            (None, 0) => Answer::status(503),
            (None, 1) => calls(&names).cut(Point::Midway),
            (None, 2) => Answer::status(*self.rng.choice(&[400, 400, 401]).unwrap()),
            (None, 3) => Answer::reasoning("Nothing comes of this."),
            (None, 4) => Answer::text("Too lo").length(),
            (None, 5) => calls(&names).and_raw_call("write", r#"{"cut":"of"#).length(),
            (None, 6) => calls(&names).filtered(),
            (None, 7) => calls(&names).with_id("same"),
            (None, 8..20) => calls(&names),
            (None, _) => Answer::reasoning("That is all.").and_text("Done."),
        };
        self.host.reply(answer);
    }

    /// A step holds no message twice. It holds all since the last compaction, and all that this turn has not answered.
    fn check_messages(&self) {
        let sent = self.host.request.as_ref().unwrap();
        let (Ok(conversation), Purpose::Step { .. }) = (&sent.checked, sent.purpose) else {
            return;
        };
        let seen: Vec<_> = conversation
            .user_texts()
            .into_iter()
            .filter(|text| text.starts_with("Message "))
            .collect();
        let (mut journaled, mut needed, mut unanswered) = (Vec::new(), 0, 0);
        for record in &self.host.journal {
            match &record.entry {
                Entry::UserMessage { text, .. } => {
                    journaled.push(text.as_str());
                    (needed, unanswered) = (needed + 1, unanswered + 1);
                }
                Entry::Replied { .. } | Entry::TurnStarted => unanswered = 0,
                Entry::Compacted(_) => needed = unanswered,
                Entry::TurnEnded { .. } => unanswered = 0,
                _ => {}
            }
        }
        if self.host.is_probing() {
            needed = unanswered;
        }
        assert!(
            journaled.ends_with(&seen) && seen.len() >= needed,
            "{seen:?} is not the last {needed} of {journaled:?}"
        );
    }

    fn run_until_idle(&mut self) {
        self.script.get_or_insert_default();
        assert!((0..2000).any(|_| !self.step()), "the session never comes to rest");
        assert_eq!((self.host.engine.status(), self.host.inbox.len()), (Status::Idle, 0));
        self.check_journal();

        let replayed = Engine::load(self.host.settings.clone(), &self.host.journal).unwrap();
        assert_eq!((replayed.usage(), replayed.status()), (self.host.engine.usage(), Status::Idle));
        self.host.slow_disk = false;
        self.host.goes_on();
    }

    fn check_journal(&self) {
        let mut messages = Vec::new();
        // The tool of each open call, and whether it has been started.
        let mut open = BTreeMap::new();
        let (mut in_turn, mut cancelling) = (false, false);
        for record in &self.host.journal {
            match &record.entry {
                Entry::UserMessage { text, .. } => messages.push(text),
                Entry::Replied { reply, .. } => {
                    assert!(open.is_empty() && in_turn && !cancelling);
                    let calls = reply.calls().enumerate();
                    open.extend(calls.map(|(index, call)| {
                        (CallId::new(record.seq, index), (&call.name, false))
                    }));
                }
                Entry::CallStarted { call, name, .. } => {
                    assert!(
                        open.insert(*call, (name, true)) == Some((name, false)) && !cancelling,
                        "{call} must not start"
                    );
                    let beside = |(earlier, _): &(&String, bool)| {
                        name == "read" && ["read", "pick"].contains(&earlier.as_str())
                    };
                    assert!(
                        open.range(..call).all(|(_, earlier)| beside(earlier)),
                        "{call} overtook another"
                    );
                }
                Entry::CallFinished { call, .. } => {
                    assert!(open.remove(call).is_some(), "{call} has two results")
                }
                Entry::Cancelling => cancelling = true,
                Entry::TurnStarted => assert!(!std::mem::replace(&mut in_turn, true)),
                Entry::ModelChanged { .. } => assert!(!in_turn),
                Entry::Compacted(compaction) => {
                    // The encoder would repair a split pair, so no request shows one.
                    let snapshot = serde_json::to_value(&compaction.snapshot).unwrap();
                    let parted = snapshot["history"].as_array().unwrap().windows(2).any(|pair| {
                        pair[1].get("results").is_some() && pair[0].get("reply").is_none()
                    });
                    assert!(open.is_empty() && !parted, "a call was parted from its result");
                }
                Entry::TurnEnded { reason, .. } => {
                    assert!(open.is_empty() && in_turn, "a call has no result");
                    assert!(
                        *reason == EndReason::Error
                            || cancelling == (*reason == EndReason::Cancelled)
                    );
                    (in_turn, cancelling) = (false, false);
                }
                _ => {}
            }
        }
        for text in &self.accepted {
            assert_eq!(messages.iter().filter(|message| **message == text).count(), 1, "{text}");
        }
    }
}

fn random_run(seed: u64, steps: usize) -> Simulation {
    let mut host = TestHost::windowed(Api::ALL[seed as usize % 4], 4000);
    // Every third provider has a smaller window than the engine is told.
    host.window = Some(if seed.is_multiple_of(3) { 2500 } else { 4000 });
    host.configure(|settings| (settings.steps_per_turn, settings.retry_seconds) = (12, 1));
    let mut sim = Simulation::new(host, seed, format!("seed {seed}"));
    for _ in 0..steps {
        if sim.rng.u8(..6) == 0 || !sim.step() {
            let disruption = DISRUPTIONS[sim.rng.usize(..DISRUPTIONS.len())];
            sim.disrupt(disruption);
        }
    }
    sim.run_until_idle();
    sim
}

#[test]
fn random_runs_keep_every_promise() {
    let seeds = std::env::var("OUTBOARD_TEST_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    let compactions: usize = (0..seeds)
        .map(|seed| random_run(seed, 250).host.count(|entry| matches!(entry, Entry::Compacted(_))))
        .sum();
    assert!(compactions as u64 > seeds, "too few runs compact");
}

#[test]
fn each_upset_is_survived_at_each_point_of_a_turn() {
    for (api, disruption) in Api::ALL
        .into_iter()
        .flat_map(|api| DISRUPTIONS[..5].iter().map(move |disruption| (api, *disruption)))
    {
        for point in 0.. {
            let mut sim = Simulation::new(
                TestHost::windowed(api, 4000),
                1,
                format!("{disruption:?} at {point} on {api:?}"),
            );
            sim.script = Some(vec![
                calls(&["deploy"]),
                Answer::status(503),
                calls(&["read", "pick", "exec"]),
            ]);
            sim.disrupt(Steer);
            sim.host.send(Inbound::Compact);
            if !(0..point).all(|_| sim.step()) {
                assert!(point > 15);
                break;
            }
            sim.disrupt(disruption);
            sim.run_until_idle();
        }
    }
}

#[test]
fn a_session_resumes_from_any_record() {
    for seed in 0..4 {
        let original = random_run(seed, 120);
        for records in 1..=original.host.journal.len() {
            Simulation::new(
                original.host.fork(records),
                seed,
                format!("seed {seed}, {records} records"),
            )
            .run_until_idle();
        }
    }
}
