//! One attempt at a request, through its provider's gate.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use outboard_engine::Hold;
use outboard_models::{Delta, Failure, Model, Reply, Request, Usage};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::call::{ModelCall, Progress};
use super::gate::Pass;
use crate::backend::Backend;

/// A reply counts as begun at its first output, since a stream can open with an error. One that is slow to have any
/// is looked at this often.
const CHECK: Duration = Duration::from_secs(1);
/// When to ask a silent provider that has never answered whether it is there, and when to conclude that it is not.
/// Both count from a request's entry into the queue, but one that was long in it still gets the least time.
const DOUBT: Duration = Duration::from_secs(20);
const NOBODY_THERE: Duration = Duration::from_secs(45);
const LEAST_TIME: Duration = Duration::from_secs(5);

pub(crate) struct GatedCall {
    backend: Arc<Backend>,
    pass: Pass,
    unsent: Option<(Arc<Model>, Request)>,
    sent: Option<Sent>,
}

struct Sent {
    call: ModelCall,
    nobody_there: BoxFuture<'static, Failure>,
    /// `None` once the reply has begun.
    check_at: Option<Instant>,
    had_output: bool,
}

pub(crate) enum CallEvent {
    Held(Hold),
    /// It is no longer held.
    Sent,
    Deltas(Vec<Delta>),
    Finished(Result<Reply, Failure>),
}

impl GatedCall {
    /// Dropping the call leaves the queue, or hangs up.
    pub(crate) fn new(
        backend: Arc<Backend>,
        pass: Pass,
        model: Arc<Model>,
        request: Request,
    ) -> Self {
        Self { backend, pass, unsent: Some((model, request)), sent: None }
    }

    /// What the reply has used so far.
    pub(crate) fn streamed(&self) -> Usage {
        self.sent.as_ref().map(|sent| sent.call.streamed()).unwrap_or_default()
    }

    /// Whether the provider has begun to reply.
    pub(crate) fn is_answered(&self) -> bool {
        self.sent.as_ref().is_some_and(|sent| sent.check_at.is_none())
    }

    /// Safe to drop and call again. Not to be called after [`CallEvent::Finished`].
    pub(crate) async fn next(&mut self) -> CallEvent {
        if let Some(hold) = self.pass.wait().await {
            return CallEvent::Held(hold);
        }
        if let Some((model, request)) = self.unsent.take() {
            self.sent = Some(Sent {
                call: ModelCall::new(&self.backend.providers, model, request),
                nobody_there: nobody_there(&self.backend, &self.pass),
                check_at: Some(Instant::now() + CHECK),
                had_output: false,
            });
            if self.pass.was_held() {
                return CallEvent::Sent;
            }
        }
        let Some(sent) = &mut self.sent else { return pending().await };
        let progress = match sent.check_at {
            None => Some(sent.call.next().await),
            Some(check_at) => tokio::select! {
                biased;
                progress = sent.call.next() => Some(progress),
                () = sleep_until(check_at) => None,
                failure = &mut sent.nobody_there => Some(Progress::Finished(Err(failure))),
            },
        };
        let has_response = sent.call.has_response();
        if has_response {
            self.pass.gate().note_answer();
        }
        let (has_begun, event) = match progress {
            None => {
                sent.check_at = Some(Instant::now() + CHECK);
                (has_response, CallEvent::Deltas(Vec::new()))
            }
            Some(Progress::Deltas(deltas)) => {
                sent.had_output |= !deltas.is_empty();
                (sent.had_output, CallEvent::Deltas(deltas))
            }
            Some(Progress::Finished(Ok(reply))) => (true, CallEvent::Finished(Ok(reply))),
            Some(Progress::Finished(Err(failure))) => {
                let failure =
                    if has_response { failure.in_reply(sent.had_output) } else { failure };
                (false, CallEvent::Finished(Err(self.pass.failed(failure))))
            }
        };
        if has_begun && sent.check_at.take().is_some() {
            self.pass.taken();
        }
        event
    }
}

/// Ends if a provider that has never answered does not even answer a plain GET. A first reply can rightly take
/// minutes, as while a local model loads, so its silence alone does not show a wrong address.
pub(crate) fn nobody_there(backend: &Arc<Backend>, pass: &Pass) -> BoxFuture<'static, Failure> {
    if pass.gate().has_answered() {
        return pending().boxed();
    }
    let (backend, gate) = (backend.clone(), pass.gate().clone());
    let began = Instant::from_std(pass.entered_at());
    let deadline = (began + NOBODY_THERE).max(Instant::now() + LEAST_TIME);
    Box::pin(async move {
        sleep_until(began + DOUBT).await;
        let asking = backend.providers.is_listening(gate.provider());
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
