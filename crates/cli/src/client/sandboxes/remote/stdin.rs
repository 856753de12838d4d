//! Passes input to a command in a server, piece by piece.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use outboard::{Error, ErrorKind};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;

use super::{CHUNK_BYTES, Opened, Source};

/// How many chunks of stdin are read while a request is under way, to go together in the next.
const CHUNKS_AHEAD: usize = 16;

impl Opened {
    /// Sends all of `input` to the command that has this `stdin_id`.
    pub(super) async fn feed(&self, id: &str, input: Source) -> Result<(), Error> {
        let (sender, mut receiver) = mpsc::channel(CHUNKS_AHEAD);
        let read = async {
            let mut chunks = ReaderStream::with_capacity(input, CHUNK_BYTES);
            while let Some(chunk) = chunks.try_next().await.map_err(unreadable_stdin)? {
                let _ = sender.send(chunk).await;
            }
            drop(sender);
            Ok(())
        };
        let send = async {
            let mut chunks = Vec::new();
            while receiver.recv_many(&mut chunks, CHUNKS_AHEAD).await > 0 {
                self.send_stdin(id, &std::mem::take(&mut chunks).concat()).await?;
            }
            self.send_stdin(id, &[]).await
        };
        tokio::try_join!(read, send).map(drop)
    }

    /// The id is unknown both before the command's request arrives and once the command reads no more.
    async fn send_stdin(&self, id: &str, bytes: &[u8]) -> Result<(), Error> {
        let (body, mut pause) = (input_body(bytes), Duration::from_millis(2));
        loop {
            let request = self.attended(self.request(Method::POST, &["stdin", id]).json(&body))?;
            match self.http.once(request).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    tokio::time::sleep(pause).await
                }
                outcome => return outcome.map(drop),
            }
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}

/// No bytes are the end of the input.
pub(super) fn input_body(bytes: &[u8]) -> Value {
    if bytes.is_empty() {
        json!({"close": true})
    } else {
        json!({"data": BASE64_STANDARD.encode(bytes)})
    }
}

fn unreadable_stdin(cause: io::Error) -> Error {
    Error::new(ErrorKind::Invalid, "invalid_input", format!("cannot read stdin: {cause}"))
}
