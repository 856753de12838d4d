//! A session's events over SSE, reconnecting from the last one seen.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use outboard::{Error, Update};
use reqwest::header::ACCEPT;
use reqwest::{Method, Response};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use tokio::time::timeout;

use super::http::{Http, PATIENCE, Retry};
use super::{Feed, News};

/// The server sends a comment far more often than this, so a silent connection is a dead one.
const SILENCE: Duration = Duration::from_secs(60);
const MAX_EVENT: NonZeroUsize = NonZeroUsize::new(128 << 20).expect("it is not zero");

pub(super) fn follow(http: Http, session: String, after: u64) -> Feed {
    let follower = Follower { http, session, seen: after, connection: None, outage: None };
    let next = |mut follower: Follower| async { Ok(Some((follower.next().await?, follower))) };
    stream::try_unfold(follower, next).boxed()
}

struct Follower {
    http: Http,
    session: String,
    seen: u64,
    connection: Option<Connection>,
    outage: Option<Retry>,
}

struct Connection {
    response: Response,
    decoder: SseDecoder,
    unread: Bytes,
}

impl Follower {
    async fn next(&mut self) -> Result<News, Error> {
        loop {
            let error = match self.read().await {
                Ok(news) => return Ok(news),
                Err(error) => error,
            };
            self.connection = None;
            let is_news = self.outage.is_none();
            self.outage.get_or_insert_default().pause(error, PATIENCE).await?;
            if is_news {
                return Ok(News::Disconnected);
            }
        }
    }

    async fn read(&mut self) -> Result<News, Error> {
        let http = &self.http;
        loop {
            let Some(Connection { response, decoder, unread }) = &mut self.connection else {
                let request = http.request(Method::GET, &["sessions", &self.session, "events"]);
                let request =
                    request.header(ACCEPT, "text/event-stream").query(&[("after", self.seen)]);
                let response = timeout(SILENCE, http.once(request)).await;
                let response = response.map_err(|silence| http.unreachable(&silence))??;
                let decoder = SseDecoder::with_limit(MAX_EVENT);
                self.connection = Some(Connection { response, decoder, unread: Bytes::new() });
                match self.outage.take() {
                    Some(_) => return Ok(News::Reconnected),
                    None => continue,
                }
            };
            match decoder.next(unread).transpose().map_err(|cause| http.strange(&cause))? {
                Some(SseEvent::Message(message)) => match serde_json::from_str(&message.data) {
                    Ok(update) => {
                        if let Update::Event(event) = &update {
                            self.seen = event.seq;
                        }
                        return Ok(News::Update(update));
                    }
                    Err(_) if is_delta(&message.data) => {}
                    Err(cause) => return Err(http.strange(&cause)),
                },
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

/// A later server may send kinds of live text that this command does not know, and can do without.
fn is_delta(data: &str) -> bool {
    serde_json::from_str::<Value>(data).is_ok_and(|update| update["type"] == "delta")
}
