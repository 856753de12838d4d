//! Runs tasks on one thread with `async-executor`, and waits for descriptors and timers with `poll(2)`.
//!
//! `async-io` is not used because it always starts a thread. Threads count against the sandbox's pids cap, and
//! `relay` mode must start even at that cap. It also measured 88 KiB more memory and 10% more CPU for a command.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use async_executor::LocalExecutor;
use futures_lite::FutureExt;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::mux::{MAX_FRAME, add_waker};

type Waits = BTreeMap<u64, (Event, Waker)>;

thread_local! {
    static EXECUTOR: RefCell<Weak<LocalExecutor<'static>>> = const { RefCell::new(Weak::new()) };
    /// What tasks are waiting for, and the last key. An entry is removed when its event happens.
    static WAITS: RefCell<(u64, Waits)> = const { RefCell::new((0, BTreeMap::new())) };
}

enum Event {
    Ready(Fd, PollFlags),
    Time(Instant),
}

/// Runs `main` to its end, and the tasks it spawns meanwhile. A panic ends only its own task.
pub(super) fn run<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let executor = Rc::new(LocalExecutor::new());
    EXECUTOR.set(Rc::downgrade(&executor));
    let eventfd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let reactor = Arc::new(Reactor { eventfd, is_woken: false.into(), is_polling: false.into() });
    let (mut main, waker) = (pin!(executor.run(main)), Waker::from(reactor.clone()));
    loop {
        reactor.is_woken.store(false, Ordering::SeqCst);
        if let Poll::Ready(value) = main.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(value);
        }
        reactor.poll()?;
    }
}

/// Starts a task. Tasks take their first steps in the order they were spawned.
pub(super) fn spawn(task: impl Future<Output = ()> + 'static) {
    let executor = EXECUTOR.with_borrow(Weak::upgrade).expect("tasks are spawned within `run`");
    executor.spawn(task.boxed_local()).detach();
}

pub(super) async fn sleep(duration: Duration) {
    match Instant::now().checked_add(duration) {
        Some(deadline) => wait_for(Event::Time(deadline)).await,
        None => std::future::pending().await,
    }
}

/// Gives tasks that need not wait enough turns to finish.
pub(super) async fn run_ready_tasks() {
    for _ in 0..16 {
        futures_lite::future::yield_now().await;
    }
}

/// `None` if `limit` passes first.
pub(super) async fn with_timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    unless(sleep(limit), work).await
}

/// `None` if `event` happens first.
pub(super) async fn unless<T>(event: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let cancelled = async {
        event.await;
        None
    };
    async { Some(work.await) }.or(cancelled).await
}

async fn wait_for(event: Event) {
    struct Registration(u64);
    impl Drop for Registration {
        fn drop(&mut self) {
            let _ = WAITS.try_with(|waits| waits.borrow_mut().1.remove(&self.0));
        }
    }
    let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let registration = WAITS.with_borrow_mut(|(last, waits)| {
        *last += 1;
        waits.insert(*last, (event, waker));
        Registration(*last)
    });
    let is_waiting = || WAITS.with_borrow(|(_, waits)| waits.contains_key(&registration.0));
    poll_fn(|_| if is_waiting() { Poll::Pending } else { Poll::Ready(()) }).await;
}

struct Reactor {
    /// Lets another thread interrupt `poll`.
    eventfd: OwnedFd,
    is_woken: AtomicBool,
    is_polling: AtomicBool,
}

impl Reactor {
    /// Wakes the tasks whose events have happened, blocking first if no task can run.
    fn poll(&self) -> io::Result<()> {
        WAITS.with_borrow_mut(|(_, waits)| {
            let mut polled = vec![PollFd::new(&self.eventfd, PollFlags::IN)];
            let mut timeout = Duration::from_secs(3600);
            let now = Instant::now();
            for (event, _) in waits.values() {
                match event {
                    Event::Ready(fd, flags) => polled.push(PollFd::new(fd, *flags)),
                    Event::Time(at) => timeout = timeout.min(at.saturating_duration_since(now)),
                }
            }
            self.is_polling.store(true, Ordering::SeqCst);
            if self.is_woken.load(Ordering::SeqCst) {
                timeout = Duration::ZERO;
            }
            match rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref()) {
                Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
                Err(error) => return Err(error.into()),
            }
            self.is_polling.store(false, Ordering::SeqCst);
            let mut ready =
                polled.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<_>>().into_iter();
            if ready.next() == Some(true) {
                let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
            }
            let now = Instant::now();
            waits.retain(|_, (event, waker)| {
                let happened = match event {
                    Event::Ready(..) => ready.next() == Some(true),
                    Event::Time(deadline) => *deadline <= now,
                };
                if happened {
                    waker.wake_by_ref();
                }
                !happened
            });
            Ok(())
        })
    }
}

impl Wake for Reactor {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        if self.is_polling.swap(false, Ordering::SeqCst) {
            let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
        }
    }
}

/// Wakes tasks that wait for some state to change.
#[derive(Default)]
pub(super) struct Notify(RefCell<Vec<Waker>>);

impl Notify {
    pub(super) fn notify_all(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }

    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        self.until_some(|| condition().then_some(())).await;
    }

    pub(super) async fn until_some<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| match check() {
            Some(value) => Poll::Ready(value),
            None => {
                add_waker(&mut self.0.borrow_mut(), context.waker());
                Poll::Pending
            }
        })
        .await
    }
}

/// A pipe or socket that never blocks the thread.
#[derive(Clone)]
pub(super) struct Fd(Rc<OwnedFd>);

impl Fd {
    pub(super) fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = fd.into();
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self(Rc::new(fd)))
    }

    pub(super) async fn ready(&self, flags: PollFlags) {
        wait_for(Event::Ready(self.clone(), flags)).await;
    }

    /// Empty at the end. It always waits a turn first, so that a busy source cannot starve other tasks.
    pub(super) async fn read(&self) -> io::Result<Vec<u8>> {
        loop {
            self.ready(PollFlags::IN).await;
            match self.read_now() {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Ok(result?),
            }
        }
    }

    /// `None` at the end, or after an error.
    pub(super) async fn next_chunk(&self) -> Option<Vec<u8>> {
        self.read().await.ok().filter(|bytes| !bytes.is_empty())
    }

    pub(super) async fn copy_to(&self, to: &Self) -> io::Result<()> {
        loop {
            match self.read().await? {
                bytes if bytes.is_empty() => return Ok(()),
                bytes => to.write_all(&bytes).await?,
            }
        }
    }

    /// Copies to a socket, and then shuts that down for writing.
    pub(super) async fn copy_and_shut_down(&self, to: &Self) {
        let _ = self.copy_to(to).await;
        let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
    }

    fn read_now(&self) -> rustix::io::Result<Vec<u8>> {
        Ok(rustix::io::read(self, &mut [MaybeUninit::uninit(); MAX_FRAME])?.0.to_vec())
    }

    /// Passes on what is in the pipe at this moment.
    pub(super) fn drain(&self, mut sink: impl FnMut(Vec<u8>)) {
        let mut left = rustix::io::ioctl_fionread(self).unwrap_or_default() as usize;
        while left > 0
            && let Some(bytes) = self.read_now().ok().filter(|bytes| !bytes.is_empty())
        {
            left = left.saturating_sub(bytes.len());
            sink(bytes);
        }
    }

    pub(super) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::io::write(self, bytes) {
                Err(Errno::AGAIN | Errno::INTR) => self.ready(PollFlags::OUT).await,
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }

    /// The next connection to a listening socket.
    pub(super) async fn accept(&self) -> Self {
        loop {
            self.ready(PollFlags::IN).await;
            let accepted = rustix::net::accept_with(self, rustix::net::SocketFlags::CLOEXEC);
            match accepted.map_err(io::Error::from).and_then(Self::new) {
                Ok(connection) => return connection,
                // Out of descriptors or memory, most likely: trying at once would spin.
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
