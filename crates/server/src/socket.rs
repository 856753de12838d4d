use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::app::App;
use crate::connection::Connection;

/// A closing socket is read until no data has come for `LINGER_IDLE`, and for `MAX_LINGER` at most.
const LINGER_IDLE: Duration = Duration::from_secs(5);
const MAX_LINGER: Duration = Duration::from_secs(30);

/// A client that has read nothing for this long counts as stalled.
const STALL: Duration = Duration::from_secs(1);

/// A client's connection. It times out if the client stops reading, and lingers when it closes.
pub(crate) struct Socket {
    stream: TcpStream,
    pub connection: Arc<Connection>,
    app: Arc<App>,
    blocked: Option<Blocked>,
    closing: Option<(Instant, Pin<Box<Sleep>>)>,
}

/// A write that waits for the client.
struct Blocked {
    since: Instant,
    check: Pin<Box<Sleep>>,
    is_stalled: bool,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, connection: Arc<Connection>, app: Arc<App>) -> Self {
        let _ = stream.set_nodelay(true);
        // Or the kernel would take megabytes for each client that does not read, outside any budget.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10);
        Self { stream, connection, app, blocked: None, closing: None }
    }

    /// Ready once the client has not read for too long. That is sooner if it holds what other clients wait for.
    fn poll_write_timeout(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { connection, app, blocked, .. } = self;
        let period = STALL.min(app.limits.stall_timeout);
        let blocked = blocked.get_or_insert_with(|| Blocked {
            since: Instant::now(),
            check: Box::pin(sleep(period)),
            is_stalled: false,
        });
        loop {
            ready!(blocked.check.as_mut().poll(cx));
            // The client that stalled last is the likeliest to go on, so an earlier one is dropped.
            let is_one_too_many = blocked.is_stalled
                && app.stalled_connections.load(Relaxed) > app.limits.stalled_connections;
            let holds_budget = connection.reservations.load(Relaxed) > 0;
            if blocked.since.elapsed() >= app.limits.stall_timeout
                || is_one_too_many
                || (holds_budget && app.response_budget.is_contended())
            {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut blocked.is_stalled, true) {
                app.stalled_connections.fetch_add(1, Relaxed);
            }
            blocked.check.as_mut().reset(Instant::now() + period);
        }
    }

    fn unblock(&mut self) {
        if self.blocked.take().is_some_and(|blocked| blocked.is_stalled) {
            self.app.stalled_connections.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.unblock();
        self.app.unauthenticated.remove(&self.connection);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.app.unauthenticated.record_traffic(&self.connection, buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices) {
            self.unblock();
            let bytes = written?;
            self.app.unauthenticated.record_traffic(&self.connection, bytes);
            return Poll::Ready(Ok(bytes));
        }
        ready!(self.poll_write_timeout(cx));
        self.unblock();
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Closing with input unread sends a reset, and a client that is still sending its body would
    /// never see the refusal. So the rest is read and dropped.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, app, closing, .. } = self.get_mut();
        if closing.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let (since, idle) =
            closing.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(LINGER_IDLE))));
        let mut scratch = [0; 16 * 1024];
        while since.elapsed() < MAX_LINGER && !app.draining.is_cancelled() {
            let mut dropped = ReadBuf::new(&mut scratch);
            match Pin::new(&mut *stream).poll_read(cx, &mut dropped) {
                Poll::Pending => return idle.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !dropped.filled().is_empty() => {
                    idle.as_mut().reset(Instant::now() + LINGER_IDLE);
                }
                Poll::Ready(_) => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
