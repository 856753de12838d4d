use std::io::{self, IsTerminal};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWrite;

use crate::failure::Failure;
use crate::terminal::{self, Cleaner};

/// As for a program that SIGPIPE has ended.
const READER_GONE: u8 = 141;

/// Stdout or stderr, for bytes from a sandbox: exact for a pipe or a file, and plain text for a terminal.
pub(super) struct Outlet {
    stream: Box<dyn AsyncWrite + Send + Unpin>,
    cleaner: Option<Cleaner>,
    /// The start of a character whose end is still to come.
    unfinished: Vec<u8>,
    unwritten: BytesMut,
    is_gone: bool,
}

impl Outlet {
    pub(super) fn stdout() -> Self {
        Self::new(Box::new(tokio::io::stdout()), io::stdout().is_terminal())
    }

    pub(super) fn stderr() -> Self {
        Self::new(Box::new(tokio::io::stderr()), io::stderr().is_terminal())
    }

    fn new(stream: Box<dyn AsyncWrite + Send + Unpin>, is_terminal: bool) -> Self {
        let cleaner = is_terminal.then(Cleaner::default);
        Self { stream, cleaner, unfinished: Vec::new(), unwritten: BytesMut::new(), is_gone: false }
    }

    /// `failure`, or a quiet end if it only came about because the reader has gone, as `head` does.
    pub(super) fn or_gone(&self, failure: Failure) -> Failure {
        if self.is_gone { Failure::silent(READER_GONE) } else { failure }
    }

    fn accept(&mut self, bytes: &[u8]) {
        let Some(cleaner) = &mut self.cleaner else {
            return self.unwritten.extend_from_slice(bytes);
        };
        let mut whole = std::mem::take(&mut self.unfinished);
        whole.extend_from_slice(bytes);
        let rest = whole.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(rest).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished = whole.split_off(whole.len() - rest.len());
        }
        self.unwritten.extend_from_slice(cleaner.push(&String::from_utf8_lossy(&whole)).as_bytes());
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unwritten));
            let written = self.noted(written)?;
            self.unwritten.advance(written);
        }
        Poll::Ready(Ok(()))
    }

    fn noted<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|cause| self.is_gone |= cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl AsyncWrite for Outlet {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        terminal::clear_status();
        self.accept(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        Poll::Ready(self.noted(flushed))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::take(&mut self.unfinished).is_empty() {
            self.accept("\u{fffd}".as_bytes());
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
            let mut outlet = Outlet::new(Box::new(tokio::io::sink()), true);
            outlet.accept(&bytes[..at]);
            outlet.accept(&bytes[at..]);
            assert_eq!(&outlet.unwritten[..], "a界bc\u{fffd}\u{fffd}🦀".as_bytes());
        }
    }
}
