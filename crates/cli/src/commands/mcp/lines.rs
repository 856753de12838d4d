//! Splits the input into lines of bounded length.

use std::io;

use futures_util::{Stream, stream};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::sync::DropGuard;

pub(super) const MAX_LINE_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 64 << 10;

pub(super) enum Line {
    Whole(Vec<u8>),
    /// It was past the limit, and has been skipped.
    TooLong,
}

/// The lines of `input`. `open` is dropped at its end.
pub(super) fn read(input: impl AsyncRead + Unpin, open: DropGuard) -> impl Stream<Item = Line> {
    let input = BufReader::with_capacity(CHUNK_BYTES, input);
    stream::unfold((input, open), |(mut input, open)| async move {
        let line = next(&mut input).await;
        let line = line.inspect_err(|error| tracing::warn!(%error, "cannot read stdin"));
        Some((line.ok()??, (input, open)))
    })
}

async fn next(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Line>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        let size =
            (&mut *input).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        if size <= MAX_LINE_BYTES || line.ends_with(b"\n") {
            return Ok(if is_too_long {
                Some(Line::TooLong)
            } else {
                (size > 0).then_some(Line::Whole(line))
            });
        }
        is_too_long = true;
        line.clear();
    }
}
