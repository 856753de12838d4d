//! One queue for each provider, for all requests of a backend. `policy.rs` and `limiter.rs` decide; this runs them.

mod limiter;
mod policy;
#[cfg(test)]
mod simulation;

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outboard_api::ErrorCode;
use outboard_engine::{Hold, TurnError};
use outboard_models::{Failure, FailureKind, Model};
use outboard_runtime::SessionIds;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep_until, timeout_at};

use self::policy::{Outcome, Policy, Request, Ticket};
use crate::{Endpoint, Providers, send::unusable};

/// A shorter wait is not reported. A longer one's cause is checked this often.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// How often a lasting failure is reported again, to a session and to the log.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// A refusal that asks for a longer wait is about a quota, which sending more slowly does not help.
const LONGEST_RATE_WAIT_MS: u64 = 600_000;

pub(crate) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    policy: Policy,
    waiters: HashMap<Ticket, oneshot::Sender<()>>,
    timer: Option<Instant>,
    warned_at: Option<Instant>,
    /// Failures since that warning.
    failures: u64,
    /// The last failure, while the provider has never answered.
    unreachable: Option<Failure>,
}

/// A request's place in the queue, and then among the open requests. Dropping it gives that up.
pub struct Permit {
    pub endpoint: Arc<Endpoint>,
    ticket: Ticket,
    admission: Option<oneshot::Receiver<()>>,
    pub(crate) entered_at: Instant,
    pub(crate) is_accepted: bool,
    check_at: Instant,
    /// Doubles with each hold, so that a cause that keeps changing does not fill a journal.
    pause: Duration,
    /// The code of the last [`Hold`], and its time.
    reported: Option<(String, Instant)>,
}

impl Providers {
    /// Queues a request that has failed `failures` times before.
    pub(crate) fn enqueue(
        &self,
        sender: &SessionIds,
        model: &Model,
        bytes: usize,
        failures: u32,
    ) -> Result<Permit, Failure> {
        // A stored model can name a provider that is gone.
        let endpoint = self.endpoint(&model.provider).map_err(|error| unusable(&error))?.clone();
        let hash = |name: &str| BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        let (model, group, session) = (hash(&model.id), hash(&sender.root), hash(&sender.id));
        let request = Request { model, group, session, bytes, failures };
        let (admit, admission) = oneshot::channel();
        let (ticket, now) = endpoint.queue.update(|state, now| {
            let ticket = state.policy.arrive(now, request);
            state.waiters.insert(ticket, admit);
            (ticket, now)
        });
        Ok(Permit {
            endpoint,
            ticket,
            admission: Some(admission),
            entered_at: now,
            is_accepted: false,
            check_at: now + REPORT_AFTER,
            pause: REPORT_AFTER,
            reported: None,
        })
    }

    /// How many requests are open, and how many wait.
    pub fn load(&self) -> (u64, u64) {
        self.endpoints.iter().fold((0, 0), |(open, queued), endpoint| {
            let policy = &endpoint.queue.0.lock().policy;
            (open + policy.open as u64, queued + policy.queued() as u64)
        })
    }
}

impl Queue {
    pub(crate) fn new(max_concurrent: Option<NonZeroU32>) -> Arc<Self> {
        let policy = Policy::new(max_concurrent.map_or(usize::MAX, |most| most.get() as usize));
        Arc::new(Self(Mutex::new(State { policy, ..State::default() })))
    }

    /// Makes a change, admits all that may then be sent, and sets a timer for the rest.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.0.lock();
        let now = Instant::now();
        let result = change(&mut state, now);
        while let Some(ticket) = state.policy.poll(now) {
            let _ = state.waiters.remove(&ticket).map(|waiter| waiter.send(()));
        }
        state.timer.take_if(|timer| *timer <= now);
        if let Some(deadline) = state.policy.deadline()
            && state.timer.is_none_or(|timer| deadline < timer)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            state.timer = Some(deadline);
            runtime.spawn(self.clone().wake_at(deadline));
        }
        result
    }

    async fn wake_at(self: Arc<Self>, deadline: Instant) {
        sleep_until(deadline.into()).await;
        self.update(|_, _| ());
    }
}

impl Permit {
    /// Why the request waits. It does not quote the provider, whose errors were about other sessions' requests.
    fn hold(&self) -> Option<Hold> {
        let (state, name) = (self.endpoint.queue.0.lock(), &self.endpoint.provider.name);
        if let (Some(failure), false) = (&state.unreachable, self.endpoint.has_answered()) {
            return Some(Hold::ProviderFailing(failure.clone()));
        }
        let (code, message) = match state.policy.failure_mode(self.ticket) {
            Some(Outcome::RateLimited) => {
                (ErrorCode::RateLimited, format!("{name} is limiting the rate of requests"))
            }
            Some(_) => {
                (ErrorCode::ProviderError, format!("{name} is overloaded, failing or out of reach"))
            }
            None if state.policy.is_full() => {
                let most = state.policy.max_open;
                let message = format!("{name} has its `max_concurrent` of {most} requests open");
                return Some(Hold::Busy(TurnError::new(ErrorCode::MaxConcurrent, message)));
            }
            None => return None,
        };
        let kind = FailureKind::Transient { retry_after_ms: None };
        Some(Hold::ProviderFailing(Failure { kind, ..Failure::fatal(code, message) }))
    }

    /// `None` once the request may be sent. Cancel safe.
    pub(crate) async fn wait(&mut self) -> Option<Hold> {
        while let Some(admission) = &mut self.admission {
            if timeout_at(self.check_at.into(), admission).await.is_ok() {
                self.admission = None;
                break;
            }
            let now = Instant::now();
            self.check_at = now + REPORT_AFTER;
            let Some(hold) = self.hold() else { continue };
            let (code, is_repeated) = match &hold {
                Hold::Busy(error) => (&error.code, false),
                Hold::ProviderFailing(failure) => (&failure.code, true),
            };
            let is_due = |(reported, at): &(String, Instant)| match reported == code {
                true => is_repeated && now >= *at + REPORT_INTERVAL,
                false => now >= *at + self.pause,
            };
            if self.reported.as_ref().is_none_or(is_due) {
                self.pause = REPORT_INTERVAL.min(self.pause * 2);
                self.reported = Some((code.clone(), now));
                return Some(hold);
            }
        }
        None
    }

    /// True once, if [`Self::wait`] has returned a hold.
    pub(crate) fn end_hold(&mut self) -> bool {
        self.reported.take().is_some()
    }

    /// Records that the reply has begun.
    pub fn accepted(&mut self) {
        if !std::mem::replace(&mut self.is_accepted, true) {
            let (queue, ticket) = (&self.endpoint.queue, self.ticket);
            queue.update(|state, now| state.policy.handle_outcome(now, ticket, Outcome::Accepted));
        }
    }

    /// Records a failure, and returns it, marked as unreachable if the provider has never answered.
    pub fn failed(&self, mut failure: Failure) -> Failure {
        if !failure.is_transport() && failure.kind != FailureKind::Fatal {
            self.endpoint.note_answer();
        } else if !self.endpoint.has_answered() {
            failure = failure.never_answered();
        }
        let outcome = match failure.kind {
            FailureKind::Transient { retry_after_ms: Some(LONGEST_RATE_WAIT_MS..) }
            | FailureKind::Broken
            | FailureKind::Overflow { .. }
            | FailureKind::Fatal => Outcome::Rejected,
            _ if failure.error_code() == ErrorCode::RateLimited => Outcome::RateLimited,
            _ => Outcome::Failed,
        };
        let is_transient =
            !matches!(failure.kind, FailureKind::Fatal | FailureKind::Overflow { .. });
        let warning = self.endpoint.queue.update(|state, now| {
            state.policy.handle_outcome(now, self.ticket, outcome);
            state.unreachable = (failure.kind == FailureKind::Unreachable).then(|| failure.clone());
            state.failures += u64::from(is_transient);
            let is_due = state.warned_at.is_none_or(|at| now >= at + REPORT_INTERVAL);
            (is_transient && is_due).then(|| {
                state.warned_at = Some(now);
                (std::mem::take(&mut state.failures), state.policy.queued())
            })
        });
        if let Some((failures, queued)) = warning {
            let (provider, code) = (&self.endpoint.provider.name, &failure.code);
            tracing::warn!(provider, code, failures, queued, "requests to a provider are failing");
        }
        failure
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.endpoint.queue.update(|state, now| {
            state.waiters.remove(&self.ticket);
            state.policy.leave(now, self.ticket);
        });
    }
}
