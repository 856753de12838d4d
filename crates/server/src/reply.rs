//! The kinds of answer. Each knows its entry in the OpenAPI document.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;

use crate::app::App;
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};

/// JSON, with this status.
pub(crate) struct Reply<T, const STATUS: u16 = 200>(pub T);
pub(crate) type Created<T> = Reply<T, 201>;
pub(crate) type Accepted<T = Acknowledgement> = Reply<T, 202>;

/// The request is stored or passed on.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Acknowledgement {}

pub(crate) const ACCEPTED: Accepted = Reply(Acknowledgement {});

/// Nothing: it is gone.
pub(crate) struct Deleted;

/// Bytes from a sandbox or a user, marked so that no browser runs them from our origin.
pub(crate) struct Download {
    pub media_type: String,
    pub length: Option<u64>,
    pub body: Body,
}

/// JSON, or an event stream for a client that asked for one.
pub(crate) enum OrStream<T> {
    Once(T),
    Stream(Response),
}

pub(crate) fn json(status: StatusCode, value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(bytes) => (status, [(header::CONTENT_TYPE, "application/json")], bytes).into_response(),
        Err(error) => {
            tracing::error!(%error, "cannot write an answer");
            ApiError::internal().into_response()
        }
    }
}

impl Download {
    pub(crate) fn of(media_type: impl Into<String>, bytes: Vec<u8>) -> Self {
        Self { media_type: media_type.into(), length: None, body: bytes.into() }
    }
}

impl<T> OrStream<T> {
    /// Sends each item as one event, under its id if it has one, until the server drains.
    pub(crate) fn stream(
        app: &App,
        items: impl Stream<Item = (Option<u64>, impl Serialize)> + Send + 'static,
    ) -> Result<Self> {
        let items = items.take_until(app.draining.clone().cancelled_owned());
        Ok(Self::stream_at(app, app.open_stream()?, items))
    }

    /// Like [`Self::stream`], for work that must not begin without its place among the streams.
    /// The items must end by themselves when the server stops.
    pub(crate) fn stream_at(
        app: &App,
        place: OwnedSemaphorePermit,
        items: impl Stream<Item = (Option<u64>, impl Serialize)> + Send + 'static,
    ) -> Self {
        let events = items.map(move |(id, item)| {
            let _held = &place;
            let mut event = sse::Event::default();
            if let Some(id) = id {
                event = event.id(id.to_string());
            }
            event.data(serde_json::to_string(&item).unwrap_or_default())
        });
        // Some proxies hold the headers back until the first byte of the body.
        let opening = stream::iter([sse::Event::default().comment("")]);
        let events = opening.chain(events);
        let stream = Sse::new(events.map(Ok::<_, Infallible>))
            .keep_alive(KeepAlive::new().interval(app.limits.keep_alive));
        let unbuffered = [(HeaderName::from_static("x-accel-buffering"), "no")];
        Self::Stream((unbuffered, stream).into_response())
    }
}

impl<T: Serialize, const STATUS: u16> IntoResponse for Reply<T, STATUS> {
    fn into_response(self) -> Response {
        json(StatusCode::from_u16(STATUS).unwrap_or(StatusCode::OK), &self.0)
    }
}

impl<T: JsonSchema, const STATUS: u16> Describe for Reply<T, STATUS> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.output::<T>();
        operation.answer(STATUS, "application/json", schema);
    }
}

impl IntoResponse for Deleted {
    fn into_response(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }
}

impl Describe for Deleted {
    fn describe(operation: &mut Operation<'_>) {
        operation.entry["responses"]["204"] = json!({"description": "It is gone."});
    }
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let inert = [
            (header::CONTENT_TYPE, &*self.media_type),
            (header::CONTENT_DISPOSITION, "attachment"),
            (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let length = self.length.map(|length| [(header::CONTENT_LENGTH, length)]);
        (inert, length, self.body).into_response()
    }
}

impl Describe for Download {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer(200, "*/*", json!({}));
    }
}

impl<T: Serialize> IntoResponse for OrStream<T> {
    fn into_response(self) -> Response {
        match self {
            Self::Once(value) => json(StatusCode::OK, &value),
            Self::Stream(response) => response,
        }
    }
}

impl<T: JsonSchema> Describe for OrStream<T> {
    fn describe(operation: &mut Operation<'_>) {
        Reply::<T>::describe(operation);
        operation.answer(200, "text/event-stream", json!({"type": "string"}));
    }
}

impl<T: Describe> Describe for Result<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}
