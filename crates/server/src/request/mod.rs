//! The parts of a request that handlers take. Each refuses in the API's error shape.

mod body;
mod json;
mod query;
mod whole;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::header;
use axum::http::request::Parts;
use outboard::Session;
use outboard::sandbox::Sandbox;
use serde_json::json;

pub(crate) use self::body::Upload;
pub(crate) use self::json::{Json, given};
pub(crate) use self::query::{Paging, Query, parse_query, refuse_query};
pub(crate) use self::whole::{BodyBudgets, keep_body_room, read_body};
use crate::app::Shared;
use crate::error::{ApiError, Result};
use crate::idempotency;
use crate::openapi::{Describe, Operation};

/// The session that the path names.
pub(crate) struct InSession(pub Session);

/// The sandbox that the path names.
pub(crate) struct InSandbox(pub Sandbox);

/// The path's first parameter, whatever it names.
pub(crate) struct Id(pub String);

/// The path's second parameter: a call, an attachment, a tool, a process or a port.
pub(crate) struct Item(pub String);

/// The `Idempotency-Key`.
pub(crate) struct Key(pub Option<String>);

/// Whether the client wants an event stream, and where its last one ended.
pub(crate) struct Streaming {
    pub wanted: bool,
    pub last_id: Option<u64>,
}

/// Whether the client wants an event stream, where none can be resumed.
pub(crate) struct WantsStream(pub bool);

async fn path_parameter(parts: &mut Parts, index: usize) -> Result<String> {
    let parameters = RawPathParams::from_request_parts(parts, &()).await.ok();
    let value = parameters.and_then(|all| Some(all.iter().nth(index)?.1.to_owned()));
    value.ok_or_else(|| ApiError::not_found("the path is not UTF-8, so it names nothing"))
}

impl FromRequestParts<Shared> for InSession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self> {
        Ok(Self(app.outboard.get_session(&path_parameter(parts, 0).await?).await?))
    }
}

impl FromRequestParts<Shared> for InSandbox {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self> {
        Ok(Self(app.outboard.sandboxes().get(&path_parameter(parts, 0).await?).await?))
    }
}

impl FromRequestParts<Shared> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self> {
        path_parameter(parts, 0).await.map(Self)
    }
}

impl FromRequestParts<Shared> for Item {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self> {
        path_parameter(parts, 1).await.map(Self)
    }
}

impl FromRequestParts<Shared> for Key {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self> {
        idempotency::key_of(&parts.headers).map(Self)
    }
}

impl FromRequestParts<Shared> for WantsStream {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self> {
        let mut accepted = parts.headers.get_all(header::ACCEPT).iter().flat_map(|v| v.to_str());
        Ok(Self(accepted.any(|types| types.to_ascii_lowercase().contains("text/event-stream"))))
    }
}

impl FromRequestParts<Shared> for Streaming {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Self> {
        let WantsStream(wanted) = WantsStream::from_request_parts(parts, app).await?;
        let last_id = parts.headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
            let id = id.to_str().ok().and_then(|id| id.parse().ok());
            id.ok_or_else(|| ApiError::invalid("`Last-Event-ID` must be the `id` of an event"))
        });
        Ok(Self { wanted, last_id: last_id.transpose()? })
    }
}

impl Describe for InSession {}
impl Describe for InSandbox {}
impl Describe for Id {}
impl Describe for Item {}
impl Describe for Key {}
impl Describe for WantsStream {}

impl Describe for Streaming {
    fn describe(operation: &mut Operation<'_>) {
        operation.parameter(json!({
            "name": "Last-Event-ID",
            "in": "header",
            "description": "Goes on after this event, whatever the query says.",
            "schema": {"type": "string", "pattern": "^[+]?[0-9]*$"},
        }));
    }
}
