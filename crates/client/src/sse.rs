//! Server-sent events.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, HeaderName};
use serde::de::DeserializeOwned;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use crate::request::{Backoff, Request};
use crate::transport::ResponseBody;
use crate::{Client, Result};

/// The server sends a comment far more often than this, so a silent connection is a dead one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(128 << 20).expect("it is not zero");

/// The events of one response.
pub(crate) struct Connection {
    client: Client,
    body: ResponseBody,
    decoder: SseDecoder,
    unread: Bytes,
}

impl Connection {
    pub(crate) async fn open(request: Request) -> Result<Self> {
        let request = request.header(ACCEPT, "text/event-stream");
        let body = unless_idle(&request.client, request.open()).await??.into_body();
        let decoder = SseDecoder::with_limit(MAX_EVENT_BYTES);
        Ok(Self { client: request.client, body, decoder, unread: Bytes::new() })
    }

    /// The next event. The end of the response is an error.
    pub(crate) async fn next(&mut self) -> Result<MessageEvent> {
        let transport = &self.client.transport;
        loop {
            match self.decoder.next(&mut self.unread) {
                Some(Ok(SseEvent::Message(message))) => return Ok(message),
                Some(Ok(SseEvent::Retry(_))) => {}
                Some(Err(cause)) => return Err(transport.bad_response(&cause)),
                None => {
                    let chunk = unless_idle(&self.client, self.body.next()).await?;
                    let chunk = chunk.unwrap_or_else(|| Err("it closed the connection".into()));
                    self.unread = chunk.map_err(|cause| transport.connection_error(cause))?;
                }
            }
        }
    }
}

async fn unless_idle<T>(client: &Client, read: impl Future<Output = T>) -> Result<T> {
    if client.transport.is_in_process {
        return Ok(read.await);
    }
    let outcome = tokio::time::timeout(IDLE_TIMEOUT, read).await;
    outcome.map_err(|elapsed| client.transport.connection_error(elapsed.into()))
}

pub(crate) enum SourceItem {
    Data(String),
    Disconnected,
    Reconnected,
}

/// An event stream that reconnects from its last event.
struct EventSource {
    request: Request,
    last_id: Option<Arc<str>>,
    connection: Option<Connection>,
    is_disconnected: bool,
}

/// The stream never ends: after an error, it tries to connect again.
pub(crate) fn subscribe(request: Request) -> BoxStream<'static, Result<SourceItem>> {
    let source = EventSource { request, last_id: None, connection: None, is_disconnected: false };
    stream::unfold(source, async |mut source| Some((source.next().await, source))).boxed()
}

/// Like [`subscribe`], with only the events, parsed.
pub(crate) fn subscribe_json<T: DeserializeOwned + Send + 'static>(
    request: Request,
) -> BoxStream<'static, Result<T>> {
    let client = request.client.clone();
    let parse = move |item| match item {
        SourceItem::Data(data) => client.parse(data.as_bytes()).map(Some),
        SourceItem::Disconnected | SourceItem::Reconnected => Ok(None),
    };
    subscribe(request).try_filter_map(move |item| std::future::ready(parse(item))).boxed()
}

impl EventSource {
    async fn next(&mut self) -> Result<SourceItem> {
        let mut backoff = Backoff::default();
        loop {
            let error = match self.read().await {
                Err(error) => error,
                item => return item,
            };
            self.connection = None;
            backoff.wait(&self.request.client, error).await?;
            if !std::mem::replace(&mut self.is_disconnected, true) {
                return Ok(SourceItem::Disconnected);
            }
        }
    }

    async fn read(&mut self) -> Result<SourceItem> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => {
                let mut request = self.request.clone();
                if let Some(id) = &self.last_id {
                    request = request.header(HeaderName::from_static("last-event-id"), id);
                }
                let opened = Connection::open(request).await?;
                self.connection.insert(opened)
            }
        };
        if std::mem::take(&mut self.is_disconnected) {
            return Ok(SourceItem::Reconnected);
        }
        let message = connection.next().await?;
        self.last_id = message.last_event_id.or(self.last_id.take());
        Ok(SourceItem::Data(message.data))
    }
}
