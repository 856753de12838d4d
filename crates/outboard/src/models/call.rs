//! One streamed request to a provider.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use outboard_models::{Decoder, Delta, Failure, Model, Reply, Request};
use reqwest::{Body, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout_at};

use super::Providers;
use crate::{Error, Timestamp};

const MAX_ERROR_BODY: usize = 64 << 10;

/// How long to wait for the end of a response whose reply is whole, so that its connection is reused.
const LINGER: Duration = Duration::from_millis(100);

pub(crate) struct ModelCall {
    stage: Stage,
    model: Arc<Model>,
    host: String,
    key: Option<SecretString>,
    silence: Duration,
    deadline: Instant,
    has_response: bool,
}

enum Stage {
    Asking(BoxFuture<'static, Result<Body, Failure>>),
    Reading(Body, Box<Decoder>),
    Over,
}

pub(crate) enum Progress {
    Deltas(Vec<Delta>),
    Finished(Result<Reply, Failure>),
}

impl ModelCall {
    /// Nothing is sent until [`Self::next`] is polled. Dropping the call hangs up.
    pub(crate) fn new(providers: &Providers, model: Arc<Model>, request: Request) -> Self {
        let prepared =
            providers.endpoint(&model.provider).and_then(|at| Ok((at.route()?, at.key.clone())));
        let (asking, host, key) = match prepared {
            Ok((route, key)) => {
                let mut post = route.post(&request.path);
                for (name, value) in request.headers {
                    post = post.header(name, value);
                }

                let asking = ask(post, request.body, model.clone(), route.host.clone());
                (asking.boxed(), route.host.clone(), key)
            }
            Err(error) => (ready(Err(unusable(&error))).boxed(), String::new(), None),
        };
        let silence = providers.silence;
        Self {
            stage: Stage::Asking(asking),
            model,
            host,
            key,
            silence,
            deadline: Instant::now() + silence,
            has_response: false,
        }
    }

    /// Whether a successful status has come.
    pub(crate) fn has_response(&self) -> bool {
        self.has_response
    }

    /// Safe to drop and call again. Not to be called after [`Progress::Finished`].
    pub(crate) async fn next(&mut self) -> Progress {
        let outcome = match timeout_at(self.deadline, self.read()).await {
            Ok(Ok(Some(deltas))) => return Progress::Deltas(deltas),
            Ok(Ok(None)) => Ok(()),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::transport(format!(
                "{} sent nothing for {:?}",
                self.host, self.silence
            ))),
        };
        let result = match (std::mem::replace(&mut self.stage, Stage::Over), outcome) {
            (Stage::Reading(_, decoder), outcome) if outcome.is_ok() || decoder.is_complete() => {
                decoder.finish()
            }
            (_, outcome) => {
                Err(outcome.err().unwrap_or_else(|| Failure::transport("the request is over")))
            }
        };
        Progress::Finished(result.map_err(|failure| match &self.key {
            Some(key) => failure.without_key(key.expose_secret()),
            None => failure,
        }))
    }

    /// The deltas of the next piece of the response, or `None` at its end.
    async fn read(&mut self) -> Result<Option<Vec<Delta>>, Failure> {
        if let Stage::Asking(asking) = &mut self.stage {
            self.stage = Stage::Reading(asking.await?, Box::new(Decoder::new(&self.model)));
            self.has_response = true;
        }
        let Stage::Reading(body, decoder) = &mut self.stage else { return Ok(None) };
        let Some(frame) = body.frame().await else { return Ok(None) };
        let broke = |cause: reqwest::Error| {
            format!("the stream from {} broke: {}", self.host, causes(&cause.without_url()))
        };
        let frame = frame.map_err(|cause| Failure::transport(broke(cause)))?;
        let mut deltas = Vec::new();
        if let Some(bytes) = frame.data_ref().filter(|_| !decoder.is_complete()) {
            decoder.feed(bytes, &mut deltas)?;
            self.deadline =
                Instant::now() + if decoder.is_complete() { LINGER } else { self.silence };
        }
        Ok(Some(deltas))
    }
}

async fn ask(
    post: RequestBuilder,
    body: Vec<Bytes>,
    model: Arc<Model>,
    host: String,
) -> Result<Body, Failure> {
    let send =
        |post: RequestBuilder| post.body(Body::wrap(Chunks(body.clone().into_iter()))).send();
    let spare = post.try_clone();
    let sent = match (send(post).await, spare) {
        // The server had closed a kept connection. That says nothing of its health, so there is no need to wait.
        (Err(cause), Some(spare)) if cause.is_request() && !cause.is_connect() => send(spare).await,
        (sent, _) => sent,
    };
    let response = sent.map_err(|cause| unreachable(&host, cause))?;
    if response.status().is_success() {
        return Ok(response.into());
    }
    Err(read_failure(&model, response).await.0)
}

pub(super) fn unreachable(host: &str, cause: reqwest::Error) -> Failure {
    Failure::transport(format!("cannot reach {host}: {}", causes(&cause.without_url())))
}

/// What a response that is no success means, and the start of its body.
pub(super) async fn read_failure(model: &Model, mut response: Response) -> (Failure, Vec<u8>) {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let headers = response.headers().iter();
    let headers: Vec<_> = headers
        .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
        .collect();
    let now_ms = Timestamp::now().unix_micros() / 1000;
    (Failure::from_response(model, response.status().as_u16(), &headers, &body, now_ms), body)
}

pub(super) fn unusable(error: &Error) -> Failure {
    Failure::fatal(error.code(), error.to_string())
}

/// The innermost cause says what happened; the outer ones say only that a request failed.
pub(super) fn causes(error: &dyn std::error::Error) -> String {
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
