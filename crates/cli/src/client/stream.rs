//! A session's events over SSE, reconnecting from the last one seen.

use futures_util::{StreamExt, stream};
use outboard::{Error, Update};
use reqwest::Method;
use serde_json::Value;

use super::http::{Http, PATIENCE, Retry};
use super::sse::EventStream;
use super::{Feed, News};

pub(super) fn follow(http: Http, session: String, after: u64) -> Feed {
    let follower = Follower { http, session, seen: after, connection: None, outage: None };
    let next = |mut follower: Follower| async { Ok(Some((follower.next().await?, follower))) };
    stream::try_unfold(follower, next).boxed()
}

struct Follower {
    http: Http,
    session: String,
    seen: u64,
    connection: Option<EventStream>,
    outage: Option<Retry>,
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
            let Some(connection) = &mut self.connection else {
                let request = http.request(Method::GET, &["sessions", &self.session, "events"]);
                let request = request.query(&[("after", self.seen)]);
                self.connection = Some(EventStream::open(http, request).await?);
                match self.outage.take() {
                    Some(_) => return Ok(News::Reconnected),
                    None => continue,
                }
            };
            let data = connection.next().await?;
            match serde_json::from_str(&data) {
                Ok(update) => {
                    if let Update::Event(event) = &update {
                        self.seen = event.seq;
                    }
                    return Ok(News::Update(update));
                }
                Err(_) if is_delta(&data) => {}
                Err(cause) => return Err(http.strange(&cause)),
            }
        }
    }
}

/// A later server may send kinds of live text that this command does not know, and can do without.
fn is_delta(data: &str) -> bool {
    serde_json::from_str::<Value>(data).is_ok_and(|update| update["type"] == "delta")
}
