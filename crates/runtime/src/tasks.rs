//! A runner's tasks, and the one queue by which all that they do comes back to it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::task::AtomicWaker;
use outboard_engine::{CallCheck, CallId, Input, Observation};
use outboard_models::{ToolResult, ToolSpec};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{DropGuard, Reservation};

pub(crate) enum TaskEvent {
    ToolsFound(FoundTools),
    Checked(CallId, CallCheck),
    Woke(CallId, Awake),
    /// A running command printed this.
    Output(CallId, String),
    Finished(CallId, Box<Outcome>),
    /// Why a request that is not the engine's waits, or with `None` that it no longer does.
    RequestWaiting(Option<Observation>),
    /// What such a request has used. The reservation is dropped once that is counted.
    RequestUsed(Observation, Reservation),
}

#[derive(Default)]
pub struct FoundTools {
    /// For the engine to get first.
    pub inputs: Vec<Input>,
    /// The session's stored settings already say how to call them.
    pub tools: Vec<ToolSpec>,
}

/// A running sandbox, which stays awake for as long as `guard` is held.
pub struct Awake {
    pub boot: String,
    pub guard: DropGuard,
}

/// How a call ended.
#[derive(Default)]
pub struct Outcome {
    pub result: ToolResult,
    /// For the engine to get first.
    pub inputs: Vec<Input>,
    /// Lets the sandbox forget the result. It is called once the journal has that.
    pub release: Option<Release>,
}

pub(crate) type Release = Box<dyn FnOnce() + Send + Sync>;

impl From<ToolResult> for Outcome {
    fn from(result: ToolResult) -> Self {
        Self { result, ..Self::default() }
    }
}

/// Dropping it ends the tasks. A command goes on in its sandbox, for the next runner to rejoin.
#[derive(Default)]
pub(crate) struct Tasks {
    running: JoinSet<Option<TaskEvent>>,
    pub queue: Arc<Queue>,
}

/// Unlike a channel, it allocates nothing until it is used.
#[derive(Default)]
pub(crate) struct Queue {
    events: Mutex<VecDeque<TaskEvent>>,
    runner: AtomicWaker,
}

impl Tasks {
    pub(crate) fn spawn(&mut self, task: impl Future<Output = Option<TaskEvent>> + Send + 'static) {
        self.running.spawn(task);
    }

    /// A task's last event comes after all that it queued, so output and costs precede their result.
    /// A task's panic becomes the session's. Cancel safe.
    pub(crate) fn next(&mut self) -> impl Future<Output = TaskEvent> {
        poll_fn(|context| {
            self.queue.runner.register(context.waker());
            let mut last = None;
            while last.is_none()
                && let Poll::Ready(Some(joined)) = self.running.poll_join_next(context)
            {
                match joined.map_err(tokio::task::JoinError::try_into_panic) {
                    Ok(event) => last = event,
                    Err(Ok(panic)) => std::panic::resume_unwind(panic),
                    Err(Err(_)) => {}
                }
            }
            let mut queued = self.queue.events.lock();
            let Some(first) = queued.pop_front() else {
                return last.map_or(Poll::Pending, Poll::Ready);
            };
            queued.extend(last);
            Poll::Ready(first)
        })
    }
}

impl Queue {
    pub(crate) fn push(&self, event: TaskEvent) {
        self.events.lock().push_back(event);
        self.runner.wake();
    }

    pub(crate) fn pop(&self) -> Option<TaskEvent> {
        self.events.lock().pop_front()
    }
}
