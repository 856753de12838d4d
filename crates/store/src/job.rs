//! The jobs that both stores queue for their writer, which commits them in groups.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Error, Write};

pub(crate) struct Job {
    pub task: Task,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub queued_at: Instant,
    done: oneshot::Sender<Result<(), Error>>,
}

pub(crate) enum Task {
    Write(Write),
    /// Takes the lease on this sandbox.
    Claim(String),
    Stop,
}

impl Job {
    pub(crate) fn new(task: Task) -> (Self, Commit) {
        let (done, result) = oneshot::channel();
        (Self { task, queued_at: Instant::now(), done }, Commit(result))
    }

    pub(crate) fn write(&self) -> Option<&Write> {
        if let Task::Write(write) = &self.task { Some(write) } else { None }
    }

    pub(crate) fn finish(self, result: Result<(), Error>) {
        let _ = self.done.send(result);
    }
}

/// Resolves once a write is on disk, or has failed.
#[derive(Debug)]
pub struct Commit(pub oneshot::Receiver<Result<(), Error>>);

impl Future for Commit {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // A writer that has stopped drops its jobs.
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or(Err(Error::Closed)))
    }
}
