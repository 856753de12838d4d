//! Builds a request, retries it where that is safe, and reads its response.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_TYPE, HeaderName, RETRY_AFTER};
use http::{HeaderMap, Method, Response};
use reqwest::{Body, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::transport::ResponseBody;
use crate::{Client, Error, ErrorCode, ErrorKind, Page, Result};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The retry timeout while the server has never responded, since the URL is then likely to be wrong.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub(crate) struct Request {
    pub client: Client,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    /// A mistake in building the request, which is returned instead of sending it.
    error: Option<Error>,
}

impl Request {
    /// A request for the path that has these segments. A POST gets a random idempotency key.
    pub(crate) fn new(client: &Client, method: Method, path: &[&str]) -> Self {
        let mut url = client.transport.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        // URLs drop such segments, so the request would reach another route.
        let is_dropped = |id: &&&str| id.chars().all(|c| c == '.' || c.is_control());
        let error = path.iter().find(is_dropped).map(|id| Error::not_found("id", id));
        // In process nothing is retried, so a key would only cost writes to the store.
        let needs_key = method == Method::POST && !client.transport.is_in_process;
        let (client, headers, body) = (client.clone(), HeaderMap::new(), Bytes::new());
        Self { client, method, url, headers, body, error }
            .idempotency_key(needs_key.then(|| uuid::Uuid::new_v4().to_string()))
    }

    /// Replaces the random key with the caller's, if there is one.
    pub(crate) fn idempotency_key(self, key: Option<String>) -> Self {
        key.into_iter().fold(self, |request, key| request.header(IDEMPOTENCY_KEY, &key))
    }

    /// Without a key, the server stops the work when the request is dropped. It must then not be retried.
    pub(crate) fn without_key(mut self) -> Self {
        self.headers.remove(IDEMPOTENCY_KEY);
        self
    }

    pub(crate) fn header(mut self, name: HeaderName, value: &str) -> Self {
        match value.try_into() {
            Ok(value) => drop(self.headers.insert(name, value)),
            Err(_) => {
                self.error = Some(Error::invalid(format!("`{name}` must be printable ASCII")))
            }
        }
        self
    }

    /// Adds the fields of a JSON object, except those that are null, to the query.
    pub(crate) fn query(mut self, fields: Value) -> Self {
        for (name, value) in fields.as_object().into_iter().flatten() {
            match value {
                Value::Null => {}
                Value::String(text) => _ = self.url.query_pairs_mut().append_pair(name, text),
                _ => _ = self.url.query_pairs_mut().append_pair(name, &value.to_string()),
            }
        }
        self
    }

    pub(crate) fn json(mut self, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(body) => self.body = body.into(),
            Err(cause) => self.error = Some(Error::invalid(cause.to_string())),
        }
        self.header(CONTENT_TYPE, "application/json")
    }

    pub(crate) fn body(self, body: Bytes) -> Self {
        Self { body, ..self }
    }

    /// Sends it, with retries, and parses the response.
    pub(crate) async fn fetch<T: DeserializeOwned>(self) -> Result<T> {
        self.client.parse(self.send().await?.body())
    }

    /// Sends it, with retries, and reads the whole response.
    pub(crate) async fn send(&self) -> Result<Response<Vec<u8>>> {
        self.send_with(&mut Backoff::default()).await
    }

    /// Like [`Self::send`], for a DELETE. If a retry finds nothing, an earlier attempt has succeeded.
    pub(crate) async fn delete(self) -> Result<()> {
        let mut backoff = Backoff::default();
        match self.send_with(&mut backoff).await {
            Err(error) if error.kind() == ErrorKind::NotFound && backoff.since.is_some() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn send_with(&self, backoff: &mut Backoff) -> Result<Response<Vec<u8>>> {
        loop {
            match self.send_once().await {
                Err(error) => backoff.wait(&self.client, error).await?,
                response => return response,
            }
        }
    }

    /// Like [`Self::send`], for a request that must not run twice.
    pub(crate) async fn send_once(&self) -> Result<Response<Vec<u8>>> {
        self.read(self.open().await?).await
    }

    /// Like [`Self::send_once`], with a body that can be sent only once.
    pub(crate) async fn send_stream(&self, body: Body) -> Result<Response<Vec<u8>>> {
        self.read(self.attempt(body).await?).await
    }

    /// Starts a response that is read as a stream. An overloaded server has done nothing, so that is retried.
    pub(crate) async fn open(&self) -> Result<Response<ResponseBody>> {
        let started = Instant::now();
        loop {
            let response = self.attempt(self.body.clone().into()).await?;
            if response.status().is_success() {
                return Ok(response);
            }
            let retry_after = response.headers().get(RETRY_AFTER);
            let seconds = retry_after.and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
            let pause = Duration::from_secs(seconds.unwrap_or(1).max(1).into());
            let error = self.read(response).await.expect_err("the status is not a success");
            if !matches!(error.error_code(), ErrorCode::Overloaded | ErrorCode::TooManyStreams)
                || started.elapsed() + pause >= self.client.retry_timeout
            {
                return Err(error);
            }
            sleep(pause).await;
        }
    }

    async fn attempt(&self, body: Body) -> Result<Response<ResponseBody>> {
        self.error.clone().map_or(Ok(()), Err)?;
        let mut request = reqwest::Request::new(self.method.clone(), self.url.clone());
        (*request.headers_mut(), *request.body_mut()) = (self.headers.clone(), Some(body));
        let transport = &self.client.transport;
        let response = (transport.send)(request).await;
        transport.has_responded.fetch_or(response.is_ok(), Relaxed);
        response.map_err(|cause| transport.connection_error(cause))
    }

    /// Reads the whole body. Any status but a success is an error.
    async fn read(&self, response: Response<ResponseBody>) -> Result<Response<Vec<u8>>> {
        let (head, body) = response.into_parts();
        let (body, transport) = (body.map_ok(Vec::from).try_concat().await, &self.client.transport);
        if !head.status.is_success() {
            return Err(transport.status_error(head.status, &body.unwrap_or_default()));
        }
        Ok(Response::from_parts(head, body.map_err(|cause| transport.connection_error(cause))?))
    }

    /// The items of a list, fetched page by page. `cursor` names the parameter that takes a page's `next`.
    pub(crate) fn pages<T: DeserializeOwned + Send + 'static>(
        self,
        cursor: &'static str,
        start: Option<String>,
    ) -> BoxStream<'static, Result<Vec<T>>> {
        let pages = stream::try_unfold(Some(start), move |position| {
            let request = position.map(|at| self.clone().query(serde_json::json!({cursor: at})));
            async move {
                let Some(request) = request else { return Ok(None) };
                let page: Page<T> = request.fetch().await?;
                Ok(Some((page.data, page.next.map(Some))))
            }
        });
        pages.boxed()
    }

    /// A whole list.
    pub(crate) async fn list<T: DeserializeOwned + Send + 'static>(self) -> Result<Vec<T>> {
        self.pages("after", None).try_concat().await
    }
}

/// The pauses between the attempts of one outage.
#[derive(Default)]
pub(crate) struct Backoff {
    since: Option<Instant>,
}

impl Backoff {
    /// Waits before the next attempt, or returns `error` if there should be none.
    pub(crate) async fn wait(&mut self, client: &Client, error: Error) -> Result<()> {
        let timeout = match client.transport.has_responded.load(Relaxed) {
            true => client.retry_timeout,
            false => client.retry_timeout.min(FIRST_CONTACT_TIMEOUT),
        };
        let waited = self.since.map(|since| since.elapsed()).unwrap_or_default();
        if error.kind() != ErrorKind::Unavailable || waited >= timeout {
            return Err(error);
        }
        self.since.get_or_insert_with(Instant::now);
        sleep((waited / 2).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        Ok(())
    }
}
