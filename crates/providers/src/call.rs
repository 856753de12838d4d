//! One streamed request to a provider.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use outboard_engine::Streamed;
use outboard_models::{Decoder, Delta, Failure, Model, Reply, Request, Usage};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Body, Response};
use tokio::time::{Instant, timeout_at};

use crate::Providers;
use crate::endpoint::Endpoint;
use crate::send::{Outgoing, causes, unusable};

/// How long to wait for the end of a response whose reply is whole, so that its connection is reused.
const LINGER: Duration = Duration::from_millis(100);

pub(crate) struct ModelCall {
    stage: Stage,
    model: Arc<Model>,
    host: String,
    endpoint: Option<Arc<Endpoint>>,
    idle_timeout: Duration,
    deadline: Instant,
    has_response: bool,
    streamed: Streamed,
}

enum Stage {
    Connecting(BoxFuture<'static, Result<Response, Failure>>),
    Reading(Body, Box<Decoder>),
    Over,
}

pub(crate) enum Progress {
    Deltas(Vec<Delta>),
    Finished(Result<Reply, Failure>),
}

impl ModelCall {
    /// Nothing is sent until [`Self::next`] is polled. Dropping the call disconnects.
    pub(crate) fn new(providers: &Providers, model: Arc<Model>, request: Request) -> Self {
        let found = providers.endpoint(&model.provider).cloned();
        let endpoint = found.as_ref().ok().cloned();
        let route = endpoint.as_ref().and_then(|endpoint| endpoint.route().ok());
        let host = route.map(|route| route.host.clone()).unwrap_or_default();
        let headers = request.headers.into_iter().filter_map(|(name, value)| {
            Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
        });
        let request =
            Outgoing { path: request.path, headers: headers.collect(), body: request.body };
        let asked = model.clone();
        let asking = async move {
            let endpoint = found.map_err(|error| unusable(&error))?;
            endpoint.send(&asked, request).await.map_err(|rejection| rejection.failure)
        };
        let idle_timeout = providers.idle_timeout;
        Self {
            stage: Stage::Connecting(asking.boxed()),
            model,
            host,
            endpoint,
            idle_timeout,
            deadline: Instant::now() + idle_timeout,
            has_response: false,
            streamed: Streamed::default(),
        }
    }

    /// What the reply has used so far.
    pub(crate) fn streamed(&self) -> Usage {
        self.streamed.usage().unwrap_or_default()
    }

    /// Whether a successful status has come.
    pub(crate) fn has_response(&self) -> bool {
        self.has_response
    }

    /// Cancel safe. Not to be called after [`Progress::Finished`].
    pub(crate) async fn next(&mut self) -> Progress {
        let outcome = match timeout_at(self.deadline, self.read()).await {
            Ok(Ok(Some(deltas))) => return Progress::Deltas(deltas),
            Ok(Ok(None)) => Ok(()),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::transport(format!(
                "{} sent nothing for {:?}",
                self.host, self.idle_timeout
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
        Progress::Finished(result.map_err(|failure| match &self.endpoint {
            Some(endpoint) => Failure { message: endpoint.redact(&failure.message), ..failure },
            None => failure,
        }))
    }

    /// The deltas of the next piece of the response, or `None` at its end.
    async fn read(&mut self) -> Result<Option<Vec<Delta>>, Failure> {
        if let Stage::Connecting(asking) = &mut self.stage {
            let response = asking.await?;
            self.stage = Stage::Reading(response.into(), Box::new(Decoder::new(&self.model)));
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
            self.streamed.feed(decoder, bytes, &mut deltas)?;
            self.deadline =
                Instant::now() + if decoder.is_complete() { LINGER } else { self.idle_timeout };
        }
        Ok(Some(deltas))
    }
}
