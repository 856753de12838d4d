use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use outboard::unstable::MemoryBudget;
use outboard::{Error, ErrorCode, Outboard};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::UnauthenticatedConnections;
use crate::console::SignInCodes;
use crate::error::Result;
use crate::metrics::RequestMetrics;
use crate::request::BodyBudgets;
use crate::routes::StdinRegistry;
use crate::{Limits, Server, Token};

/// The state that all requests share.
pub(crate) struct App {
    pub mode: Mode,
    pub outboard: Outboard,
    pub token: Token,
    pub sign_in_codes: SignInCodes,
    pub limits: Limits,
    pub metrics: RequestMetrics,
    pub stdin: StdinRegistry,
    pub unauthenticated: UnauthenticatedConnections,
    /// How many connections have a client that has stopped reading.
    pub stalled_connections: AtomicUsize,
    pub body_budgets: BodyBudgets,
    pub response_budget: MemoryBudget,
    /// Cancelled when the server begins to stop, which ends all streams.
    pub draining: CancellationToken,
    /// Connections, and requests that outlive their connection.
    pub tasks: TaskTracker,
    stream_permits: Arc<Semaphore>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Serves any number of programs, resumes every interrupted turn, and can be a node of a cluster.
    Shared,
    /// Serves one program: see [`Server::private`].
    Private,
    /// Has no listener, and is called as a function.
    InProcess,
}

impl App {
    pub(crate) fn new(server: Server) -> Arc<Self> {
        let Server { mode, outboard, token, sign_in_codes, mut limits, .. } = server;
        limits.open_streams = limits.open_streams.min(Semaphore::MAX_PERMITS);
        Arc::new(Self {
            mode,
            outboard,
            token,
            sign_in_codes,
            metrics: RequestMetrics::new(),
            stdin: StdinRegistry::default(),
            unauthenticated: UnauthenticatedConnections::new(limits.tokenless_connections),
            stalled_connections: AtomicUsize::new(0),
            body_budgets: BodyBudgets::new(limits.body_budget_bytes),
            response_budget: MemoryBudget::new("large answers", limits.answer_budget_bytes),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
            stream_permits: Arc::new(Semaphore::new(limits.open_streams)),
            limits,
        })
    }

    /// Counts a stream against [`Limits::open_streams`] until the permit is dropped.
    pub(crate) fn stream_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.stream_permits.clone().try_acquire_owned().map_err(|_| {
            let limit = self.limits.open_streams;
            let message = format!("the limit of {limit} open streams is reached; close one");
            Error::from_code(ErrorCode::TooManyStreams, message)
        })
    }

    pub(crate) fn open_streams(&self) -> usize {
        self.limits.open_streams - self.stream_permits.available_permits()
    }
}
