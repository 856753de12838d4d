//! Requests that the engine does not make: those of tools and of other harnesses. They retry as a step does.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use outboard_engine::{Attempts, Hold, Observation, Quote, Streamed, TurnError};
use outboard_models::{Effort, Failure, FailureKind, Model, Reply, RequestOptions, Transcript};
use outboard_runtime::{ModelAccount, ModelEvent, Reservation};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{ModelCall, Permit, Providers};

/// Makes such requests for one session.
pub struct RetryingClient {
    pub providers: Arc<Providers>,
    account: ModelAccount,
    /// Outlasts a request, since a harness may disconnect on one that waits and send it again.
    failing_since: Mutex<Option<Instant>>,
}

/// Reports what an attempt has used when it is dropped, so that a cancelled one is counted too.
struct Charge<'a> {
    account: &'a ModelAccount,
    used: Option<Observation>,
    reservation: Option<Reservation>,
}

/// The attempts at one request.
pub struct Retries<'a> {
    client: &'a RetryingClient,
    attempts: Attempts,
    began: Instant,
    failing_since: Option<Instant>,
    has_waited: bool,
}

impl RetryingClient {
    pub fn new(providers: Arc<Providers>, account: ModelAccount) -> Self {
        Self { providers, account, failing_since: None.into() }
    }

    /// Each attempt is held to the budget, and is counted in the session's usage under `purpose` however it ends.
    pub async fn ask(
        &self,
        transcript: &Transcript,
        max_output: u32,
        effort: Option<Effort>,
        purpose: &str,
    ) -> Result<Reply, Failure> {
        let model = Arc::new(transcript.model().clone());
        let quote = Quote::new(model.clone(), transcript.estimated_tokens(), 0, max_output);
        let (account, cache_key) = (&self.account, &self.account.session.id);
        let encode =
            |max_output| transcript.request(&RequestOptions { max_output, effort, cache_key });
        let refused = |refusal: TurnError| Failure::fatal(&refusal.code, refusal.message);
        account.check(&model, purpose, || encode(max_output)).await.map_err(refused)?;
        let mut retries = self.retries();
        loop {
            let reservation =
                account.budget.clone().reserve(quote.clone()).await.map_err(refused)?;
            let request = encode(reservation.max_output());
            let permit = retries.admit(&model, request.content_length()).await?;
            let mut call = ModelCall::new(permit, model.clone(), request);
            let mut charge = Charge { account, used: None, reservation: Some(reservation) };
            let failure = loop {
                let progress = call.next().await;
                let owed = Streamed::owed(progress.streamed, quote.input);
                charge.used = owed.map(|it| Observation::model_used(&model, it, "interrupted"));
                match progress.event {
                    ModelEvent::Finished(Ok(reply)) => {
                        charge.used = Some(Observation::model_used(&model, reply.usage, purpose));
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
        Retries { client: self, attempts, began, failing_since: None, has_waited: false }
    }
}

impl Retries<'_> {
    /// Waits until the next attempt may be sent.
    pub async fn admit(&mut self, model: &Model, bytes: usize) -> Result<Permit, Failure> {
        let ModelAccount { session, retry_seconds, .. } = &self.client.account;
        let mut permit =
            self.client.providers.enqueue(session, model, bytes, self.attempts.failed)?;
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
                    let left_ms = self.attempts.left_ms(&failure, *retry_seconds);
                    let waited = timeout(Duration::from_millis(left_ms), permit.wait()).await;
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
        let seed = RandomState::new().hash_one(&self.client.account.session.id);
        let delay_ms = self.attempts.fail(failure, self.client.account.retry_seconds, seed)?;
        let (attempt, error) = (self.attempts.failed, failure.clone().into());
        self.report_wait(Observation::ModelRetrying { attempt, delay_ms, error });
        sleep(Duration::from_millis(delay_ms)).await;
        Ok(())
    }

    /// The provider took the request, so a later failure starts a new wait.
    pub fn succeed(self) {
        *self.client.failing_since.lock() = None;
    }

    fn update_waited(&mut self, failure: &Failure) {
        let first =
            if failure.kind == FailureKind::Unreachable { self.began } else { Instant::now() };
        let shared = *self.client.failing_since.lock().get_or_insert(first);
        let waited = self.failing_since.get_or_insert(shared).elapsed();
        self.attempts.waited_ms = waited.as_millis().try_into().unwrap_or(u64::MAX);
    }

    fn report_wait(&mut self, wait: Observation) {
        self.has_waited = true;
        self.client.account.report_wait(Some(wait));
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if let Some((used, reservation)) = self.used.take().zip(self.reservation.take()) {
            self.account.report_usage(used, reservation);
        }
    }
}

impl Drop for Retries<'_> {
    fn drop(&mut self) {
        if self.has_waited {
            self.client.account.report_wait(None);
        }
    }
}
