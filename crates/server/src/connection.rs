//! What is known of each connection, and the budget for those that have shown no token.
//!
//! A new connection is never refused, since it may be about to show one. The oldest make way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// A client's first request follows its connection at once, but may not have been read yet.
const GRACE: Duration = Duration::from_millis(50);

/// One that has sent and got more than this has large buffers, and only so many such are kept.
const HEAVY_BYTES: usize = 16 << 10;
const MAX_HEAVY: usize = 128;

pub(crate) struct Connection {
    number: u64,
    opened: Instant,
    /// Its place among those without a token, until it shows one.
    place: Mutex<Option<OwnedSemaphorePermit>>,
    traffic: AtomicUsize,
    unwanted: CancellationToken,
    /// How many parts of its answers hold room in their budget.
    pub reservations: AtomicUsize,
}

/// The connections that have shown no token.
pub(crate) struct Tokenless {
    limit: usize,
    places: Arc<Semaphore>,
    accepted: AtomicU64,
    all: Mutex<OldestFirst>,
    heavy: Mutex<OldestFirst>,
}

type OldestFirst = BTreeMap<u64, Arc<Connection>>;

impl Connection {
    /// Ready once it must be closed. Poll the connection first: its token may be waiting to be read.
    pub(crate) async fn evicted(&self) {
        self.unwanted.cancelled().await;
        if self.has_token() {
            std::future::pending().await
        }
    }

    pub(crate) fn has_token(&self) -> bool {
        self.place.lock().is_none()
    }
}

impl Tokenless {
    pub(crate) fn new(limit: usize) -> Self {
        let limit = limit.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            limit,
            places: Arc::new(Semaphore::new(limit)),
            accepted: AtomicU64::new(0),
            all: Mutex::default(),
            heavy: Mutex::default(),
        }
    }

    /// Makes room for a connection that has just been accepted.
    pub(crate) async fn admit(&self) -> Arc<Connection> {
        let place = loop {
            if let Ok(place) = self.places.clone().try_acquire_owned() {
                break place;
            }
            let look_again = self.evict_oldest();
            if let Ok(Ok(place)) = timeout_at(look_again, self.places.clone().acquire_owned()).await
            {
                break place;
            }
        };
        let connection = Arc::new(Connection {
            number: self.accepted.fetch_add(1, Relaxed),
            opened: Instant::now(),
            place: Mutex::new(Some(place)),
            traffic: AtomicUsize::new(0),
            unwanted: CancellationToken::new(),
            reservations: AtomicUsize::new(0),
        });
        self.all.lock().insert(connection.number, connection.clone());
        connection
    }

    /// Evicts several, so that accepting does not wait for each. Returns when the next one's grace ends.
    fn evict_oldest(&self) -> Instant {
        let (all, now) = (self.all.lock(), Instant::now());
        for connection in all.values().take(self.limit.div_ceil(8)) {
            if now < connection.opened + GRACE {
                return connection.opened + GRACE;
            }
            connection.unwanted.cancel();
        }
        now + GRACE
    }

    /// Counts bytes that a connection has sent or got.
    pub(crate) fn weigh(&self, connection: &Arc<Connection>, bytes: usize) {
        let before = connection.traffic.fetch_add(bytes, Relaxed);
        if before > HEAVY_BYTES || before + bytes <= HEAVY_BYTES || connection.has_token() {
            return;
        }
        let mut heavy = self.heavy.lock();
        if heavy.len() >= MAX_HEAVY
            && let Some((_, oldest)) = heavy.pop_first()
        {
            oldest.unwanted.cancel();
        }
        heavy.insert(connection.number, connection.clone());
    }

    /// For a connection that has shown the token, or has closed.
    pub(crate) fn release(&self, connection: &Connection) {
        let place = connection.place.lock().take();
        if place.is_some() {
            self.all.lock().remove(&connection.number);
            self.heavy.lock().remove(&connection.number);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.limit - self.places.available_permits()
    }
}

/// Has the kernel keep a new connection until it has sent something, for up to 15 seconds. A client
/// that is slow to send its first request then takes no descriptor, and can't be evicted meanwhile.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "neither socket2 nor rustix has this option")]
pub(crate) fn defer_silent(listener: &TcpListener) {
    let (socket, seconds): (_, libc::c_int) = (std::os::fd::AsRawFd::as_raw_fd(listener), 15);
    let (value, length) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the socket is open while it is borrowed, and the kernel only reads the one integer.
    unsafe { libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, length) };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn defer_silent(_: &TcpListener) {}
