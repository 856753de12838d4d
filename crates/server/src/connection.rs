//! The state of each connection, and the limit on those that have not sent the token.
//!
//! A new connection is never refused, since it may be about to send the token. The oldest are evicted instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// A younger connection is not evicted: its first request may have arrived, and not have been read yet.
const GRACE: Duration = Duration::from_millis(50);

/// A connection with more traffic than this has large buffers, so there is a lower limit on those.
const HEAVY_BYTES: usize = 16 << 10;
const MAX_HEAVY: usize = 128;

pub(crate) struct Connection {
    number: u64,
    opened: Instant,
    /// Counts it among the unauthenticated connections until it sends the token.
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    traffic_bytes: AtomicUsize,
    eviction: CancellationToken,
    /// How many reservations its responses hold in the response budget.
    pub reservations: AtomicUsize,
}

pub(crate) struct UnauthenticatedConnections {
    limit: usize,
    permits: Arc<Semaphore>,
    accepted: AtomicU64,
    all: Mutex<OldestFirst>,
    heavy: Mutex<OldestFirst>,
}

type OldestFirst = BTreeMap<u64, Arc<Connection>>;

impl Connection {
    /// Ready once it must be closed.
    pub(crate) async fn evicted(&self) {
        self.eviction.cancelled().await;
        if self.is_authenticated() {
            std::future::pending().await
        }
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.permit.lock().is_none()
    }
}

impl UnauthenticatedConnections {
    pub(crate) fn new(limit: usize) -> Self {
        let limit = limit.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            limit,
            permits: Arc::new(Semaphore::new(limit)),
            accepted: AtomicU64::new(0),
            all: Mutex::default(),
            heavy: Mutex::default(),
        }
    }

    /// Adds a connection that has just been accepted, after evicting others if the limit is reached.
    pub(crate) async fn admit(&self) -> Arc<Connection> {
        let permit = loop {
            if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                break permit;
            }
            let retry_at = self.evict_oldest();
            if let Ok(Ok(permit)) = timeout_at(retry_at, self.permits.clone().acquire_owned()).await
            {
                break permit;
            }
        };
        let connection = Arc::new(Connection {
            number: self.accepted.fetch_add(1, Relaxed),
            opened: Instant::now(),
            permit: Mutex::new(Some(permit)),
            traffic_bytes: AtomicUsize::new(0),
            eviction: CancellationToken::new(),
            reservations: AtomicUsize::new(0),
        });
        self.all.lock().insert(connection.number, connection.clone());
        connection
    }

    /// Evicts several, so that accepting does not wait for each. Returns when the next one's grace period ends.
    fn evict_oldest(&self) -> Instant {
        let (all, now) = (self.all.lock(), Instant::now());
        for connection in all.values().take(self.limit.div_ceil(8)) {
            if now < connection.opened + GRACE {
                return connection.opened + GRACE;
            }
            connection.eviction.cancel();
        }
        now + GRACE
    }

    /// Counts bytes that a connection has sent or received.
    pub(crate) fn record_traffic(&self, connection: &Arc<Connection>, bytes: usize) {
        let before = connection.traffic_bytes.fetch_add(bytes, Relaxed);
        if before > HEAVY_BYTES || before + bytes <= HEAVY_BYTES || connection.is_authenticated() {
            return;
        }
        let mut heavy = self.heavy.lock();
        if heavy.len() >= MAX_HEAVY
            && let Some((_, oldest)) = heavy.pop_first()
        {
            oldest.eviction.cancel();
        }
        heavy.insert(connection.number, connection.clone());
    }

    /// For a connection that has sent the token, or has closed.
    pub(crate) fn remove(&self, connection: &Connection) {
        let permit = connection.permit.lock().take();
        if permit.is_some() {
            self.all.lock().remove(&connection.number);
            self.heavy.lock().remove(&connection.number);
        }
    }

    pub(crate) fn count(&self) -> u64 {
        (self.limit - self.permits.available_permits()) as u64
    }
}

/// Has the kernel keep a new connection until it has sent something, for up to 15 seconds. A client
/// that is slow to send its first request then takes no descriptor, and can't be evicted meanwhile.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "neither socket2 nor rustix has this option")]
pub(crate) fn defer_accept(listener: &tokio::net::TcpListener) {
    let (socket, seconds): (_, libc::c_int) = (std::os::fd::AsRawFd::as_raw_fd(listener), 15);
    let (value, length) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the socket is open while it is borrowed, and the kernel only reads the one integer.
    unsafe { libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, length) };
}
