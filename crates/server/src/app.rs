use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use axum::http::StatusCode;
use outboard::Outboard;
use outboard::unstable::Budget;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Tokenless;
use crate::error::{ApiError, Result};
use crate::metrics::Requests;
use crate::request::BodyBudgets;
use crate::routes::Inputs;
use crate::sign_in::Codes;
use crate::{Limits, Token};

/// What all requests share.
pub(crate) struct App {
    pub outboard: Outboard,
    pub token: Token,
    pub codes: Codes,
    pub limits: Limits,
    pub requests: Requests,
    pub inputs: Inputs,
    pub tokenless: Tokenless,
    /// How many connections have a client that has stopped reading.
    pub stalled: AtomicUsize,
    pub bodies: BodyBudgets,
    pub answers: Budget,
    /// Ends the streams when the server stops.
    pub draining: CancellationToken,
    /// Connections, and work that outlives its connection.
    pub tasks: TaskTracker,
    streams: Arc<Semaphore>,
    stream_places: usize,
}

pub(crate) type Shared = Arc<App>;
pub(crate) type State = axum::extract::State<Shared>;

impl App {
    pub(crate) fn new(outboard: Outboard, token: Token, codes: Codes, limits: Limits) -> Shared {
        let stream_places = limits.open_streams.min(Semaphore::MAX_PERMITS);
        Arc::new(Self {
            outboard,
            token,
            codes,
            tokenless: Tokenless::new(limits.tokenless_connections),
            stalled: AtomicUsize::new(0),
            bodies: BodyBudgets::new(limits.body_budget_bytes),
            answers: Budget::new("large answers", limits.answer_budget_bytes),
            limits,
            requests: Requests::default(),
            inputs: Inputs::default(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
            streams: Arc::new(Semaphore::new(stream_places)),
            stream_places,
        })
    }

    /// A place among the open streams, until it is dropped.
    pub(crate) fn open_stream(&self) -> Result<OwnedSemaphorePermit> {
        self.streams.clone().try_acquire_owned().map_err(|_| {
            let limit = self.stream_places;
            let message = format!("the limit of {limit} open streams is reached; close one");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_streams", message)
        })
    }

    pub(crate) fn open_streams(&self) -> usize {
        self.stream_places - self.streams.available_permits()
    }
}
