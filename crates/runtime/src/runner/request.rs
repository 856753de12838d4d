//! The engine's model request: its check by hooks, its reservation, and its stream.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use outboard_api::DeltaKind;
use outboard_engine::{Input, Preview, Purpose, Quote, RequestId, TurnError};
use outboard_models::{Delta, Model, Request};

use crate::{Attempt, ModelClient, ModelEvent, ModelProgress, Reservation, SessionState};

/// An engine has at most one request at a time.
pub(super) struct ModelSlot {
    client: Arc<dyn ModelClient>,
    stage: Stage,
    reservation: Option<Reservation>,
}

enum Stage {
    Idle,
    Reserving(RequestId, BoxFuture<'static, Reserved>),
    Streaming(RequestId, Purpose, BoxStream<'static, ModelProgress>),
}

/// With the notes that hooks added.
type Reserved = Result<(Reservation, Vec<String>), TurnError>;

pub(super) enum RequestEvent {
    Reserved(RequestId, Reserved),
    Progress(RequestId, Purpose, ModelProgress),
}

impl ModelSlot {
    pub(super) fn new(client: Arc<dyn ModelClient>) -> Self {
        Self { client, stage: Stage::Idle, reservation: None }
    }

    pub(super) fn is_streaming(&self) -> bool {
        matches!(self.stage, Stage::Streaming(..))
    }

    pub(super) fn reserve(
        &mut self,
        id: RequestId,
        mut quote: Quote,
        preview: Option<Box<Preview>>,
        state: &SessionState,
    ) {
        // Its subagents are done by the time that a root calls its model.
        quote.shares &= state.ids.parent.is_some();
        let budget = state.tree.budget(state.engine.settings().budget);
        let check = preview.map(|preview| (preview, state.hooks.clone(), state.ids.clone()));
        let reserving = async move {
            let mut notes = Vec::new();
            if let Some((preview, hooks, ids)) = check {
                let is_step = preview.purpose != Purpose::Summary;
                let purpose = if is_step { "step" } else { "summary" };
                let checking = hooks.check_request(&ids, &quote.model, purpose, preview.request);
                let changes = Box::pin(checking).await?;
                if is_step {
                    quote.max_output = quote.max_output.min(changes.max_output);
                    notes = changes.notes;
                }
            }
            Ok((budget.reserve(quote).await?, notes))
        };
        (self.stage, self.reservation) = (Stage::Reserving(id, Box::pin(reserving)), None);
    }

    pub(super) fn send(
        &mut self,
        id: RequestId,
        model: Arc<Model>,
        request: Request,
        purpose: Purpose,
        state: &mut SessionState,
    ) {
        if let Purpose::Step { step } = purpose {
            (state.step, state.deltas) = (step, 0);
        }
        let failures = state.engine.failed_attempts();
        let attempt = Attempt { session: &state.ids, model, request, failures };
        self.stage = Stage::Streaming(id, purpose, self.client.clone().send(attempt));
    }

    pub(super) fn abort(&mut self) {
        (self.stage, self.reservation) = (Stage::Idle, None);
    }

    /// The stream is read only if `may_read`. Each event must be [handled](Self::handle). Cancel safe.
    pub(super) fn next(&mut self, may_read: bool) -> impl Future<Output = RequestEvent> {
        poll_fn(move |context| match &mut self.stage {
            Stage::Reserving(id, future) => {
                future.as_mut().poll(context).map(|it| RequestEvent::Reserved(*id, it))
            }
            Stage::Streaming(id, purpose, stream) if may_read => {
                let Some(progress) = ready!(stream.as_mut().poll_next(context)) else {
                    return Poll::Pending;
                };
                Poll::Ready(RequestEvent::Progress(*id, *purpose, progress))
            }
            _ => Poll::Pending,
        })
    }

    /// Queues the inputs that an event gives.
    pub(super) fn handle(&mut self, event: RequestEvent, state: &mut SessionState) {
        let (request, purpose, progress) = match event {
            RequestEvent::Progress(request, purpose, progress) => (request, purpose, progress),
            RequestEvent::Reserved(request, reserved) => {
                self.stage = Stage::Idle;
                let max_output = reserved.map(|(reservation, notes)| {
                    if !notes.is_empty() {
                        state.push(Input::RequestNote { request, text: notes.join("\n") });
                    }
                    self.reservation.insert(reservation).max_output()
                });
                return state.push(Input::Reserved { request, max_output });
            }
        };
        // It may have been aborted while the runner waited with this event in hand.
        if !matches!(self.stage, Stage::Streaming(current, ..) if current == request) {
            return;
        }
        state.engine.set_streamed(progress.streamed);
        let is_sent_afresh =
            matches!(progress.event, ModelEvent::Sent) && state.engine.failed_attempts() == 0;
        if progress.is_answered || is_sent_afresh {
            state.end_model_wait();
        }
        match progress.event {
            ModelEvent::Held(hold) => state.push(Input::ModelHeld { request, hold: Some(hold) }),
            ModelEvent::Sent => state.push(Input::ModelHeld { request, hold: None }),
            ModelEvent::Deltas(_) if purpose == Purpose::Summary => {}
            ModelEvent::Deltas(deltas) => deltas.into_iter().for_each(|delta| match delta {
                Delta::Text(text) => state.show(DeltaKind::Text, None, text),
                Delta::Reasoning(text) => state.show(DeltaKind::Reasoning, None, text),
                Delta::CallNamed(_) => {}
            }),
            ModelEvent::Finished(result) => {
                self.stage = Stage::Idle;
                state.push_cost(Input::ModelFinished { request, result }, self.reservation.take());
            }
        }
    }
}

impl RequestEvent {
    pub(super) fn is_finished(&self) -> bool {
        matches!(self, Self::Progress(.., ModelProgress { event: ModelEvent::Finished(_), .. }))
    }

    /// The tools of the calls that have begun to stream in.
    pub(super) fn named_tools(&self) -> impl Iterator<Item = &str> {
        let deltas = match self {
            Self::Progress(_, Purpose::Step { .. }, progress) => match &progress.event {
                ModelEvent::Deltas(deltas) => &deltas[..],
                _ => &[],
            },
            _ => &[],
        };
        deltas.iter().filter_map(|delta| {
            if let Delta::CallNamed(name) = delta { Some(&**name) } else { None }
        })
    }
}
