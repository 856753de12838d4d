//! Requests that the engine does not make: those of tools and of other harnesses. They retry as a step does.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use outboard_engine::{Attempts, Hold, Observation, Quote, Streamed, TurnError};
use outboard_models::{
    Effort, Failure, FailureKind, Model, Reply, RequestOptions, Transcript, Usage,
};
use outboard_runtime::{ModelAccount, ModelEvent, Reservation};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::Providers;
use crate::gate::Permit;
use crate::gated::GatedCall;

/// Makes such requests for one session.
pub struct Caller {
    pub providers: Arc<Providers>,
    account: ModelAccount,
    /// Outlasts a request, since a harness may disconnect on one that waits and send it again.
    failing_since: Mutex<Option<Instant>>,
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
pub struct Retries<'a> {
    caller: &'a Caller,
    attempts: Attempts,
    began: Instant,
    failing_since: Option<Instant>,
    has_waited: bool,
}

impl Caller {
    pub fn new(providers: Arc<Providers>, account: ModelAccount) -> Self {
        Self { providers, account, failing_since: None.into() }
    }

    /// Each attempt is held to the budget, and goes on the session's bill under `purpose` however it ends.
    pub async fn ask(
        &self,
        transcript: &Transcript,
        max_output: u32,
        effort: Option<Effort>,
        purpose: &str,
    ) -> Result<Reply, Failure> {
        let model = Arc::new(transcript.model().clone());
        let quote = Quote::new(model.clone(), transcript.estimated_tokens(), 0, max_output);
        let cache_key = &self.account.session.id;
        let encode =
            |max_output| transcript.request(&RequestOptions { max_output, effort, cache_key });
        let refused = |refusal: TurnError| Failure::fatal(&refusal.code, refusal.message);
        self.account.check(&model, purpose, || encode(max_output)).await.map_err(refused)?;
        let mut retries = self.retries();
        loop {
            let reservation =
                self.account.budget.clone().reserve(quote.clone()).await.map_err(refused)?;
            let request = encode(reservation.max_output());
            let permit = retries.admit(&model, request.content_length()).await?;
            let mut call = GatedCall::new(self.providers.clone(), permit, model.clone(), request);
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
                    ModelEvent::Finished(Ok(reply)) => {
                        (charge.usage, charge.purpose) = (Some(reply.usage), purpose);
                        retries.succeed();
                        return Ok(reply);
                    }
                    ModelEvent::Finished(Err(failure)) => break failure,
                    _ => {}
                }
            };
            drop((call, charge));
            retries.back_off(&failure).await?;
        }
    }

    pub fn retries(&self) -> Retries<'_> {
        let (attempts, began) = (Attempts::default(), Instant::now());
        Retries { caller: self, attempts, began, failing_since: None, has_waited: false }
    }
}

impl Retries<'_> {
    /// Waits until the next attempt may be sent.
    pub async fn admit(&mut self, model: &Model, bytes: usize) -> Result<Permit, Failure> {
        let Caller { providers, account: ModelAccount { session, retry_seconds, .. }, .. } =
            self.caller;
        let mut permit = providers.enter(session, model, bytes, self.attempts.failed);
        let mut hold = permit.wait().await;
        loop {
            hold = match hold {
                None => return Ok(permit),
                Some(Hold::Busy(error)) => {
                    self.report_wait(Observation::ModelWaiting { error });
                    let (began, hold) = (Instant::now(), permit.wait().await);
                    if let Some(since) = &mut self.failing_since {
                        *since += began.elapsed();
                    }
                    hold
                }
                Some(Hold::ProviderFailing(failure)) => {
                    self.update_waited(&failure);
                    self.report_wait(Observation::ModelWaiting { error: failure.clone().into() });
                    let left =
                        Duration::from_millis(self.attempts.left_ms(&failure, *retry_seconds));
                    let waited = timeout(left, permit.wait()).await;
                    waited.map_err(|_| self.attempts.out_of_time(&failure, *retry_seconds))?
                }
            };
        }
    }

    /// Waits after a failed attempt, or returns the final failure.
    pub async fn back_off(&mut self, failure: &Failure) -> Result<(), Failure> {
        if !matches!(failure.kind, FailureKind::Fatal | FailureKind::Overflow { .. }) {
            self.update_waited(failure);
        }
        let seed = RandomState::new().hash_one(&self.caller.account.session.id);
        let delay_ms = self.attempts.fail(failure, self.caller.account.retry_seconds, seed)?;
        let (attempt, error) = (self.attempts.failed, failure.clone().into());
        self.report_wait(Observation::ModelRetrying { attempt, delay_ms, error });
        sleep(Duration::from_millis(delay_ms)).await;
        Ok(())
    }

    /// The provider took the request, so a later failure starts a new wait.
    pub fn succeed(self) {
        *self.caller.failing_since.lock() = None;
    }

    fn update_waited(&mut self, failure: &Failure) {
        let first =
            if failure.kind == FailureKind::Unreachable { self.began } else { Instant::now() };
        let shared = *self.caller.failing_since.lock().get_or_insert(first);
        let waited = self.failing_since.get_or_insert(shared).elapsed();
        self.attempts.waited_ms = waited.as_millis().try_into().unwrap_or(u64::MAX);
    }

    fn report_wait(&mut self, wait: Observation) {
        self.has_waited = true;
        self.caller.account.report_wait(Some(wait));
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if let Some((usage, reservation)) = self.usage.zip(self.reservation.take()) {
            let used = Observation::model_used(self.model, usage, self.purpose);
            self.caller.account.report_usage(used, reservation);
        }
    }
}

impl Drop for Retries<'_> {
    fn drop(&mut self) {
        if self.has_waited {
            self.caller.account.report_wait(None);
        }
    }
}
