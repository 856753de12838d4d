use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::app::Shared;
use crate::connection::Connection;

/// A closing socket is read until it has been quiet for this long, or for the longest time.
const QUIET: Duration = Duration::from_secs(5);
const LONGEST_LINGER: Duration = Duration::from_secs(30);

/// A client that has read nothing for this long counts as stalled.
const STALL: Duration = Duration::from_secs(1);

/// A client's connection. It gives up on a client that stops reading, and closes gently.
pub(crate) struct Socket {
    stream: TcpStream,
    connection: Arc<Connection>,
    app: Shared,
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
    pub(crate) fn new(stream: TcpStream, connection: Arc<Connection>, app: Shared) -> Self {
        let _ = stream.set_nodelay(true);
        // Or the kernel would take megabytes for each client that does not read, outside any budget.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10);
        Self { stream, connection, app, blocked: None, closing: None }
    }

    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    /// Ready once the client has not read for too long, which is sooner if it is in others' way.
    fn poll_patience(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { connection, app, blocked, .. } = self;
        let period = STALL.min(app.limits.stall_timeout);
        let blocked = blocked.get_or_insert_with(|| Blocked {
            since: Instant::now(),
            check: Box::pin(sleep(period)),
            is_stalled: false,
        });
        loop {
            ready!(blocked.check.as_mut().poll(cx));
            // The newest to stall is the likeliest to go on, so another makes way.
            let is_one_too_many =
                blocked.is_stalled && app.stalled.load(Relaxed) > app.limits.stalled_connections;
            let holds_room = connection.reservations.load(Relaxed) > 0;
            if blocked.since.elapsed() >= app.limits.stall_timeout
                || is_one_too_many
                || (holds_room && app.answers.is_contended())
            {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut blocked.is_stalled, true) {
                app.stalled.fetch_add(1, Relaxed);
            }
            blocked.check.as_mut().reset(Instant::now() + period);
        }
    }

    fn unblock(&mut self) {
        if self.blocked.take().is_some_and(|blocked| blocked.is_stalled) {
            self.app.stalled.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.unblock();
        self.app.tokenless.release(&self.connection);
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
        self.app.tokenless.weigh(&self.connection, buffer.filled().len() - before);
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
            self.app.tokenless.weigh(&self.connection, bytes);
            return Poll::Ready(Ok(bytes));
        }
        ready!(self.poll_patience(cx));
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
        let (since, quiet) =
            closing.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(QUIET))));
        let mut scratch = [0; 16 * 1024];
        while since.elapsed() < LONGEST_LINGER && !app.draining.is_cancelled() {
            let mut dropped = ReadBuf::new(&mut scratch);
            match Pin::new(&mut *stream).poll_read(cx, &mut dropped) {
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !dropped.filled().is_empty() => {
                    quiet.as_mut().reset(Instant::now() + QUIET);
                }
                Poll::Ready(_) => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
