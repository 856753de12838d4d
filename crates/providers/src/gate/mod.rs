//! One gate for each provider, which all requests of a backend pass. `policy.rs` and `pace.rs` decide; this runs them.

mod pace;
mod policy;
#[cfg(test)]
mod simulation;

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use outboard_api::ErrorCode;
use outboard_engine::{Hold, TurnError};
use outboard_models::{Failure, FailureKind, Model, Provider};
use outboard_runtime::SessionIds;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio::time::{sleep_until, timeout_at};

use self::policy::{Outcome, Policy, Request, Ticket};
use crate::Providers;

/// A shorter wait is not worth telling of. A longer one's cause is checked this often.
const NOTICEABLE: Duration = Duration::from_secs(1);
/// How often a lasting failure is reported again, to a session and to the log.
const REMINDER: Duration = Duration::from_secs(60);
/// A refusal that asks for a longer wait is about a quota, which sending more slowly does not help.
const LONGEST_RATE_WAIT_MS: u64 = 600_000;

pub(crate) struct Gate {
    provider: String,
    max_concurrent: usize,
    /// A digest of the provider's address.
    address: String,
    has_answered: AtomicBool,
    state: Mutex<State>,
}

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
    gate: Arc<Gate>,
    ticket: Ticket,
    admission: Option<oneshot::Receiver<()>>,
    entered_at: Instant,
    check_at: Instant,
    /// Doubles with each hold, so that a cause that keeps changing does not fill a journal.
    pause: Duration,
    /// The code of the last [`Hold`], and its time.
    reported: Option<(String, Instant)>,
}

impl Providers {
    /// Queues a request that has failed `failures` times before.
    pub fn enter(&self, sender: &SessionIds, model: &Model, bytes: usize, failures: u32) -> Permit {
        // A stored model can name a provider that is gone. Its request fails once it is let through.
        let unknown = || Gate::new(&Provider::new(&model.provider, model.api, ""));
        self.gate(model).cloned().unwrap_or_else(unknown).enter(sender, model, bytes, failures)
    }

    pub(crate) fn gate(&self, model: &Model) -> Option<&Arc<Gate>> {
        self.endpoint(&model.provider).ok().map(|endpoint| &endpoint.gate)
    }

    /// How many requests are open, and how many wait.
    pub fn load(&self) -> (u64, u64) {
        self.endpoints.iter().fold((0, 0), |(open, queued), endpoint| {
            let policy = &endpoint.gate.state.lock().policy;
            (open + policy.open() as u64, queued + policy.queued() as u64)
        })
    }
}

impl Gate {
    pub(crate) fn new(provider: &Provider) -> Arc<Self> {
        let max_concurrent = provider.max_concurrent.map_or(usize::MAX, |most| most.get() as usize);
        // Without the parts that may hold a secret.
        let url = provider.base_url.as_deref().unwrap_or_default();
        let address = url.split('?').next().and_then(|url| url.rsplit('@').next());
        let digest = Sha256::digest(address.unwrap_or_default());
        Arc::new(Self {
            provider: provider.name.clone(),
            max_concurrent,
            address: format!("{digest:.12x}"),
            has_answered: AtomicBool::new(false),
            state: Mutex::new(State {
                policy: Policy::new(max_concurrent),
                waiters: HashMap::new(),
                timer: None,
                warned_at: None,
                failures: 0,
                unreachable: None,
            }),
        })
    }

    fn enter(
        self: &Arc<Self>,
        sender: &SessionIds,
        model: &Model,
        bytes: usize,
        failures: u32,
    ) -> Permit {
        let hash = |name: &str| BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        let (model, group, session) = (hash(&model.id), hash(&sender.root), hash(&sender.id));
        let (admit, admission) = oneshot::channel();
        let (ticket, now) = self.change(|state, now| {
            let ticket =
                state.policy.arrive(now, Request { model, group, session, bytes, failures });
            state.waiters.insert(ticket, admit);
            (ticket, now)
        });
        let (gate, admission) = (self.clone(), Some(admission));
        Permit {
            gate,
            ticket,
            admission,
            entered_at: now,
            check_at: now + NOTICEABLE,
            pause: NOTICEABLE,
            reported: None,
        }
    }

    /// Names the provider's address if that has answered. Sessions store it, so that the next backend knows.
    pub(crate) fn answered_address(&self) -> Option<&str> {
        self.has_answered().then_some(self.address.as_str())
    }

    /// Takes a stored [`Self::answered_address`].
    pub(crate) fn recall(&self, address: &str) {
        if address == self.address {
            self.note_answer();
        }
    }

    pub(crate) fn provider(&self) -> &str {
        &self.provider
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub(crate) fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
    }

    /// Makes a change, lets go all that may then be sent, and sets a timer for the rest.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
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
        self.change(|_, _| ());
    }

    /// In our own words, since the provider's were about another session's request.
    fn hold(&self, ticket: Ticket) -> Option<Hold> {
        let (state, name) = (self.state.lock(), &self.provider);
        if let Some(failure) = state.unreachable.as_ref().filter(|_| !self.has_answered()) {
            return Some(Hold::ProviderFailing(failure.clone()));
        }
        let (code, message) = match state.policy.failure_mode(ticket) {
            Some(Outcome::RateLimited) => {
                (ErrorCode::RateLimited, format!("{name} is limiting the rate of requests"))
            }
            Some(_) => {
                (ErrorCode::ProviderError, format!("{name} is overloaded, failing or out of reach"))
            }
            None if state.policy.is_full() => {
                let most = self.max_concurrent;
                let message = format!("{name} has its `max_concurrent` of {most} requests open");
                return Some(Hold::Busy(TurnError::new(ErrorCode::MaxConcurrent, message)));
            }
            None => return None,
        };
        let kind = FailureKind::Transient { retry_after_ms: None };
        Some(Hold::ProviderFailing(Failure { kind, ..Failure::fatal(code, message) }))
    }
}

impl Permit {
    /// `None` once the request may be sent. Cancel safe.
    pub async fn wait(&mut self) -> Option<Hold> {
        while let Some(admission) = &mut self.admission {
            if timeout_at(self.check_at.into(), admission).await.is_ok() {
                self.admission = None;
                break;
            }
            let now = Instant::now();
            self.check_at = now + NOTICEABLE;
            let Some(hold) = self.gate.hold(self.ticket) else { continue };
            let (code, is_repeated) = match &hold {
                Hold::Busy(error) => (&error.code, false),
                Hold::ProviderFailing(failure) => (&failure.code, true),
            };
            let is_due = |(reported, at): &(String, Instant)| match reported == code {
                true => is_repeated && now >= *at + REMINDER,
                false => now >= *at + self.pause,
            };
            if self.reported.as_ref().is_none_or(is_due) {
                self.pause = REMINDER.min(self.pause * 2);
                self.reported = Some((code.clone(), now));
                return Some(hold);
            }
        }
        None
    }

    /// Whether [`Self::wait`] has returned a hold.
    pub(crate) fn was_held(&self) -> bool {
        self.reported.is_some()
    }

    pub(crate) fn entered_at(&self) -> Instant {
        self.entered_at
    }

    pub(crate) fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    /// The reply has begun.
    pub fn taken(&self) {
        self.gate.note_answer();
        self.gate
            .change(|state, now| state.policy.handle_outcome(now, self.ticket, Outcome::Taken));
    }

    /// Learns from a failure, and returns it as it is to be acted on.
    pub fn failed(&self, mut failure: Failure) -> Failure {
        if !failure.is_transport() && failure.kind != FailureKind::Fatal {
            self.gate.note_answer();
        } else if !self.gate.has_answered() {
            failure = failure.never_answered();
        }
        let outcome = match failure.kind {
            FailureKind::Transient { retry_after_ms: Some(LONGEST_RATE_WAIT_MS..) }
            | FailureKind::Broken
            | FailureKind::Overflow { .. }
            | FailureKind::Fatal => Outcome::Answered,
            _ if failure.error_code() == ErrorCode::RateLimited => Outcome::RateLimited,
            _ => Outcome::Failed,
        };
        let is_transient =
            !matches!(failure.kind, FailureKind::Fatal | FailureKind::Overflow { .. });
        let warning = self.gate.change(|state, now| {
            state.policy.handle_outcome(now, self.ticket, outcome);
            state.unreachable = (failure.kind == FailureKind::Unreachable).then(|| failure.clone());
            state.failures += u64::from(is_transient);
            (is_transient && state.warned_at.is_none_or(|at| now >= at + REMINDER)).then(|| {
                state.warned_at = Some(now);
                (std::mem::take(&mut state.failures), state.policy.queued())
            })
        });
        if let Some((failures, queued)) = warning {
            let (provider, code) = (&self.gate.provider, &failure.code);
            tracing::warn!(provider, code, failures, queued, "requests to a provider are failing");
        }
        failure
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.gate.change(|state, now| {
            state.waiters.remove(&self.ticket);
            state.policy.leave(now, self.ticket);
        });
    }
}
