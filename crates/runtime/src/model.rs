//! How the runtime reaches models.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use outboard_api::Error;
use outboard_engine::{Hold, Observation, TurnError};
use outboard_models::{Delta, Failure, Model, Reply, Request, Usage};

use crate::tasks::{Queue, TaskEvent};
use crate::{CostBudget, Hooks, Reservation, SessionIds};

/// Sends requests, one attempt at a time. The engine decides when to try again.
#[async_trait]
pub trait ModelClient: Send + Sync {
    /// The model called `provider/id` as it is configured now, provided that it can be called.
    fn find_model(&self, name: &str) -> Result<Model, Error>;

    /// The stream ends with [`ModelEvent::Finished`]. Dropping it aborts the request.
    fn send(self: Arc<Self>, attempt: Attempt<'_>) -> BoxStream<'static, ModelProgress>;

    /// Names the address at which the model's provider has answered, for a session to store.
    fn answered_address(&self, _model: &Model) -> Option<&str> {
        None
    }

    /// Called when a session of this model is loaded, with the [address](Self::answered_address) that it stored.
    async fn prepare(&self, _model: &Model, _answered_address: &str) {}
}

pub struct Attempt<'a> {
    pub session: &'a SessionIds,
    pub model: Arc<Model>,
    pub request: Request,
    /// How many times it has failed before.
    pub failures: u32,
}

pub struct ModelProgress {
    pub event: ModelEvent,
    /// What the reply has used so far.
    pub streamed: Usage,
    /// Whether the provider has begun to reply.
    pub is_answered: bool,
}

pub enum ModelEvent {
    Held(Hold),
    /// It is no longer held.
    Sent,
    Deltas(Vec<Delta>),
    Finished(Result<Reply, Failure>),
}

/// Puts the requests of a session's tools and harness under its limits and hooks, and on its bill.
pub struct ModelAccount {
    pub session: SessionIds,
    pub retry_seconds: u32,
    pub budget: CostBudget,
    pub(crate) hooks: Arc<Hooks>,
    pub(crate) events: Weak<Queue>,
}

impl ModelAccount {
    /// Shows a request to the hooks, which may refuse it.
    pub async fn check(
        &self,
        model: &Model,
        purpose: &str,
        request: impl FnOnce() -> Request,
    ) -> Result<(), TurnError> {
        if self.hooks.checks_requests() {
            self.hooks.check_request(&self.session, model, purpose, request()).await?;
        }
        Ok(())
    }

    /// Says why a request waits, or with `None` that it no longer does.
    pub fn report_wait(&self, wait: Option<Observation>) {
        self.report(TaskEvent::RequestWaiting(wait));
    }

    pub fn report_usage(&self, used: Observation, reservation: Reservation) {
        self.report(TaskEvent::RequestUsed(used, reservation));
    }

    fn report(&self, event: TaskEvent) {
        if let Some(queue) = self.events.upgrade() {
            queue.push(event);
        }
    }
}
