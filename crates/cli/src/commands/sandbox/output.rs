use std::io::{self, IsTerminal};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use crate::failure::Failure;
use crate::terminal::{self, Sanitizer};

/// The exit code of a program that SIGPIPE has ended.
const BROKEN_PIPE: u8 = 141;
const CHUNK_BYTES: usize = 256 << 10;

/// `context` starts the message if that fails.
pub(super) async fn copy_to_stdout(
    from: impl AsyncRead + Unpin,
    context: &str,
) -> Result<(), Failure> {
    let mut stdout = Output::stdout();
    let copied = copy(from, &mut stdout).await.map(drop);
    copied
        .map_err(|cause| stdout.unless_broken_pipe(Failure::failed(format!("{context}: {cause}"))))
}

pub(super) async fn copy(
    from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<u64> {
    let bytes = tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK_BYTES, from), to).await?;
    to.shutdown().await.map(|()| bytes)
}

/// Stdout or stderr, for bytes from a sandbox: exact for a pipe or a file, and plain text for a terminal.
pub(super) struct Output {
    stream: Box<dyn AsyncWrite + Send + Unpin>,
    sanitizer: Option<Sanitizer>,
    /// The start of a character whose end is still to come.
    unfinished: Vec<u8>,
    unwritten: BytesMut,
    is_broken: bool,
}

impl Output {
    pub(super) fn stdout() -> Self {
        Self::new(Box::new(tokio::io::stdout()), io::stdout().is_terminal())
    }

    pub(super) fn stderr() -> Self {
        Self::new(Box::new(tokio::io::stderr()), io::stderr().is_terminal())
    }

    fn new(stream: Box<dyn AsyncWrite + Send + Unpin>, is_terminal: bool) -> Self {
        let sanitizer = is_terminal.then(Sanitizer::default);
        Self {
            stream,
            sanitizer,
            unfinished: Vec::new(),
            unwritten: BytesMut::new(),
            is_broken: false,
        }
    }

    /// `failure`, or a quiet end if it was caused by a reader that closed the pipe, as `head` does.
    pub(super) fn unless_broken_pipe(&self, failure: Failure) -> Failure {
        if self.is_broken { Failure::silent(BROKEN_PIPE) } else { failure }
    }

    fn buffer(&mut self, bytes: &[u8]) {
        let Some(sanitizer) = &mut self.sanitizer else {
            return self.unwritten.extend_from_slice(bytes);
        };
        let mut whole = std::mem::take(&mut self.unfinished);
        whole.extend_from_slice(bytes);
        let rest = whole.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(rest).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished = whole.split_off(whole.len() - rest.len());
        }
        self.unwritten
            .extend_from_slice(sanitizer.push(&String::from_utf8_lossy(&whole)).as_bytes());
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unwritten));
            let written = self.note_broken_pipe(written)?;
            self.unwritten.advance(written);
        }
        Poll::Ready(Ok(()))
    }

    fn note_broken_pipe<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|cause| self.is_broken |= cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl AsyncWrite for Output {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        terminal::clear_status();
        self.buffer(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        Poll::Ready(self.note_broken_pipe(flushed))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::take(&mut self.unfinished).is_empty() {
            self.buffer("\u{fffd}".as_bytes());
        }
        self.poll_flush(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_the_same_plain_text_wherever_the_bytes_are_split() {
        let bytes = ["a界\x1b[2Jb\u{9b}1mc".as_bytes(), b"\x9b\xff", "🦀".as_bytes()].concat();
        for at in 0..bytes.len() {
            let mut output = Output::new(Box::new(tokio::io::sink()), true);
            output.buffer(&bytes[..at]);
            output.buffer(&bytes[at..]);
            assert_eq!(&output.unwritten[..], "a界bc\u{fffd}\u{fffd}🦀".as_bytes());
        }
    }
}
