//! How fast requests for one model may be sent, learned from what became of earlier ones.
//!
//! Three things slow them. A large burst goes out in rounds, so that refusals can arrive before all of it is sent.
//! Refusals set a rate, which stays just above what the provider takes. And while everything fails, requests are
//! spaced out as probes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::policy::{Outcome, Request};

/// It takes this many sessions to show that a failure is not a session's own.
const MIN_FAILING_SESSIONS: usize = 3;
/// Refusals that are further apart than this are unrelated.
const REFUSAL_WINDOW: Duration = Duration::from_secs(5);

const ROUND: Duration = Duration::from_millis(300);
/// Requests with no answer yet in a first round. Each full round doubles it.
const FIRST_ROUND: u32 = 128;
const FIRST_ROUND_AFTER_FAILURE: u32 = 16;

const SHORTEST_PROBE_GAP: Duration = Duration::from_millis(250);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(5);
/// With probes this far apart, the model counts as down.
const DOWN: Duration = Duration::from_secs(2);

/// In requests a second.
const LEAST_FIRST_RATE: f64 = 2.0;
const LEAST_RATE: f64 = 0.1;
/// The rate moves by these shares, so it converges where about one request in seven is refused. Above `STEP_RATE` they
/// are shares of that, since many answers are then under way at once.
const RISE: f64 = 0.03;
const FASTEST_RISE: f64 = 0.3;
const FALL: f64 = 0.18;
const STEP_RATE: f64 = 10.0;
/// A rate is dropped after this long without a refusal, or the time of 20 requests if that is longer.
const RATE_LIFETIME: Duration = Duration::from_secs(10);
/// Timers fire late, and this much is made up for.
const SLACK: Duration = Duration::from_millis(10);

pub(super) struct RateLimiter {
    /// The requests of the last second in which there were any.
    sent: VecDeque<Instant>,
    round: Round,
    rate: Option<Rate>,
    /// The refusals that have not led to a rate yet.
    refusals: Option<Failures>,
    /// All failures since the provider last took a request.
    streak: Option<Failures>,
    /// The bytes of the smallest request that the present failures have hit.
    smallest_failed: usize,
}

struct Round {
    began: Instant,
    unanswered: u32,
    limit: u32,
}

struct Rate {
    per_second: f64,
    /// Half of what it was when a request was last accepted. A used-up window refuses all, at any rate.
    floor: f64,
    since: Instant,
    last_slot: Instant,
    last_refusal: Instant,
    /// Requests accepted since then.
    accepted: u32,
}

struct Failures {
    first: Instant,
    last: Instant,
    count: usize,
    sessions: Vec<u64>,
    outcome: Outcome,
}

impl RateLimiter {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            sent: VecDeque::new(),
            round: Round { began: now, unanswered: 0, limit: FIRST_ROUND },
            rate: None,
            refusals: None,
            streak: None,
            smallest_failed: usize::MAX,
        }
    }

    /// Forgets a rate that nothing has confirmed for a while.
    pub(super) fn expire(&mut self, now: Instant) {
        let is_expired =
            |rate: &mut Rate| now >= rate.last_refusal + RATE_LIFETIME.max(rate.gap() * 20);
        if self.rate.take_if(is_expired).is_some() {
            self.round = Round { began: now, unanswered: 0, limit: FIRST_ROUND_AFTER_FAILURE };
        }
    }

    /// The earliest time for the next request, if there is one.
    pub(super) fn next_slot(&self) -> Option<Instant> {
        let round = (self.round.unanswered >= self.round.limit).then(|| self.round.began + ROUND);
        let probe = self.probe_gap().zip(self.sent.back()).map(|(gap, last)| *last + gap);
        round.max(probe).max(self.rate.as_ref().map(|rate| rate.last_slot + rate.gap()))
    }

    /// How the provider is failing, if that is what slows requests.
    pub(super) fn failure_mode(&self) -> Option<Outcome> {
        let streak = self.streak.as_ref().filter(|streak| streak.is_shared());
        streak.map(|streak| streak.outcome).or(self.rate.as_ref().map(|_| Outcome::RateLimited))
    }

    /// A run of refusals is ordinary at a rate limit, until it lasts.
    pub(super) fn is_probing(&self) -> bool {
        self.failure_mode() == Some(Outcome::Failed) || self.probe_gap() >= Some(DOWN)
    }

    /// Whether a request is so much smaller than all that failed that it may still be accepted.
    pub(super) fn exempts(&self, request: &Request) -> bool {
        self.failure_mode().is_some() && request.bytes < self.smallest_failed / 2
    }

    pub(super) fn send(&mut self, now: Instant) {
        while self.sent.front().is_some_and(|sent| now - *sent > Duration::from_secs(1)) {
            self.sent.pop_front();
        }
        self.sent.push_back(now);
        if now >= self.round.began + ROUND {
            let Round { unanswered, limit, began } = self.round;
            let goes_on = unanswered >= limit && now < began + 2 * ROUND;
            let limit = if goes_on { limit * 2 } else { (limit * 2).min(FIRST_ROUND) };
            self.round = Round { began: now, unanswered: 0, limit };
        }
        self.round.unanswered += 1;
        if let Some(rate) = &mut self.rate {
            let due = rate.last_slot + rate.gap();
            rate.last_slot = if now <= due + SLACK { due } else { now };
        }
    }

    /// `waited` says that the request was held back, so that there is a use for a higher rate.
    pub(super) fn handle_outcome(
        &mut self,
        now: Instant,
        request: &Request,
        (sent_at, waited): (Instant, bool),
        outcome: Outcome,
    ) {
        if matches!(outcome, Outcome::Accepted | Outcome::Rejected) {
            if self.probe_gap() >= Some(DOWN) {
                self.round = Round { began: now, unanswered: 0, limit: FIRST_ROUND_AFTER_FAILURE };
                // The rate that used up a per-minute quota says little about the rate that can last.
                self.rate.iter_mut().for_each(|it| it.per_second = it.per_second.min(STEP_RATE));
            }
            self.streak = None;
            self.round.unanswered = self.round.unanswered.saturating_sub(1);
            if let (Some(rate), true, Outcome::Accepted) = (&mut self.rate, waited, outcome) {
                rate.rise();
            }
            return;
        }
        if request.keeps_failing() {
            return;
        }
        if self.rate.is_none() && self.streak.is_none() {
            self.smallest_failed = usize::MAX;
        }
        self.smallest_failed = self.smallest_failed.min(request.bytes);
        Failures::add(&mut self.streak, now, request, outcome);
        if outcome == Outcome::RateLimited {
            self.refused(now, request, sent_at);
        }
    }

    fn refused(&mut self, now: Instant, request: &Request, sent_at: Instant) {
        if let Some(rate) = &mut self.rate {
            return rate.fall(now, sent_at);
        }
        self.refusals.take_if(|refusals| now > refusals.first + REFUSAL_WINDOW);
        Failures::add(&mut self.refusals, now, request, Outcome::RateLimited);
        if let Some(refusals) = self.refusals.take_if(|refusals| refusals.is_shared()) {
            self.rate = Some(Rate {
                per_second: (self.sent.len().saturating_sub(refusals.count) as f64)
                    .max(LEAST_FIRST_RATE),
                floor: LEAST_FIRST_RATE,
                since: now,
                last_slot: now,
                last_refusal: now,
                // Until it meets the limit, it rises at its fastest.
                accepted: u32::MAX,
            });
        }
    }

    /// Half as long as the failures have lasted, so that a short pause is noticed to be over soon.
    fn probe_gap(&self) -> Option<Duration> {
        let streak = self.streak.as_ref().filter(|streak| streak.is_shared())?;
        let is_rate_limited = streak.outcome == Outcome::RateLimited;
        let least = if is_rate_limited { Duration::ZERO } else { SHORTEST_PROBE_GAP };
        Some(((streak.last - streak.first) / 2).clamp(least, LONGEST_PROBE_GAP))
    }
}

impl Rate {
    fn gap(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.per_second)
    }

    /// The longer nothing is refused, the faster.
    fn rise(&mut self) {
        self.accepted = self.accepted.saturating_add(1);
        let run = f64::from(self.accepted) / self.per_second.max(6.0);
        self.per_second +=
            (RISE * run * run).clamp(RISE, FASTEST_RISE) * self.per_second.min(STEP_RATE);
        self.floor = (self.per_second / 2.0).max(LEAST_RATE);
    }

    fn fall(&mut self, now: Instant, sent_at: Instant) {
        self.last_refusal = now;
        if sent_at <= self.since {
            // The first rate counted this request as accepted.
            self.per_second = (self.per_second - 1.0).max(self.per_second.min(LEAST_FIRST_RATE));
        } else if self.per_second > self.floor {
            let lower = self.per_second - FALL * self.per_second.min(STEP_RATE);
            (self.per_second, self.accepted) = (lower.max(self.floor), 0);
        }
    }
}

impl Failures {
    fn add(failures: &mut Option<Self>, now: Instant, request: &Request, outcome: Outcome) {
        let new = || Self { first: now, last: now, count: 0, sessions: Vec::new(), outcome };
        let failures = failures.get_or_insert_with(new);
        (failures.last, failures.outcome) = (now, outcome);
        failures.count += 1;
        if !failures.is_shared() && !failures.sessions.contains(&request.session) {
            failures.sessions.push(request.session);
        }
    }

    fn is_shared(&self) -> bool {
        self.sessions.len() >= MIN_FAILING_SESSIONS
    }
}
