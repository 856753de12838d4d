//! The byte pipe to a guest: the output stream of `guest relay`, and calls that write to its input.

use futures_util::FutureExt;
use outboard_driver::{Connection, Result};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadHalf};

use super::envd::{Envd, Event, Events};

/// The most input that waits for one call to end and goes with the next.
const BATCH_BYTES: usize = 1 << 20;

/// `first` is output that has already been taken from `events`.
///
/// The pipe closes at the first failure in either direction: a lost or doubled byte would break its framing.
pub(super) fn pipe(envd: Envd, tag: String, events: Events, first: Vec<u8>) -> Connection {
    let (near, far) = tokio::io::duplex(BATCH_BYTES);
    tokio::spawn(async move {
        let (input, output) = tokio::io::split(far);
        let ended = tokio::select! {
            ended = send(input, &envd, &tag) => ended,
            ended = receive(output, events, first) => ended,
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "the pipe to an E2B sandbox broke");
        }
        // The relay would not notice by itself. If this fails, the next relay ends it.
        let _ = envd.kill(&tag).await;
    });
    Connection::Pipe(Box::new(near))
}

async fn send(mut input: ReadHalf<DuplexStream>, envd: &Envd, tag: &str) -> Result<()> {
    loop {
        // Taking one byte first keeps an idle pipe from holding a batch's worth of memory.
        let Ok(first) = input.read_u8().await else { return Ok(()) };
        let mut batch = vec![first];
        while batch.len() < BATCH_BYTES
            && matches!(input.read_buf(&mut batch).now_or_never(), Some(Ok(1..)))
        {}
        envd.write(tag, &batch).await?;
    }
}

async fn receive(
    mut to: impl AsyncWrite + Unpin,
    mut events: Events,
    first: Vec<u8>,
) -> Result<()> {
    let mut event = Event::Stdout(first);
    loop {
        match event {
            Event::Stdout(bytes) if to.write_all(&bytes).await.is_err() => return Ok(()),
            Event::Stdout(_) | Event::Stderr(_) => event = events.next().await?,
            Event::Exited(_) => return Ok(()),
        }
    }
}
