//! One attempt at a request, through its provider's gate.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use outboard_models::{Failure, Model, Request, Usage};
use outboard_runtime::{ModelEvent, ModelProgress};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::Providers;
use crate::call::{ModelCall, Progress};
use crate::gate::Permit;

/// A reply counts as begun at its first output, since a stream can open with an error. One that is slow to have any
/// is looked at this often.
const CHECK: Duration = Duration::from_secs(1);
/// When to ask a silent provider that has never answered whether it is there, and when to conclude that it is not.
/// Both count from a request's entry into the queue, but one that was long in it still gets the least time.
const PROBE_AFTER: Duration = Duration::from_secs(20);
const NO_LISTENER_TIMEOUT: Duration = Duration::from_secs(45);
const LEAST_TIME: Duration = Duration::from_secs(5);

pub(crate) struct GatedCall {
    providers: Arc<Providers>,
    permit: Permit,
    unsent: Option<(Arc<Model>, Request)>,
    sent: Option<Sent>,
}

struct Sent {
    call: ModelCall,
    detect_no_listener: BoxFuture<'static, Failure>,
    /// `None` once the reply has begun.
    check_at: Option<Instant>,
    had_output: bool,
}

impl GatedCall {
    /// Dropping the call leaves the queue, or disconnects.
    pub(crate) fn new(
        providers: Arc<Providers>,
        permit: Permit,
        model: Arc<Model>,
        request: Request,
    ) -> Self {
        Self { providers, permit, unsent: Some((model, request)), sent: None }
    }

    /// What the reply has used so far.
    pub(crate) fn streamed(&self) -> Usage {
        self.sent.as_ref().map(|sent| sent.call.streamed()).unwrap_or_default()
    }

    pub(crate) fn into_stream(self) -> BoxStream<'static, ModelProgress> {
        let next = async |mut call: Self| {
            let event = call.next().await;
            let is_answered = call.sent.as_ref().is_some_and(|sent| sent.check_at.is_none());
            Some((ModelProgress { event, streamed: call.streamed(), is_answered }, call))
        };
        stream::unfold(self, next).boxed()
    }

    /// Cancel safe. Not to be called after [`ModelEvent::Finished`].
    pub(crate) async fn next(&mut self) -> ModelEvent {
        if let Some(hold) = self.permit.wait().await {
            return ModelEvent::Held(hold);
        }
        if let Some((model, request)) = self.unsent.take() {
            self.sent = Some(Sent {
                call: ModelCall::new(&self.providers, model, request),
                detect_no_listener: detect_no_listener(&self.providers, &self.permit),
                check_at: Some(Instant::now() + CHECK),
                had_output: false,
            });
            if self.permit.was_held() {
                return ModelEvent::Sent;
            }
        }
        let Some(sent) = &mut self.sent else { return pending().await };
        let progress = match sent.check_at {
            None => Some(sent.call.next().await),
            Some(check_at) => tokio::select! {
                biased;
                progress = sent.call.next() => Some(progress),
                () = sleep_until(check_at) => None,
                failure = &mut sent.detect_no_listener => Some(Progress::Finished(Err(failure))),
            },
        };
        let has_response = sent.call.has_response();
        if has_response {
            self.permit.gate().note_answer();
        }
        let (has_begun, event) = match progress {
            None => {
                sent.check_at = Some(Instant::now() + CHECK);
                (has_response, ModelEvent::Deltas(Vec::new()))
            }
            Some(Progress::Deltas(deltas)) => {
                sent.had_output |= !deltas.is_empty();
                (sent.had_output, ModelEvent::Deltas(deltas))
            }
            Some(Progress::Finished(Ok(reply))) => (true, ModelEvent::Finished(Ok(reply))),
            Some(Progress::Finished(Err(failure))) => {
                let failure =
                    if has_response { failure.in_reply(sent.had_output) } else { failure };
                (false, ModelEvent::Finished(Err(self.permit.failed(failure))))
            }
        };
        if has_begun && sent.check_at.take().is_some() {
            self.permit.taken();
        }
        event
    }
}

/// Ends if a provider that has never answered does not even answer a plain GET. A first reply can rightly take
/// minutes, as while a local model loads, so its silence alone does not show a wrong address.
pub fn detect_no_listener(
    providers: &Arc<Providers>,
    permit: &Permit,
) -> BoxFuture<'static, Failure> {
    if permit.gate().has_answered() {
        return pending().boxed();
    }
    let (providers, gate) = (providers.clone(), permit.gate().clone());
    let began = Instant::from_std(permit.entered_at());
    let deadline = (began + NO_LISTENER_TIMEOUT).max(Instant::now() + LEAST_TIME);
    Box::pin(async move {
        sleep_until(began + PROBE_AFTER).await;
        let asking = providers.is_listening(gate.provider());
        if !gate.has_answered() && timeout_at(deadline, asking).await == Ok(true) {
            gate.note_answer();
        }
        sleep_until(deadline).await;
        if gate.has_answered() {
            return pending().await;
        }
        Failure::transport(format!("the provider {} sent nothing", gate.provider()))
    })
}
