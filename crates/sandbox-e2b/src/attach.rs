//! The byte pipe to a guest: the output stream of `guest relay`, and calls that write to its input.

use outboard_driver::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};

use super::envd::{Envd, Event, Events};

/// The most input that waits for one call to end and goes with the next.
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Attached {
    pub(super) envd: Envd,
    pub(super) tag: String,
    pub(super) events: Events,
    /// Output that has already been taken from `events`.
    pub(super) first: Vec<u8>,
}

impl Attached {
    /// The pipe closes at the first failure in either direction: a lost or doubled byte would break its framing.
    pub(super) fn into_pipe(self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(BATCH_BYTES);
        tokio::spawn(async move {
            let Self { envd, tag, events, first } = self;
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
        near
    }
}

async fn send(mut input: ReadHalf<DuplexStream>, envd: &Envd, tag: &str) -> Result<()> {
    loop {
        // Taking one byte first keeps an idle pipe from holding a batch's worth of memory.
        let Ok(first) = input.read_u8().await else { return Ok(()) };
        let mut batch = vec![first];
        while batch.len() < BATCH_BYTES
            && matches!(
                futures_util::FutureExt::now_or_never(input.read_buf(&mut batch)),
                Some(Ok(1..))
            )
        {}
        envd.write(tag, &batch).await?;
    }
}

async fn receive(
    mut output: WriteHalf<DuplexStream>,
    mut events: Events,
    first: Vec<u8>,
) -> Result<()> {
    let mut event = Event::Stdout(first);
    loop {
        match event {
            Event::Stdout(bytes) if output.write_all(&bytes).await.is_err() => return Ok(()),
            Event::Stdout(_) | Event::Stderr(_) => event = events.next().await?,
            Event::Exited(_) => return Ok(()),
        }
    }
}
