//! A thin client of Docker's Engine API, with one connection for each request.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode, body::Incoming, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use outboard_driver::{Error, Result};
use serde_json::Value;

use super::endpoint::Endpoint;

/// The oldest version of the API that has all we use: Docker 20.10's.
const OLDEST: (u32, u32) = (1, 41);
const TIMEOUT: Duration = Duration::from_secs(120);
/// A build's step, or the unpacking of a layer, can be silent for long.
const STREAM_TIMEOUT: Duration = Duration::from_secs(900);
const MAX_BYTES: usize = 16 << 20;

pub(super) struct Api {
    pub endpoint: Endpoint,
    /// The daemon's reply to `/version`.
    pub version: Value,
    prefix: String,
}

pub(super) enum Body {
    None,
    Json(Value),
    Tar(Vec<u8>),
}

/// A whole reply, whatever its status.
pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

impl Api {
    /// Asks the daemon which versions it speaks.
    pub(super) async fn open(endpoint: Endpoint) -> Result<Self> {
        let mut api = Self { endpoint, version: Value::Null, prefix: String::new() };
        api.version = api.get("/version").await?.json();
        let number = |field: &str| {
            let (major, minor) = api.version[field].as_str()?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        if number("ApiVersion").is_none_or(|newest| newest < OLDEST) {
            return Err(Error::Unavailable(format!(
                "what answers at {} is not Docker 20.10 or later; upgrade it, or correct DOCKER_HOST",
                api.endpoint
            )));
        }
        let (major, minor) = number("MinAPIVersion").unwrap_or(OLDEST).max(OLDEST);
        api.prefix = format!("/v{major}.{minor}");
        Ok(api)
    }

    pub(super) async fn get(&self, path: &str) -> Result<Reply> {
        self.call(Method::GET, path, Body::None).await
    }

    pub(super) async fn post(&self, path: &str, body: Body) -> Result<Reply> {
        self.call(Method::POST, path, body).await
    }

    pub(super) async fn delete(&self, path: &str) -> Result<Reply> {
        self.call(Method::DELETE, path, Body::None).await
    }

    pub(super) async fn call(&self, method: Method, path: &str, body: Body) -> Result<Reply> {
        self.collect(self.send(Request::builder().method(method), path, body).await?).await
    }

    /// The description of a container, if it exists.
    pub(super) async fn container(&self, name: &str) -> Result<Option<Value>> {
        let reply = self.get(&format!("/containers/{name}/json")).await?;
        Ok(reply.unless_missing("inspect the container")?.map(|it| it.json()))
    }

    pub(super) async fn has_volume(&self, name: &str) -> Result<bool> {
        let reply = self.get(&format!("/volumes/{name}")).await?;
        Ok(reply.unless_missing("inspect a volume")?.is_some())
    }

    pub(super) async fn info(&self) -> Result<Value> {
        Ok(self.get("/info").await?.done("describe itself")?.json())
    }

    /// Posts a job that reports as lines of JSON. The inner error is the daemon's reason for failing.
    pub(super) async fn follow(
        &self,
        path: &str,
        body: Body,
        mut report: impl FnMut(&Value),
    ) -> Result<Result<(), String>> {
        let response = self.send(Request::builder().method(Method::POST), path, body).await?;
        if !response.status().is_success() {
            return Ok(Err(self.collect(response).await?.message()));
        }
        let (mut body, mut pending) = (response.into_body(), Vec::new());
        while let Some(frame) = self.within(STREAM_TIMEOUT, body.frame()).await? {
            pending.extend(frame.map_err(self.no_reply())?.into_data().unwrap_or_default());
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            for line in pending[..whole].split(|byte| *byte == b'\n') {
                let line: Value = serde_json::from_slice(line).unwrap_or_default();
                let error = line["errorDetail"]["message"].as_str().or(line["error"].as_str());
                if let Some(error) = error {
                    return Ok(Err(error.to_owned()));
                }
                report(&line);
            }
            pending.drain(..whole);
            if pending.len() > MAX_BYTES {
                return Err(self.no_reply()("its report has no end of line"));
            }
        }
        Ok(Ok(()))
    }

    /// Posts a request that turns the connection into a stream of bytes.
    pub(super) async fn upgrade(&self, path: &str, body: Body) -> Result<Result<Upgraded, Reply>> {
        let head = Request::builder().method(Method::POST);
        let head = head.header("connection", "Upgrade").header("upgrade", "tcp");
        let response = self.send(head, path, body).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return self.collect(response).await.map(Err);
        }
        hyper::upgrade::on(response).await.map(Ok).map_err(self.no_reply())
    }

    /// Never repeats a request: the daemon may have acted on one whose reply was lost.
    async fn send(&self, head: Builder, path: &str, body: Body) -> Result<Response<Incoming>> {
        let head = head.uri(format!("{}{path}", self.prefix)).header("host", "docker");
        let (head, body) = match body {
            Body::None => (head, Vec::new()),
            Body::Json(json) => {
                (head.header("content-type", "application/json"), json.to_string().into())
            }
            Body::Tar(tar) => (head.header("content-type", "application/x-tar"), tar),
        };
        let request = head.body(Full::new(Bytes::from(body))).map_err(self.no_reply())?;
        let stream = TokioIo::new(self.within(TIMEOUT, self.endpoint.connect()).await??);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(self.no_reply())?;
        tokio::spawn(connection.with_upgrades());
        self.within(TIMEOUT, sender.send_request(request)).await?.map_err(self.no_reply())
    }

    async fn collect(&self, response: Response<Incoming>) -> Result<Reply> {
        let status = response.status();
        let body = self.within(TIMEOUT, Limited::new(response.into_body(), MAX_BYTES).collect());
        Ok(Reply { status, body: body.await?.map_err(self.no_reply())?.to_bytes() })
    }

    async fn within<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Result<T> {
        let silent = |_| format!("it was silent for {} seconds", timeout.as_secs());
        tokio::time::timeout(timeout, work).await.map_err(silent).map_err(self.no_reply())
    }

    fn no_reply<E: std::fmt::Display>(&self) -> impl Fn(E) -> Error {
        let daemon = &self.endpoint;
        move |cause| {
            Error::Unavailable(format!(
                "the Docker daemon at {daemon} did not answer ({cause}); check it with `docker info`"
            ))
        }
    }
}

impl Reply {
    pub(super) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub(super) fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    /// The daemon's reason for a refusal.
    pub(super) fn message(&self) -> String {
        self.json()["message"].as_str().map_or_else(|| self.status.to_string(), str::to_owned)
    }

    /// Like [`Self::done`], with `None` for an object that does not exist.
    pub(super) fn unless_missing(self, what: &str) -> Result<Option<Self>> {
        if self.is_missing() { Ok(None) } else { self.done(what).map(Some) }
    }

    /// Fails unless it is done, or was already. `what` follows "could not".
    pub(super) fn done(self, what: &str) -> Result<Self> {
        if self.status.is_success() || self.status == StatusCode::NOT_MODIFIED {
            return Ok(self);
        }
        let message = self.message();
        let is_full = ["no space left", "quota exceeded"].iter().any(|it| message.contains(it));
        let fix = if is_full { "; free some of its disk (see `docker system df`)" } else { "" };
        Err(Error::Failed(format!("Docker could not {what}: {message}{fix}")))
    }
}
