use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::app::Shared;

/// A closing socket is read until it has been quiet for this long, or for the longest time.
const QUIET: Duration = Duration::from_secs(5);
const LONGEST_LINGER: Duration = Duration::from_secs(30);

/// A client's connection. It gives up on a client that stops reading, and closes gently.
pub(crate) struct Socket {
    stream: TcpStream,
    app: Shared,
    stalled: Option<Pin<Box<Sleep>>>,
    closing: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, app: Shared) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream, app, stalled: None, closing: None }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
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
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, app, stalled, .. } = self.get_mut();
        let written = Pin::new(stream).poll_write_vectored(cx, slices);
        if written.is_ready() {
            *stalled = None;
            return written;
        }
        ready!(
            stalled
                .get_or_insert_with(|| Box::pin(sleep(app.limits.stall_timeout)))
                .as_mut()
                .poll(cx)
        );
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
