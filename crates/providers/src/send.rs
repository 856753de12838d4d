//! One request to a provider, sent again where its refusal shows how to correct it.

use std::convert::Infallible;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use outboard_api::{Error, ErrorCode, Timestamp};
use outboard_models::{Api, Failure, Flavor, Model, OptionalField, Request};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Body, Response, StatusCode};

use crate::endpoint::Route;
use crate::key::Key;
use crate::{Endpoint, Ollama};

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
            Ollama { endpoint: self, route, model, key: key.as_deref() }.fit(&mut request).await?;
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
            let code = rejection.failure.error_code();
            if may_renew && matches!(code, ErrorCode::Unauthorized | ErrorCode::Forbidden) {
                may_renew = false;
                let renewed = self.key(key.as_ref()).await?;
                if renewed.as_deref().map(Key::expose) != key.as_deref().map(Key::expose) {
                    key = renewed;
                    continue;
                }
            }
            let body = rejection.body.as_deref().unwrap_or_default();
            let refused = OptionalField::refused_in(model.api, rejection.status.as_u16(), body);
            if !request.leave_out(&refused) {
                return Err(rejection);
            }
            left_out.extend(refused);
        }
    }

    /// The provider's own headers and its key, which replace those of the same name in `headers`.
    pub(crate) fn authorize(
        &self,
        mut headers: HeaderMap,
        api: Api,
        key: Option<&Key>,
    ) -> HeaderMap {
        for (name, value) in self.headers.iter().flatten() {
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
            let mut headers = self.authorize(request.headers.clone(), api, key);
            let length: usize = request.body.iter().map(Bytes::len).sum();
            headers.insert(CONTENT_LENGTH, length.into());
            // The chunks are sent straight from the transcript's buffer.
            let frames =
                request.body.clone().into_iter().map(|it| Ok::<_, Infallible>(Frame::data(it)));
            let body = Body::wrap(StreamBody::new(futures_util::stream::iter(frames)));
            route.client.post(route.url(&request.path)).headers(headers).body(body).send()
        };
        let sent = match send().await {
            // The server had closed a kept connection. That says nothing of its health, so there is no need to wait.
            Err(cause) if cause.is_request() && !cause.is_connect() => send().await,
            sent => sent,
        };
        sent.map_err(|cause| unreachable(&route.host, cause))
    }

    /// The next piece of a response, or `None` at its end.
    pub async fn next_chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Failure> {
        let chunk = tokio::time::timeout(self.idle_timeout, response.chunk()).await;
        chunk.map_err(|_| self.timed_out())?.map_err(|cause| {
            let cause = root_cause(&cause.without_url());
            Failure::transport(format!("the stream from {} broke: {cause}", self.host()))
        })
    }

    pub(crate) fn timed_out(&self) -> Failure {
        Failure::transport(format!("{} sent nothing for {:?}", self.host(), self.idle_timeout))
    }

    fn host(&self) -> &str {
        self.route().map_or("", |route| &route.host)
    }

    pub(crate) async fn read_rejection(&self, model: &Model, mut response: Response) -> Rejection {
        let body = read_body(&mut response, MAX_ERROR_BODY).await;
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
        let is_safe = !matches!(status.as_u16(), 401 | 403) && message == failure.message;
        Rejection { failure: Failure { message, ..failure }, status, body: is_safe.then_some(body) }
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

impl From<Request> for Outgoing {
    fn from(Request { path, headers, body, .. }: Request) -> Self {
        let headers = headers.into_iter().filter_map(|(name, value)| {
            Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
        });
        Self { path, headers: headers.collect(), body }
    }
}

/// The request was not answered.
impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self { failure, status: StatusCode::BAD_GATEWAY, body: None }
    }
}

pub(crate) fn unreachable(host: &str, cause: reqwest::Error) -> Failure {
    Failure::transport(format!("cannot reach {host}: {}", root_cause(&cause.without_url())))
}

pub(crate) fn unusable(error: &Error) -> Failure {
    Failure::fatal(error.code(), error.to_string())
}

/// The innermost cause says what happened; the outer ones say only that a request failed.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Stops at an error, or once it has `limit` bytes.
pub(crate) async fn read_body(response: &mut Response, limit: usize) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}
