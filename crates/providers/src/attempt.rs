//! One attempt at a request, from its wait in the queue to the end of its response.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use outboard_engine::Streamed;
use outboard_models::{Cloud, Decoder, Delta, Failure, Model, Request};
use outboard_runtime::{ModelEvent, ModelProgress};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::Permit;
use crate::send::{Outgoing, Rejection};

/// A stream can open with an error, so a request counts as accepted only at its first output, or this long after its
/// status.
const ACCEPTED_AFTER: Duration = Duration::from_secs(1);
/// How long to wait for the end of a response whose reply is complete, so that its connection is reused.
const LINGER: Duration = Duration::from_millis(100);
/// When to probe a provider that has never answered, and when to give up on it. Both count from the request's entry
/// into the queue, but a request that waited long there still gets `MIN_TIMEOUT`.
const PROBE_AFTER: Duration = Duration::from_secs(20);
const NO_LISTENER_TIMEOUT: Duration = Duration::from_secs(45);
const MIN_TIMEOUT: Duration = Duration::from_secs(5);

/// An attempt whose reply is decoded. Dropping it leaves the queue, or disconnects.
pub(crate) struct ModelCall {
    permit: Permit,
    model: Arc<Model>,
    unsent: Option<Request>,
    reading: Option<Box<Reading>>,
    streamed: Streamed,
    had_output: bool,
}

struct Reading {
    response: Response,
    decoder: Decoder,
    began: Instant,
}

impl ModelCall {
    pub(crate) fn new(permit: Permit, model: Arc<Model>, request: Request) -> Self {
        let (unsent, streamed) = (Some(request), Streamed::default());
        Self { permit, model, unsent, reading: None, streamed, had_output: false }
    }

    /// Not cancel safe. It never returns after [`ModelEvent::Finished`].
    pub(crate) async fn next(&mut self) -> ModelProgress {
        let event = match self.permit.wait().await {
            Some(hold) => ModelEvent::Held(hold),
            None if self.permit.end_hold() => ModelEvent::Sent,
            None => self.read().await.unwrap_or_else(|failure| {
                let message = self.permit.endpoint.redact(&failure.message);
                ModelEvent::Finished(Err(self.permit.failed(Failure { message, ..failure })))
            }),
        };
        let streamed = self.streamed.usage().unwrap_or_default();
        ModelProgress { event, streamed, is_answered: self.permit.is_accepted }
    }

    async fn read(&mut self) -> Result<ModelEvent, Failure> {
        if let Some(request) = self.unsent.take() {
            // Boxed, so that its memory is freed while the reply streams.
            let sent = Box::pin(self.permit.send(&self.model, request.into())).await;
            let response = sent.map_err(|rejection| rejection.failure)?;
            let (decoder, began) = (Decoder::new(&self.model), Instant::now());
            self.reading = Some(Box::new(Reading { response, decoder, began }));
        }
        let Some(mut reading) = self.reading.take() else { return pending().await };
        let reply = match self.next_deltas(&mut reading).await {
            Ok(Some(deltas)) => {
                self.reading = Some(reading);
                return Ok(ModelEvent::Deltas(deltas));
            }
            Err(failure) if !reading.decoder.is_complete() => Err(failure),
            Ok(None) | Err(_) => reading.decoder.finish(),
        };
        let reply = reply.map_err(|failure| failure.in_reply(self.had_output))?;
        self.permit.accepted();
        Ok(ModelEvent::Finished(Ok(reply)))
    }

    /// `None` at the end of the response.
    async fn next_deltas(&mut self, reading: &mut Reading) -> Result<Option<Vec<Delta>>, Failure> {
        let Reading { response, decoder, began } = reading;
        if decoder.is_complete() {
            let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
            let _ = timeout(LINGER, drain).await;
            return Ok(None);
        }
        let mut deltas = Vec::new();
        tokio::select! {
            biased;
            chunk = self.permit.endpoint.next_chunk(response) => match chunk? {
                Some(bytes) => self.streamed.feed(decoder, &bytes, &mut deltas)?,
                None => return Ok(None),
            },
            () = sleep_until(*began + ACCEPTED_AFTER), if !self.permit.is_accepted => {
                self.permit.accepted();
            }
        }
        if !deltas.is_empty() {
            self.had_output = true;
            self.permit.accepted();
        }
        Ok(Some(deltas))
    }
}

impl Permit {
    /// Sends a request that another harness wrote, and returns once a successful response has begun.
    pub async fn proxy(
        &self,
        model: &Model,
        path: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Rejection> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // The harness writes its headers for the model's maker, not for a cloud.
        match (model.dialect.cloud, model.dialect.version.as_deref().map(HeaderValue::from_str)) {
            (Some(Cloud::Vertex), _) => drop(headers.remove("anthropic-version")),
            (Some(_), Some(Ok(version))) if headers.contains_key("anthropic-version") => {
                headers.insert("anthropic-version", version);
            }
            _ => {}
        }
        self.send(model, Outgoing { path: path.into(), headers, body: vec![body] }).await
    }

    async fn send(&self, model: &Model, request: Outgoing) -> Result<Response, Rejection> {
        let endpoint = &self.endpoint;
        let response = tokio::select! {
            biased;
            sent = timeout(endpoint.idle_timeout, endpoint.send(model, request)) => {
                sent.map_err(|_| endpoint.timed_out())??
            }
            failure = self.detect_no_listener() => return Err(failure.into()),
        };
        endpoint.note_answer();
        Ok(response)
    }

    /// Returns if a provider that has never answered does not even answer a GET without a key. A first reply can take
    /// minutes, as while a local model loads, so silence alone does not show a wrong address.
    async fn detect_no_listener(&self) -> Failure {
        let (endpoint, began) = (&self.endpoint, Instant::from_std(self.entered_at));
        let deadline = (began + NO_LISTENER_TIMEOUT).max(Instant::now() + MIN_TIMEOUT);
        sleep_until(began + PROBE_AFTER).await;
        if let (false, Ok(route)) = (endpoint.has_answered(), endpoint.route())
            && let Ok(Ok(_)) =
                timeout_at(deadline, route.client.get(route.base_url.clone()).send()).await
        {
            endpoint.note_answer();
        }
        sleep_until(deadline).await;
        if endpoint.has_answered() {
            return pending().await;
        }
        Failure::transport(format!("the provider {} sent nothing", endpoint.provider.name))
    }
}
