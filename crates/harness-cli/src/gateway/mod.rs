//! The model gateway: the only way from a harness to a provider. It holds the key and the meter.

#[cfg(test)]
mod fuzz;
mod limits;
mod masking;
mod meter;
mod screen;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use outboard_models::{Api, FailureKind, Model};
use outboard_sandbox::unstable::{Secrets, accept_gateway, find_secrets_if_awake, note_masking};
use outboard_sandbox::{PortStream, Sandbox};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

pub(super) use self::limits::{Admission, Allowance};
use self::masking::{CallFilter, mask_request};
use self::meter::Meter;
use super::process::Event;
use outboard_providers::{Caller, Permit, Rejection, detect_no_listener};

const MAX_CONNECTIONS: usize = 8;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// All other headers stay behind: they could pick another account, or carry another key.
const PASSED_HEADERS: [&str; 4] = ["accept", "anthropic-beta", "anthropic-version", "openai-beta"];

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Serves one model to one session.
pub(super) struct Gateway {
    caller: Caller,
    model: Model,
    events: UnboundedSender<Event>,
}

impl Gateway {
    pub(super) fn new(caller: Caller, model: Model, events: UnboundedSender<Event>) -> Self {
        Self { caller, model, events }
    }

    /// Answers the connections that come from a sandbox. Dropping it disconnects on them.
    pub(super) async fn serve(&self, sandbox: &Sandbox) -> Infallible {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                stream = accept_gateway(sandbox), if connections.len() < MAX_CONNECTIONS => {
                    connections.push(self.serve_one(stream, sandbox));
                }
                Some(()) = connections.next() => {}
            }
        }
    }

    async fn serve_one(&self, stream: PortStream, sandbox: &Sandbox) {
        let service = hyper::service::service_fn(|request: Request<Incoming>| async {
            Ok::<_, Infallible>(self.answer(request, sandbox).await)
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(&self, request: Request<Incoming>, sandbox: &Sandbox) -> Answer {
        let (head, body) = request.into_parts();
        let served = if self.model.api == Api::Messages { "/v1/messages" } else { "/v1/responses" };
        if head.method != Method::POST || head.uri.path() != served {
            return refusal(
                StatusCode::NOT_FOUND,
                &format!("the gateway serves only POST {served}"),
            );
        }
        let Some(body) = read_whole(body).await else {
            let message = format!("a request may have {} MiB", MAX_REQUEST_BYTES >> 20);
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, &message);
        };
        let secrets = match find_secrets_if_awake(sandbox).await {
            Ok(secrets) => secrets,
            Err(error) => return refusal(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
        };
        if secrets.are_in(&String::from_utf8_lossy(&body)) {
            note_masking(sandbox);
        }
        let _ = self.events.send(Event::Secrets(secrets.clone()));
        // A harness tries again after any status but 400.
        let mut request = match screen::screen(&self.model, &body) {
            Ok(request) => request,
            Err(problem) => return refusal(StatusCode::BAD_REQUEST, &problem),
        };
        mask_request(&secrets, &mut request);
        let allowance = match self.allowance(&mut request).await {
            Ok(allowance) => Arc::new(allowance),
            Err(limit) => return refusal(StatusCode::BAD_REQUEST, &limit),
        };
        let onward = self.model.adapt_request(&mut request);
        let body = request.to_string().into_bytes();
        drop(request);

        let headers =
            head.headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
        let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        let is_beta = head.uri.query() == Some("beta=true") && self.model.dialect.cloud.is_none();
        let query = if is_beta { "?beta=true" } else { "" };
        let path = format!("{onward}{query}");
        match self.forward(&path, headers, body, allowance).await {
            Ok((response, meter, permit)) => {
                self.metered(response, meter, permit, sandbox, secrets)
            }
            Err(Rejection { failure, status, body }) => {
                // Transient errors have been retried, so the harness is not to try again.
                let is_overflow = matches!(failure.kind, FailureKind::Overflow { .. });
                let status = if is_overflow { status } else { StatusCode::BAD_REQUEST };
                let answer =
                    match body.filter(|_| is_overflow || failure.kind == FailureKind::Fatal) {
                        Some(body) => whole(status, body),
                        None => refusal(status, &failure.message),
                    };
                let _ = self.events.send(Event::Failed(failure));
                answer
            }
        }
    }

    /// Retries transient errors here, since a harness would give up within minutes.
    async fn forward(
        &self,
        path: &str,
        headers: HeaderMap,
        body: Vec<u8>,
        allowance: Arc<Allowance>,
    ) -> Result<(reqwest::Response, Meter, Permit), Rejection> {
        let (providers, mut retries) = (&self.caller.providers, self.caller.retries());
        let unsent = |failure| Rejection { failure, status: StatusCode::BAD_GATEWAY, body: None };
        loop {
            let permit = retries.admit(&self.model, body.len()).await.map_err(unsent)?;
            // From here, since disconnecting before the first byte does not stop the provider.
            let meter = Meter::new(
                &self.model,
                allowance.input,
                Some(allowance.clone()),
                self.events.clone(),
            );
            let sent = tokio::select! {
                sent = providers.forward(&self.model, path, headers.clone(), body.clone()) => sent,
                failure = detect_no_listener(providers, &permit) => Err(unsent(failure)),
            };
            let Rejection { failure, status, body } = match sent {
                Ok(response) => {
                    permit.taken();
                    retries.succeed();
                    return Ok((response, meter, permit));
                }
                Err(rejection) => rejection,
            };
            meter.waive_within(providers.idle_timeout());
            let failure = permit.failed(failure);
            drop(permit);
            retries.back_off(&failure).await.map_err(|failure| Rejection {
                failure,
                status,
                body,
            })?;
        }
    }

    fn metered(
        &self,
        response: reqwest::Response,
        mut meter: Meter,
        permit: Permit,
        sandbox: &Sandbox,
        secrets: Secrets,
    ) -> Answer {
        let content_type = response.headers().get(CONTENT_TYPE).cloned();
        let is_whole =
            content_type.as_ref().is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        if is_whole {
            meter.expect_whole_reply();
        }
        let redactor = response.extensions().get().cloned();
        let filter = CallFilter::new(sandbox.clone(), secrets, redactor, !is_whole);
        let idle_timeout = self.caller.providers.idle_timeout();
        let frames = stream::try_unfold(
            Some((response, meter, permit, filter, 0)),
            move |open| async move {
                let Some((mut response, mut meter, permit, mut filter, passed)) = open else {
                    return io::Result::Ok(None);
                };
                let chunk =
                    timeout(idle_timeout, response.chunk()).await?.map_err(io::Error::other)?;
                let Some(chunk) = chunk else {
                    drop((meter, permit));
                    return Ok(Some((Frame::data(filter.finish().await.into()), None)));
                };
                let passed: usize = passed + chunk.len();
                if passed > MAX_RESPONSE_BYTES {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                meter.feed(&chunk);
                let ready = Bytes::from(filter.feed(&chunk).await);
                Ok(Some((Frame::data(ready), Some((response, meter, permit, filter, passed)))))
            },
        );
        let mut answer = Response::new(StreamBody::new(frames).boxed_unsync());
        answer.headers_mut().extend(content_type.map(|value| (CONTENT_TYPE, value)));
        answer
    }
}

async fn read_whole(body: Incoming) -> Option<Bytes> {
    let whole = timeout(READ_TIMEOUT, Limited::new(body, MAX_REQUEST_BYTES).collect()).await;
    Some(whole.ok()?.ok()?.to_bytes())
}

/// In a form that both APIs' clients read.
fn refusal(status: StatusCode, message: &str) -> Answer {
    let kind = if status.is_server_error() { "api_error" } else { "invalid_request_error" };
    whole(status, json!({"type": "error", "error": {"type": kind, "message": message}}).to_string())
}

fn whole(status: StatusCode, body: String) -> Answer {
    let body = Full::new(Bytes::from(body)).map_err(|never| match never {});
    let mut answer = Response::new(body.boxed_unsync());
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer
}
