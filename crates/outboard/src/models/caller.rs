//! Requests that the engine does not make: those of tools and of other harnesses. They wait out trouble as a step does.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use outboard_engine::{Attempts, Hold, Observation, Quote, Streamed};
use outboard_models::{
    Effort, Failure, FailureKind, Model, Reply, RequestOptions, Transcript, Usage,
};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep, timeout};

use super::gate::{Pass, Sender};
use super::gated::{CallEvent, GatedCall};
use crate::backend::Backend;
use crate::runtime::{Budget, Reservation};

/// Makes such requests for one session.
pub(crate) struct Caller {
    pub backend: Arc<Backend>,
    pub root: String,
    pub session: String,
    pub retry_seconds: u32,
    pub budget: Budget,
    pub news: UnboundedSender<CallerNews>,
    /// Outlasts a request, since a harness may hang up on one that waits and send it again.
    pub trouble_since: Mutex<Option<Instant>>,
}

/// What a [`Caller`] tells its session.
pub(crate) enum CallerNews {
    /// Why it waits, or with `None` that it no longer does.
    Waits(Option<Observation>),
    Used(Observation, Reservation),
}

/// Reports what an attempt has used once it is dropped.
struct Charge<'a> {
    caller: &'a Caller,
    model: &'a Model,
    usage: Option<Usage>,
    purpose: &'a str,
    reservation: Option<Reservation>,
}

/// The attempts at one request.
pub(crate) struct Retries<'a> {
    caller: &'a Caller,
    attempts: Attempts,
    began: Instant,
    trouble_since: Option<Instant>,
    has_waited: bool,
}

impl Caller {
    /// Each attempt is held to the budget, and goes on the session's bill under `purpose` however it ends.
    pub(crate) async fn ask(
        &self,
        transcript: &Transcript,
        max_output: u32,
        effort: Option<Effort>,
        purpose: &str,
    ) -> Result<Reply, Failure> {
        let model = Arc::new(transcript.model().clone());
        let quote = Quote::new(model.clone(), transcript.estimated_tokens(), 0, max_output);
        let mut retries = self.retries();
        loop {
            let reserved = self.budget.clone().reserve(quote.clone()).await;
            let reservation =
                reserved.map_err(|limit| Failure::fatal(&limit.code, limit.message))?;
            let max_output = reservation.max_output();
            let request = transcript.request(&RequestOptions {
                max_output,
                effort,
                cache_key: &self.session,
            });
            let pass = retries.admit(&model, request.content_length()).await?;
            let mut call = GatedCall::new(self.backend.clone(), pass, model.clone(), request);
            let reservation = Some(reservation);
            let mut charge = Charge {
                caller: self,
                model: &model,
                usage: None,
                purpose: "interrupted",
                reservation,
            };
            let failure = loop {
                let event = call.next().await;
                charge.usage = Streamed::owed(call.streamed(), quote.input);
                match event {
                    CallEvent::Finished(Ok(reply)) => {
                        (charge.usage, charge.purpose) = (Some(reply.usage), purpose);
                        retries.succeed();
                        return Ok(reply);
                    }
                    CallEvent::Finished(Err(failure)) => break failure,
                    _ => {}
                }
            };
            drop((call, charge));
            retries.back_off(&failure).await?;
        }
    }

    pub(crate) fn retries(&self) -> Retries<'_> {
        let (attempts, began) = (Attempts::default(), Instant::now());
        Retries { caller: self, attempts, began, trouble_since: None, has_waited: false }
    }
}

impl Retries<'_> {
    /// Waits until the next attempt may be sent.
    pub(crate) async fn admit(&mut self, model: &Model, bytes: usize) -> Result<Pass, Failure> {
        let Caller { backend, root, session, retry_seconds, .. } = self.caller;
        let sender = Sender { root, session };
        let mut pass = backend.providers.enter(sender, model, bytes, self.attempts.failed);
        let mut hold = pass.wait().await;
        loop {
            hold = match hold {
                None => return Ok(pass),
                Some(Hold::Busy(error)) => {
                    self.tell(Observation::ModelWaiting { error });
                    let (began, hold) = (Instant::now(), pass.wait().await);
                    if let Some(since) = &mut self.trouble_since {
                        *since += began.elapsed();
                    }
                    hold
                }
                Some(Hold::Trouble(trouble)) => {
                    self.meet(&trouble);
                    self.tell(Observation::ModelWaiting { error: trouble.clone().into() });
                    let left =
                        Duration::from_millis(self.attempts.left_ms(&trouble, *retry_seconds));
                    let waited = timeout(left, pass.wait()).await;
                    waited.map_err(|_| self.attempts.out_of_time(&trouble, *retry_seconds))?
                }
            };
        }
    }

    /// Waits after a failed attempt, or returns the final failure.
    pub(crate) async fn back_off(&mut self, failure: &Failure) -> Result<(), Failure> {
        if !matches!(failure.kind, FailureKind::Fatal | FailureKind::Overflow { .. }) {
            self.meet(failure);
        }
        let seed = RandomState::new().hash_one(&self.caller.session);
        let delay_ms = self.attempts.fail(failure, self.caller.retry_seconds, seed)?;
        let (attempt, error) = (self.attempts.failed, failure.clone().into());
        self.tell(Observation::ModelRetrying { attempt, delay_ms, error });
        sleep(Duration::from_millis(delay_ms)).await;
        Ok(())
    }

    /// The provider took the request, so later trouble is new.
    pub(crate) fn succeed(self) {
        *self.caller.trouble_since.lock() = None;
    }

    fn meet(&mut self, trouble: &Failure) {
        let first =
            if trouble.kind == FailureKind::Unreachable { self.began } else { Instant::now() };
        let shared = *self.caller.trouble_since.lock().get_or_insert(first);
        let waited = self.trouble_since.get_or_insert(shared).elapsed();
        self.attempts.waited_ms = waited.as_millis().try_into().unwrap_or(u64::MAX);
    }

    fn tell(&mut self, wait: Observation) {
        self.has_waited = true;
        let _ = self.caller.news.send(CallerNews::Waits(Some(wait)));
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if let Some((usage, reservation)) = self.usage.zip(self.reservation.take()) {
            let used = Observation::model_used(self.model, usage, self.purpose);
            let _ = self.caller.news.send(CallerNews::Used(used, reservation));
        }
    }
}

impl Drop for Retries<'_> {
    fn drop(&mut self) {
        if self.has_waited {
            let _ = self.caller.news.send(CallerNews::Waits(None));
        }
    }
}
