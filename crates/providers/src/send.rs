//! One request to a provider, sent again where its refusal shows how to correct it.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use outboard_models::{Api, Failure, Flavor, Model, OptionalField};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Body, Response, StatusCode};

use crate::endpoint::{Endpoint, Route};
use crate::key::Key;
use crate::ollama::Ollama;
use outboard_api::{Error, ErrorCode, Timestamp};

const MAX_ERROR_BODY: usize = 64 << 10;
/// Ids come from users and models, so what is remembered about them is bounded.
pub(crate) const MAX_REMEMBERED_MODELS: usize = 1024;

/// A POST, without the provider's key and headers.
pub(crate) struct Outgoing {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<Bytes>,
}

/// A request that the provider did not take. Nothing in it holds the key.
pub struct Rejection {
    pub failure: Failure,
    pub status: StatusCode,
    /// The provider's own words, from which a harness learns what to change.
    pub body: Option<String>,
}

impl Endpoint {
    /// Returns once a successful response has begun.
    pub(crate) async fn send(
        &self,
        model: &Model,
        mut request: Outgoing,
    ) -> Result<Response, Rejection> {
        let route = self.route().map_err(|error| unusable(&error))?;
        let mut key = self.key(None).await?;
        if model.dialect.flavor == Flavor::Ollama || self.provider.flavor() == Flavor::Ollama {
            Ollama::new(self, route, model, key.as_deref()).fit(&mut request).await?;
        }
        let mut left_out = self.refused_fields.lock().get(&model.id).cloned().unwrap_or_default();
        let known = left_out.len();
        request.leave_out(&left_out);
        let mut may_renew = self.key_command.is_some();
        loop {
            let response = self.post(route, model.api, &request, key.as_deref()).await?;
            if response.status().is_success() {
                if left_out.len() > known {
                    self.remember(model, left_out);
                }
                return Ok(response);
            }
            let rejection = self.read_rejection(model, response).await;
            // Bedrock answers an expired key with 403.
            if may_renew
                && matches!(
                    rejection.failure.error_code(),
                    ErrorCode::Unauthorized | ErrorCode::Forbidden
                )
            {
                may_renew = false;
                let renewed = self.key(key.as_ref()).await?;
                if renewed.as_deref().map(Key::expose) != key.as_deref().map(Key::expose) {
                    key = renewed;
                    continue;
                }
            }
            let said = rejection.body.as_deref().unwrap_or_default();
            let refused = OptionalField::refused_in(model.api, rejection.status.as_u16(), said);
            if !request.leave_out(&refused) {
                return Err(rejection);
            }
            left_out.extend(refused);
        }
    }

    /// The provider's own headers and its key, which replace those of the same name in `headers`.
    pub(crate) fn authorize(
        &self,
        route: &Route,
        mut headers: HeaderMap,
        api: Api,
        key: Option<&Key>,
    ) -> HeaderMap {
        for (name, value) in &route.headers {
            // It is a list, to which both sides add.
            if name == "anthropic-beta" {
                headers.append(name, value.clone());
            } else {
                headers.insert(name, value.clone());
            }
        }
        if let Some((name, value)) = key.map(|key| self.provider.auth_header(api, key.expose()))
            && let (Ok(name), Ok(mut value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
        {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers
    }

    async fn post(
        &self,
        route: &Route,
        api: Api,
        request: &Outgoing,
        key: Option<&Key>,
    ) -> Result<Response, Failure> {
        let send = || {
            let headers = self.authorize(route, request.headers.clone(), api, key);
            let body = Body::wrap(Chunks(request.body.clone().into_iter()));
            route.client.post(route.url(&request.path)).headers(headers).body(body).send()
        };
        let sent = match send().await {
            // The server had closed a kept connection. That says nothing of its health, so there is no need to wait.
            Err(cause) if cause.is_request() && !cause.is_connect() => send().await,
            sent => sent,
        };
        sent.map_err(|cause| unreachable(&route.host, cause))
    }

    /// What a response that is no success means.
    pub(crate) async fn read_rejection(&self, model: &Model, mut response: Response) -> Rejection {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BODY
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let body = self.redact(&String::from_utf8_lossy(&body));
        let headers = response.headers().iter();
        let headers: Vec<_> = headers
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
            .collect();
        let (status, now_ms) = (response.status(), Timestamp::now().unix_micros() / 1000);
        let failure =
            Failure::from_response(model, status.as_u16(), &headers, body.as_bytes(), now_ms);
        // JSON's escapes can hide a secret from the first pass.
        let message = self.redact(&failure.message);
        let is_fit = !matches!(status.as_u16(), 401 | 403) && message == failure.message;
        Rejection { failure: Failure { message, ..failure }, status, body: is_fit.then_some(body) }
    }

    fn remember(&self, model: &Model, fields: Vec<OptionalField>) {
        let mut all = self.refused_fields.lock();
        if all.len() < MAX_REMEMBERED_MODELS && all.get(&model.id) != Some(&fields) {
            let names = Vec::from_iter(fields.iter().map(OptionalField::path)).join(", ");
            tracing::info!(model = model.name(), "requests go without what it refuses: {names}");
            all.insert(model.id.clone(), fields);
        }
    }
}

impl Outgoing {
    /// Returns whether it had any of them.
    fn leave_out(&mut self, fields: &[OptionalField]) -> bool {
        if fields.is_empty() {
            return false;
        }
        let Some(body) = OptionalField::remove(fields, &self.body.concat()) else { return false };
        self.body = vec![body.into()];
        true
    }
}

/// The request was not answered.
impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self { failure, status: StatusCode::BAD_GATEWAY, body: None }
    }
}

pub(crate) fn unreachable(host: &str, cause: reqwest::Error) -> Failure {
    Failure::transport(format!("cannot reach {host}: {}", causes(&cause.without_url())))
}

pub(crate) fn unusable(error: &Error) -> Failure {
    Failure::fatal(error.code(), error.to_string())
}

/// The innermost cause says what happened; the outer ones say only that a request failed.
pub(crate) fn causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// A body of known length that is sent straight from the transcript's buffer.
struct Chunks(std::vec::IntoIter<Bytes>);

impl http_body::Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|chunk| chunk.len() as u64).sum())
    }
}
