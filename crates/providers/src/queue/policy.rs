//! Which of a provider's requests is sent next, and when. It does no I/O, and is given the time.
//!
//! Call [`Policy::poll`] until it returns `None` after every change, and again at [`Policy::deadline`].

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::limiter::RateLimiter;

/// What was learned of a model is forgotten once it has had no requests for this long.
const LANE_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Policy {
    pub max_open: usize,
    /// By model, since providers limit each on its own, and each can fail on its own.
    lanes: BTreeMap<u64, Lane>,
    tickets: HashMap<Ticket, Entry>,
    issued: u64,
    admitted: u64,
    pub open: usize,
}

/// Names are hashed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub model: u64,
    /// Those of one group take turns with other groups. A session and its subagents are one.
    pub group: u64,
    pub session: u64,
    pub bytes: usize,
    /// How many times it has failed before.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Accepted,
    /// It was refused for a reason of its own.
    Rejected,
    RateLimited,
    /// The provider is overloaded, broken or out of reach.
    Failed,
}

struct Lane {
    limiter: RateLimiter,
    queue: BTreeSet<Place>,
    /// The turn of the last request that was sent. A group has one request in each turn.
    turn: u64,
    /// The last turn that each group has a request in.
    groups: HashMap<u64, u64>,
    /// When it last sent, counted in requests. Lanes take turns at `max_concurrent`.
    served: u64,
    tickets: usize,
    used_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// False if the limiter exempts it.
    is_limited: bool,
    turn: u64,
    /// One that was refused has waited its turn once already.
    is_new: bool,
    ticket: Ticket,
}

struct Entry {
    request: Request,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Queued { place: Place, since: Instant },
    Sent { at: Instant, waited: bool },
    Resolved,
}

impl Request {
    /// If so, the fault is likely its own, and its failures say nothing of the provider.
    pub(super) fn keeps_failing(&self) -> bool {
        self.failures >= 3
    }
}

impl Policy {
    pub(super) fn new(max_open: usize) -> Self {
        Self { max_open, ..Self::default() }
    }

    pub(super) fn arrive(&mut self, now: Instant, request: Request) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        self.lanes.retain(|_, lane| lane.tickets > 0 || now < lane.used_at + LANE_LIFETIME);
        let lane = self.lanes.entry(request.model).or_insert_with(|| Lane::new(now));
        let is_new = request.failures == 0 || request.keeps_failing();
        let last = lane.groups.entry(request.group).or_default();
        *last = (*last + 1).max(lane.turn + u64::from(is_new));
        let place =
            Place { is_limited: !lane.limiter.exempts(&request), turn: *last, is_new, ticket };
        lane.queue.insert(place);
        lane.tickets += 1;
        self.tickets.insert(ticket, Entry { request, stage: Stage::Queued { place, since: now } });
        ticket
    }

    /// The next request that may be sent now.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Ticket> {
        self.lanes.values_mut().for_each(|lane| lane.limiter.expire(now));
        if self.is_full() {
            return None;
        }
        let ready = self.lanes.values_mut().filter(|lane| lane.is_ready(now));
        let lane = ready.min_by_key(|lane| lane.served)?;
        let mut places = lane.queue.iter().copied();
        let place = if lane.limiter.is_probing() {
            // A probe must not be one that would fail anyway.
            let failures = |place: &Place| self.tickets[&place.ticket].request.failures;
            places.min_by_key(|place| (place.is_limited, failures(place)))?
        } else {
            places.next()?
        };
        let entry = self.tickets.get_mut(&place.ticket)?;
        let waited = matches!(entry.stage, Stage::Queued { since, .. } if since < now);
        entry.stage = Stage::Sent { at: now, waited: waited && place.is_limited };
        if place.is_limited {
            lane.limiter.send(now);
            lane.turn = lane.turn.max(lane.queue.first().map_or(0, |first| first.turn));
        }
        lane.remove(place, entry.request.group);
        (self.admitted, self.open) = (self.admitted + 1, self.open + 1);
        lane.served = self.admitted;
        Some(place.ticket)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let waiting = self.lanes.values().filter(|lane| !lane.queue.is_empty() && !self.is_full());
        waiting.filter_map(|lane| lane.limiter.next_slot()).min()
    }

    /// Only the first outcome of a request counts.
    pub(super) fn handle_outcome(&mut self, now: Instant, ticket: Ticket, outcome: Outcome) {
        if let Some(entry) = self.tickets.get_mut(&ticket)
            && let Stage::Sent { at, waited } = entry.stage
            && let Some(lane) = self.lanes.get_mut(&entry.request.model)
        {
            entry.stage = Stage::Resolved;
            lane.limiter.handle_outcome(now, &entry.request, (at, waited), outcome);
        }
    }

    /// The request is over, or was cancelled in the queue.
    pub(super) fn leave(&mut self, now: Instant, ticket: Ticket) {
        let Some(Entry { request, stage }) = self.tickets.remove(&ticket) else { return };
        let Some(lane) = self.lanes.get_mut(&request.model) else { return };
        (lane.tickets, lane.used_at) = (lane.tickets - 1, now);
        match stage {
            Stage::Queued { place, .. } => lane.remove(place, request.group),
            Stage::Sent { .. } | Stage::Resolved => self.open -= 1,
        }
    }

    /// How the provider is failing for this request's model.
    pub(super) fn failure_mode(&self, ticket: Ticket) -> Option<Outcome> {
        self.lanes.get(&self.tickets.get(&ticket)?.request.model)?.limiter.failure_mode()
    }

    pub(super) fn is_full(&self) -> bool {
        self.open >= self.max_open
    }

    pub(super) fn queued(&self) -> usize {
        self.tickets.len() - self.open
    }
}

impl Lane {
    fn new(now: Instant) -> Self {
        let (limiter, (queue, groups)) = (RateLimiter::new(now), Default::default());
        Self { limiter, queue, turn: 0, groups, served: 0, tickets: 0, used_at: now }
    }

    fn is_ready(&self, now: Instant) -> bool {
        let first = self.queue.first();
        first.is_some_and(|place| !place.is_limited || self.limiter.next_slot() <= Some(now))
    }

    fn remove(&mut self, place: Place, group: u64) {
        self.queue.remove(&place);
        if self.queue.is_empty() {
            self.groups.clear();
        } else if self.groups.get(&group) == Some(&place.turn) {
            self.groups.remove(&group);
        }
    }
}
