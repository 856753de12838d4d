//! Reading an event stream.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use outboard::Error;
use reqwest::header::ACCEPT;
use reqwest::{RequestBuilder, Response};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::timeout;

use super::http::Http;

/// The server sends a comment far more often than this, so a silent connection is a dead one.
const SILENCE: Duration = Duration::from_secs(60);
const MAX_EVENT: NonZeroUsize = NonZeroUsize::new(128 << 20).expect("it is not zero");

pub(super) struct EventStream {
    http: Http,
    response: Response,
    decoder: SseDecoder,
    unread: Bytes,
}

impl EventStream {
    pub(super) async fn open(http: &Http, request: RequestBuilder) -> Result<Self, Error> {
        let response = timeout(SILENCE, http.once(request.header(ACCEPT, "text/event-stream")));
        let response = response.await.map_err(|silence| http.unreachable(&silence))??;
        let decoder = SseDecoder::with_limit(MAX_EVENT);
        Ok(Self { http: http.clone(), response, decoder, unread: Bytes::new() })
    }

    /// The data of the next event. The end of the stream is an error.
    pub(super) async fn next(&mut self) -> Result<String, Error> {
        let Self { http, response, decoder, unread } = self;
        loop {
            match decoder.next(unread).transpose().map_err(|cause| http.strange(&cause))? {
                Some(SseEvent::Message(message)) => return Ok(message.data),
                Some(SseEvent::Retry(_)) => {}
                None => {
                    let chunk = timeout(SILENCE, response.chunk()).await;
                    let chunk = chunk.map_err(|silence| http.unreachable(&silence))?;
                    let ended =
                        || http.unreachable(&std::io::Error::other("it closed the connection"));
                    *unread = chunk.map_err(|cause| http.unreachable(&cause))?.ok_or_else(ended)?;
                }
            }
        }
    }
}
