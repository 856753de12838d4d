//! The model gateway: the only way from a harness to a provider. It holds the key and the meter.

#[cfg(test)]
mod fuzz;
mod limits;
mod masking;
mod meter;
mod sanitize;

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
use outboard_providers::{Permit, Rejection, RetryingClient};
use outboard_sandbox::unstable::{accept_gateway, find_secrets_if_awake, note_masking};
use outboard_sandbox::{PortStream, Sandbox};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

pub(super) use self::limits::{Admission, Allowance};
use self::masking::{CallFilter, mask_request};
use self::meter::Meter;
use super::process::Event;

const MAX_CONNECTIONS: usize = 8;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// All other headers are dropped: they could pick another account, or carry another key.
const PASSED_HEADERS: [&str; 4] = ["accept", "anthropic-beta", "anthropic-version", "openai-beta"];

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;
type Refusal = (StatusCode, String);

/// Serves one model to one session.
pub(super) struct Gateway {
    pub client: RetryingClient,
    pub model: Model,
    pub events: UnboundedSender<Event>,
}

impl Gateway {
    /// Answers the connections that come from a sandbox. Dropping it closes them.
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
            let answer = self.answer(request, sandbox).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(|(status, why)| refusal(status, &why)))
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        sandbox: &Sandbox,
    ) -> Result<Answer, Refusal> {
        let (head, body) = request.into_parts();
        let served = if self.model.api == Api::Messages { "/v1/messages" } else { "/v1/responses" };
        if head.method != Method::POST || head.uri.path() != served {
            return Err((StatusCode::NOT_FOUND, format!("the gateway serves only POST {served}")));
        }
        let Some(body) = read_whole(body).await else {
            let message = format!("a request may have {} MiB", MAX_REQUEST_BYTES >> 20);
            return Err((StatusCode::PAYLOAD_TOO_LARGE, message));
        };
        let secrets = find_secrets_if_awake(sandbox).await;
        let secrets =
            secrets.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
        if secrets.are_in(&String::from_utf8_lossy(&body)) {
            note_masking(sandbox);
        }
        let _ = self.events.send(Event::Secrets(secrets.clone()));
        // A harness tries again after any status but 400.
        let bad_request = |why| (StatusCode::BAD_REQUEST, why);
        let mut request = sanitize::sanitize(&self.model, &body).map_err(bad_request)?;
        mask_request(&secrets, &mut request);
        let allowance = Arc::new(self.allowance(&mut request).await.map_err(bad_request)?);
        let onward = self.model.adapt_request(&mut request);
        let body = Bytes::from(request.to_string());
        drop(request);

        let headers =
            head.headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
        let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        let is_beta = head.uri.query() == Some("beta=true") && self.model.dialect.cloud.is_none();
        let query = if is_beta { "?beta=true" } else { "" };
        let path = format!("{onward}{query}");
        let (response, mut meter, permit) = match self.send(&path, headers, body, allowance).await {
            Ok(accepted) => accepted,
            Err(rejection) => return Ok(self.pass_on(rejection)),
        };
        let content_type = response.headers().get(CONTENT_TYPE).cloned();
        let is_whole =
            content_type.as_ref().is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        if is_whole {
            meter.expect_whole_reply();
        }
        let filter = CallFilter::new(sandbox.clone(), secrets, permit.endpoint.clone(), !is_whole);
        let body = ResponseBody { response, meter, permit, filter, bytes: 0 };
        let frames = stream::try_unfold(Some(body), ResponseBody::next);
        let mut answer = Response::new(StreamBody::new(frames).boxed_unsync());
        answer.headers_mut().extend(content_type.map(|value| (CONTENT_TYPE, value)));
        Ok(answer)
    }

    /// Transient errors have been retried, so the status tells the harness not to try again.
    fn pass_on(&self, Rejection { failure, status, body }: Rejection) -> Answer {
        let is_overflow = matches!(failure.kind, FailureKind::Overflow { .. });
        let status = if is_overflow { status } else { StatusCode::BAD_REQUEST };
        let body = body.filter(|_| is_overflow || failure.kind == FailureKind::Fatal);
        let answer = body.map_or_else(|| refusal(status, &failure.message), |it| whole(status, it));
        let _ = self.events.send(Event::Failed(failure));
        answer
    }

    /// Retries transient errors here, since a harness would give up within minutes.
    async fn send(
        &self,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
        allowance: Arc<Allowance>,
    ) -> Result<(reqwest::Response, Meter, Permit), Rejection> {
        let (mut retries, input) = (self.client.retries(), allowance.input);
        loop {
            let mut permit = retries.admit(&self.model, body.len()).await?;
            // From here, since disconnecting before the first byte does not stop the provider.
            let meter =
                Meter::new(&self.model, input, Some(allowance.clone()), self.events.clone());
            let rejection =
                match permit.proxy(&self.model, path, headers.clone(), body.clone()).await {
                    Ok(response) => {
                        permit.accepted();
                        retries.succeed();
                        return Ok((response, meter, permit));
                    }
                    Err(rejection) => rejection,
                };
            meter.waive_within(permit.endpoint.idle_timeout);
            let failure = permit.failed(rejection.failure);
            drop(permit);
            if let Err(failure) = retries.back_off(&failure).await {
                return Err(Rejection { failure, ..rejection });
            }
        }
    }
}

/// A provider's response on its way to the harness.
struct ResponseBody {
    response: reqwest::Response,
    meter: Meter,
    permit: Permit,
    filter: CallFilter,
    bytes: usize,
}

impl ResponseBody {
    async fn next(body: Option<Self>) -> io::Result<Option<(Frame<Bytes>, Option<Self>)>> {
        let Some(mut body) = body else { return Ok(None) };
        let chunk = body.permit.endpoint.next_chunk(&mut body.response).await;
        let Some(chunk) = chunk.map_err(|failure| io::Error::other(failure.message))? else {
            drop((body.meter, body.permit));
            return Ok(Some((Frame::data(body.filter.finish().await.into()), None)));
        };
        body.bytes += chunk.len();
        if body.bytes > MAX_RESPONSE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        body.meter.feed(&chunk);
        Ok(Some((Frame::data(body.filter.feed(&chunk).await.into()), Some(body))))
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
