//! The policy and the engine's backoff against simulated providers, on a simulated clock. Times are seconds.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use outboard_engine::Attempts;
use outboard_models::{Failure, FailureKind};

use super::policy::{Outcome, Policy, Request, Ticket};

/// What is asked for: one request after another, from `start` on.
#[derive(Clone, Copy)]
struct Session {
    start: f64,
    steps: u32,
    request: Request,
}

#[derive(Clone, Copy)]
struct Scenario {
    seed: u64,
    max_open: usize,
    retry_after: Option<u64>,
    /// Until a refusal, and until a reply begins. A reply takes as long again.
    latency: (f64, f64),
}

const QUICK: Scenario =
    Scenario { seed: 0, max_open: usize::MAX, retry_after: None, latency: (0.002, 0.005) };

#[derive(Default)]
struct Report {
    /// For each session; infinite if its turn was lost.
    finished: Vec<f64>,
    sent: Vec<(f64, usize, Outcome)>,
    most_open: usize,
}

enum Event {
    Arrive(usize),
    Outcome(Ticket, Outcome),
    Leave(Ticket),
}

impl Report {
    fn end(&self) -> f64 {
        self.finished.iter().copied().fold(0.0, f64::max)
    }

    fn failed(&self) -> usize {
        self.sent.iter().filter(|(.., outcome)| *outcome != Outcome::Accepted).count()
    }
}

fn sessions(count: u64) -> Vec<Session> {
    let request = |id| Request { model: 0, group: id, session: id, bytes: 10_000, failures: 0 };
    (0..count).map(|id| Session { start: 0.0, steps: 1, request: request(id) }).collect()
}

fn run(
    scenario: Scenario,
    mut sessions: Vec<Session>,
    mut provider: impl FnMut(f64, &Request) -> Outcome,
) -> Report {
    let (epoch, mut rng) = (Instant::now(), Rng::with_seed(scenario.seed));
    let (mut policy, mut owners) = (Policy::new(scenario.max_open), HashMap::new());
    let mut attempts = vec![(Attempts::default(), None); sessions.len()];
    let mut report = Report { finished: vec![f64::INFINITY; sessions.len()], ..Report::default() };
    let (mut events, mut count) = (BTreeMap::new(), 0);
    let mut plan = |events: &mut BTreeMap<_, _>, seconds: f64, event| {
        count += 1;
        events.insert((epoch + Duration::from_secs_f64(seconds), count), event);
    };
    for (id, session) in sessions.iter().enumerate() {
        plan(&mut events, session.start, Event::Arrive(id));
    }
    loop {
        let next = events.first_key_value().map(|((at, _), _)| *at);
        let Some(now) = next.into_iter().chain(policy.deadline()).min() else { break };
        let time = (now - epoch).as_secs_f64();
        match events.first_entry().filter(|first| first.key().0 == now).map(|first| first.remove())
        {
            Some(Event::Arrive(id)) => {
                let request = Request { failures: attempts[id].0.failed, ..sessions[id].request };
                owners.insert(policy.arrive(now, request), id);
            }
            Some(Event::Outcome(ticket, Outcome::Accepted)) => {
                policy.handle_outcome(now, ticket, Outcome::Accepted);
                plan(&mut events, time + scenario.latency.1, Event::Leave(ticket));
            }
            Some(Event::Outcome(ticket, outcome)) => {
                policy.handle_outcome(now, ticket, outcome);
                policy.leave(now, ticket);
                let (tried, since) = &mut attempts[owners[&ticket]];
                tried.waited_ms = ((time - *since.get_or_insert(time)) * 1000.0) as u64;
                let kind = match outcome {
                    Outcome::Rejected => FailureKind::Fatal,
                    _ => FailureKind::Transient { retry_after_ms: scenario.retry_after },
                };
                let failure = Failure { kind, ..Failure::transport("") };
                if let Ok(delay_ms) = tried.fail(&failure, 1800, rng.u64(..)) {
                    plan(&mut events, time + delay_ms as f64 / 1e3, Event::Arrive(owners[&ticket]));
                }
            }
            Some(Event::Leave(ticket)) => {
                policy.leave(now, ticket);
                let id = owners[&ticket];
                (attempts[id], sessions[id].steps) = (Default::default(), sessions[id].steps - 1);
                match sessions[id].steps {
                    0 => report.finished[id] = time,
                    _ => plan(&mut events, time, Event::Arrive(id)),
                }
            }
            None => {}
        }
        while let Some(ticket) = policy.poll(now) {
            let outcome = provider(time, &sessions[owners[&ticket]].request);
            let latency =
                if outcome == Outcome::Accepted { scenario.latency.1 } else { scenario.latency.0 };
            plan(
                &mut events,
                time + latency * (0.75 + rng.f64() / 2.0),
                Event::Outcome(ticket, outcome),
            );
            report.sent.push((time, owners[&ticket], outcome));
            report.most_open = report.most_open.max(policy.open);
        }
    }
    assert_eq!((policy.open, policy.queued()), (0, 0));
    report
}

type Limit = Box<dyn FnMut(f64, &Request) -> Outcome>;

fn accepted_if(is_accepted: bool, otherwise: Outcome) -> Outcome {
    if is_accepted { Outcome::Accepted } else { otherwise }
}

fn bucket(rate: f64, burst: f64) -> Limit {
    let (mut tokens, mut last) = (burst, 0.0);
    Box::new(move |time, _| {
        (tokens, last) = ((tokens + (time - last) * rate).min(burst), time);
        let is_accepted = tokens >= 1.0;
        tokens -= f64::from(u8::from(is_accepted));
        accepted_if(is_accepted, Outcome::RateLimited)
    })
}

fn window(requests: u32, seconds: f64) -> Limit {
    let (mut current, mut count) = (0.0, 0);
    Box::new(move |time, _| {
        let window = (time / seconds).floor();
        (current, count) = (window, if window > current { 1 } else { count + 1 });
        accepted_if(count <= requests, Outcome::RateLimited)
    })
}

#[test]
fn a_rate_limit_is_used_well_and_most_requests_are_served() {
    for seed in 0..12 {
        let latency = [QUICK.latency, (0.05, 0.3), (0.15, 1.5)][seed as usize % 3];
        let scenario =
            Scenario { seed, latency, retry_after: (seed % 2 == 0).then_some(1000), ..QUICK };
        for (name, count, least, limit) in [
            ("a bucket", 300, 29.0, bucket(10.0, 10.0)),
            ("a small bucket", 300, 29.8, bucket(10.0, 2.0)),
            ("a large bucket", 500, 40.0, bucket(10.0, 100.0)),
            ("a slow bucket", 300, 295.0, bucket(1.0, 5.0)),
            ("a fast bucket", 2000, 19.0, bucket(100.0, 100.0)),
            ("a second's window", 300, 29.0, window(10, 1.0)),
            ("a minute's window", 600, 300.0, window(100, 60.0)),
        ] {
            let mut all = sessions(count);
            let spread = if seed < 6 { 0.0 } else { 2.0 / count as f64 };
            all.iter_mut().for_each(|it| it.start = it.request.session as f64 * spread);
            let report = run(scenario, all, limit);
            let (end, refused) = (report.end() - 2.0 * latency.1, report.failed());
            assert!(end < least * 1.3, "{name}, seed {seed}: {end} s");
            assert!(refused < count as usize, "{name}, seed {seed}: {refused} refused");
        }
    }
}

#[test]
fn without_failures_nothing_waits_but_the_end_of_a_large_burst() {
    let slow = Scenario { latency: (0.1, 5.0), ..QUICK };
    for (scenario, count, last) in [(slow, 128, 0.0), (slow, 1900, 0.91), (QUICK, 2000, 0.1)] {
        let report = run(scenario, sessions(count), |_, _| Outcome::Accepted);
        assert!(report.sent.iter().all(|(time, ..)| *time <= last), "{:?}", report.sent.last());
    }
}

#[test]
fn an_outage_is_probed_gently_and_work_resumes_soon_after_it() {
    for (count, outcome) in
        [(300, Outcome::Failed), (300, Outcome::RateLimited), (20, Outcome::Failed)]
    {
        let report = run(QUICK, sessions(count), |time, _| accepted_if(time > 300.0, outcome));
        assert!(report.end() < 317.0, "{count} sessions ended at {}", report.end());
        assert!(report.failed() < count.min(128) as usize + 90, "{} failed", report.failed());
    }
}

#[test]
fn a_limit_that_is_lifted_is_soon_forgotten() {
    let mut limit = bucket(10.0, 10.0);
    let provider =
        |time, request: &_| if time > 20.0 { Outcome::Accepted } else { limit(time, request) };
    let end = run(QUICK, sessions(3000), provider).end();
    assert!(end < 30.0, "{end}");
}

#[test]
fn requests_go_in_order_but_a_tree_does_not_starve_a_lone_session() {
    let capped = Scenario { max_open: 4, latency: (0.1, 0.2), ..QUICK };
    let report = run(capped, sessions(100), |_, _| Outcome::Accepted);
    assert!(report.most_open == 4 && report.sent.is_sorted_by_key(|(_, id, _)| *id));

    for (scenario, limit) in [(capped, bucket(1e9, 1e9)), (QUICK, bucket(10.0, 10.0))] {
        let mut all = sessions(201);
        all[1..].iter_mut().for_each(|subagent| subagent.request.group = 1);
        (all[0].start, all[0].steps) = (2.0, 5);
        let report = run(scenario, all, limit);
        assert!(report.finished[0] < 7.0 && report.end() > 15.0, "{}", report.finished[0]);
    }
}

#[test]
fn a_fault_of_some_sessions_does_not_hold_back_another() {
    type Fault = fn(&mut Request);
    let faults: [(u64, Outcome, Fault, f64); 6] = [
        (2, Outcome::RateLimited, |_| {}, 0.1),
        (200, Outcome::RateLimited, |request| request.bytes *= 3, 0.1),
        (200, Outcome::Failed, |request| request.model = 1, 0.1),
        (200, Outcome::Rejected, |_| {}, 0.1),
        (50, Outcome::Failed, |_| {}, 6.0),
        (200, Outcome::Failed, |request| request.group = 1, 16.0),
    ];
    for (case, (count, outcome, fault, most)) in faults.into_iter().enumerate() {
        let mut all = sessions(count + 1);
        all[1..].iter_mut().for_each(|faulty| fault(&mut faulty.request));
        (all[0].start, all[0].steps) = (30.0, 5);
        let report = run(QUICK, all, |_, request| accepted_if(request.session == 0, outcome));
        assert!(report.finished[0] < 30.0 + most, "case {case}: {}", report.finished[0]);
    }
}

#[test]
fn a_provider_that_fails_now_and_then_is_not_taken_to_be_down() {
    let (mut rng, mut all) = (Rng::with_seed(1), sessions(200));
    all.iter_mut().for_each(|session| session.steps = 10);
    let scenario = Scenario { latency: (0.05, 0.5), ..QUICK };
    let end = run(scenario, all, |_, _| accepted_if(rng.u8(..10) > 0, Outcome::Failed)).end();
    assert!(end < 25.0, "{end}");
}
