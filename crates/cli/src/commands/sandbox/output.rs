use std::io::{self, IsTerminal};

use bytes::Bytes;
use futures_util::sink;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_util::io::{CopyToBytes, SinkWriter};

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
    let copied = copy(from, &mut stdout.writer()).await.map(drop);
    stdout.finish().await;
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
        Self { stream, sanitizer, unfinished: Vec::new(), is_broken: false }
    }

    /// `failure`, or a quiet end if it was caused by a reader that closed the pipe, as `head` does.
    pub(super) fn unless_broken_pipe(&self, failure: Failure) -> Failure {
        if self.is_broken { Failure::silent(BROKEN_PIPE) } else { failure }
    }

    pub(super) fn writer(&mut self) -> impl AsyncWrite + Send + Unpin {
        let sink = sink::unfold(self, |output, bytes: Bytes| async move {
            output.write(&bytes).await.map(|()| output)
        });
        SinkWriter::new(CopyToBytes::new(Box::pin(sink)))
    }

    /// Shows that the last character was cut short, if it was.
    pub(super) async fn finish(&mut self) {
        if !std::mem::take(&mut self.unfinished).is_empty() {
            let _ = self.write("\u{fffd}".as_bytes()).await;
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        terminal::clear_status();
        let text = self.sanitize(bytes);
        let written = self.stream.write_all(text.as_deref().map_or(bytes, str::as_bytes)).await;
        let written = written.and(self.stream.flush().await);
        written.inspect_err(|cause| self.is_broken |= cause.kind() == io::ErrorKind::BrokenPipe)
    }

    /// `None` unless it is a terminal.
    fn sanitize(&mut self, bytes: &[u8]) -> Option<String> {
        let sanitizer = self.sanitizer.as_mut()?;
        let mut whole = std::mem::take(&mut self.unfinished);
        whole.extend_from_slice(bytes);
        let rest = whole.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(rest).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished = whole.split_off(whole.len() - rest.len());
        }
        Some(sanitizer.push(&String::from_utf8_lossy(&whole)))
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
            let text =
                output.sanitize(&bytes[..at]).unwrap() + &output.sanitize(&bytes[at..]).unwrap();
            assert_eq!(text, "a界bc\u{fffd}\u{fffd}🦀");
        }
    }
}
