//! What handlers return.

use std::future::ready;

use axum::body::Body;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream, StreamExt};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;

use crate::app::{App, Mode};
use crate::error::{Result, error_response, internal};
use crate::handler::Respond;
use crate::openapi::{Operation, binary_schema};

/// JSON, with this status.
pub(crate) struct Reply<T, const STATUS: u16 = 200>(pub T);
pub(crate) type Created<T> = Reply<T, 201>;
pub(crate) type Accepted<T = Acknowledgement> = Reply<T, 202>;

/// The request is stored or passed on.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Acknowledgement {}

pub(crate) const ACCEPTED: Accepted = Reply(Acknowledgement {});

/// 204, with no body.
pub(crate) struct Deleted;

/// Bytes from a sandbox or a user, with headers that stop a browser from running them in our origin.
pub(crate) struct Download {
    pub media_type: String,
    pub length: Option<u64>,
    pub body: Body,
}

/// JSON, or server-sent events for a client that asked for them.
pub(crate) enum JsonOrStream<T> {
    Json(T),
    Stream(Response),
}

pub(crate) type Events = BoxStream<'static, Result<sse::Event>>;

pub(crate) fn json(status: StatusCode, value: &impl Serialize) -> Response {
    json_response(status, serde_json::to_vec(value))
}

/// Apart from [`json`], so that it is not compiled again for each type.
fn json_response(status: StatusCode, json: serde_json::Result<Vec<u8>>) -> Response {
    match json {
        Ok(bytes) => (status, [(header::CONTENT_TYPE, "application/json")], bytes).into_response(),
        Err(error) => {
            tracing::error!(%error, "cannot serialize a response");
            error_response(internal())
        }
    }
}

/// A server-sent event with `data` as JSON. A client can resume the stream after its `id`.
pub(crate) fn event(id: Option<u64>, data: &impl Serialize) -> sse::Event {
    let event = id.into_iter().fold(sse::Event::default(), |event, id| event.id(id.to_string()));
    event.data(serde_json::to_string(data).unwrap_or_default())
}

/// Sends `events` until they end or fail, or the server stops.
pub(crate) fn event_stream(app: &App, events: Events) -> Result<Response> {
    let events = events.take_until(app.draining.clone().cancelled_owned());
    Ok(sse_response(app, app.stream_permit()?, events.boxed()))
}

/// Holds `permit` while it sends `events`, which must end by themselves when the server stops.
pub(crate) fn sse_response(app: &App, permit: OwnedSemaphorePermit, events: Events) -> Response {
    // A remote client sees a clean end, reconnects, and gets the error as that request's response.
    let passes_errors = app.mode == Mode::InProcess;
    let events = events.take_while(move |event| {
        let _permit = &permit;
        ready(event.is_ok() || passes_errors)
    });
    // Some proxies hold the headers back until the first byte of the body.
    let opening = stream::iter([Ok(sse::Event::default().comment(""))]);
    let keep_alive = KeepAlive::new().interval(app.limits.keep_alive);
    let unbuffered = [(HeaderName::from_static("x-accel-buffering"), "no")];
    (unbuffered, Sse::new(opening.chain(events)).keep_alive(keep_alive)).into_response()
}

impl<T: Serialize + JsonSchema, const STATUS: u16> Respond for Reply<T, STATUS> {
    fn respond(self) -> Response {
        json(StatusCode::from_u16(STATUS).unwrap_or(StatusCode::OK), &self.0)
    }

    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.schemas.responses.subschema_for::<T>();
        operation.response(STATUS, "application/json", schema.into());
    }
}

impl<T: Serialize + JsonSchema> Respond for JsonOrStream<T> {
    fn respond(self) -> Response {
        match self {
            Self::Json(value) => json(StatusCode::OK, &value),
            Self::Stream(response) => response,
        }
    }

    /// With a second media type, generators would type the response as "`T` or a string".
    fn describe(operation: &mut Operation<'_>) {
        Reply::<T>::describe(operation);
        operation.entry["responses"]["200"]["description"] =
            "OK. With `Accept: text/event-stream`, it is a stream of server-sent events.".into();
    }
}

impl Respond for Deleted {
    fn respond(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.entry["responses"]["204"] = json!({"description": "It has been deleted."});
    }
}

impl Respond for Download {
    fn respond(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, &*self.media_type),
            (header::CONTENT_DISPOSITION, "attachment"),
            (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let length = self.length.map(|length| [(header::CONTENT_LENGTH, length)]);
        (headers, length, self.body).into_response()
    }

    /// Generators need the first media type. Images and patches match the second.
    fn describe(operation: &mut Operation<'_>) {
        operation.response(200, "application/octet-stream", binary_schema());
        operation.response(200, "*/*", binary_schema());
    }
}
