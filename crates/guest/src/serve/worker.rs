use std::io::{self, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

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
        let (sender, result) = oneshot::channel();
        // A panic drops the sender.
        let job = AssertUnwindSafe(move || drop(sender.send(job())));
        let _ = self.0.send(Box::new(move || drop(catch_unwind(job))));
        let bug = "the sandbox's guest hit a bug during this operation";
        result.await.map_err(|_| Fault::new(FaultKind::Other, bug))?
    }
}

/// When a job must stop: after 30 seconds, or when its caller disconnects.
pub(super) struct Deadline {
    caller: Stream,
    deadline: Instant,
}

impl Deadline {
    pub(super) fn new(caller: Stream) -> Self {
        Self { caller, deadline: Instant::now() + Duration::from_secs(30) }
    }

    pub(super) fn has_passed(&self) -> bool {
        Instant::now() > self.deadline || self.caller.is_closed()
    }
}

/// A reader that fails once the deadline has passed.
pub(super) struct Limited<'a, R>(pub &'a Deadline, pub R);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.has_passed() {
            let advice = "it takes too long; use a command such as `tail`";
            return Err(io::Error::new(io::ErrorKind::TimedOut, advice));
        }
        self.1.read(buffer)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.1.seek(position)
    }
}
