use std::future::poll_fn;
use std::io::{self, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::mux::Stream;
use crate::protocol::{Fault, FaultKind};

/// A thread for work that would hold up the poll loop. It is made at boot, since later the pids cap may forbid it.
pub(super) struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    pub(super) fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new().spawn(|| jobs.into_iter().for_each(|job| job()))?;
        Ok(Self(sender))
    }

    /// Runs a short job and blocks until it is done.
    pub(super) fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        let _ = self.0.send(Box::new(move || drop(sender.send(job()))));
        result.recv().map_err(io::Error::other)?
    }

    /// Runs `job` after those given before it.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let waker: Waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let slot = Arc::new(Mutex::new(None));
        let filled = slot.clone();
        let failed =
            || Fault::new(FaultKind::Other, "the sandbox's guest hit a bug during this operation");
        let job = move || {
            let result = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(failed()));
            *filled.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
            waker.wake();
        };
        self.0.send(Box::new(job)).map_err(|_| failed())?;
        poll_fn(|_| {
            slot.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Ends a job that has held its worker too long, or whose caller has gone.
pub(super) struct Patience {
    caller: Stream,
    deadline: Instant,
}

impl Patience {
    pub(super) fn new(caller: Stream) -> Self {
        Self { caller, deadline: Instant::now() + Duration::from_secs(30) }
    }

    pub(super) fn is_over(&self) -> bool {
        Instant::now() > self.deadline || self.caller.is_closed()
    }

    /// A reader that fails once patience is over.
    pub(super) fn limit(&self, source: impl Read + Seek) -> impl Read + Seek {
        Limited(self, source)
    }
}

struct Limited<'a, R>(&'a Patience, R);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_over() {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "it takes too long; use a command such as `tail`",
            ));
        }
        self.1.read(buffer)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.1.seek(position)
    }
}
