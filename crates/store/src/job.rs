//! The jobs that both stores queue for their writer, which commits them in groups.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Error, Result, Write};

pub(crate) struct Job<T = Task> {
    pub task: T,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub queued_at: Instant,
    done: oneshot::Sender<Result<()>>,
}

pub(crate) enum Task {
    Write(Write),
    /// Takes the lease on this sandbox.
    Claim(String),
    Stop,
}

impl<T> Job<T> {
    /// Hands a new job to `send`. If that drops it, the result is [`Error::Closed`].
    pub(crate) fn submit<R>(task: T, send: impl FnOnce(Self) -> R) -> Commit {
        let (done, result) = oneshot::channel();
        send(Self { task, queued_at: Instant::now(), done });
        Commit(result)
    }

    pub(crate) fn finish(self, result: Result<()>) {
        let _ = self.done.send(result);
    }
}

/// Resolves once a write is on disk, or has failed.
#[derive(Debug)]
pub struct Commit(pub oneshot::Receiver<Result<()>>);

impl Future for Commit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // A writer that has stopped drops its jobs.
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or(Err(Error::Closed)))
    }
}
