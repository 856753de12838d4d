//! The arguments that handlers take.

mod body;
mod buffered;
mod json;
mod query;

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::{Uri, header};
use outboard::Session;
use outboard::sandbox::Sandbox;
use serde_json::json;

pub(crate) use self::body::Upload;
pub(crate) use self::buffered::{BodyBudgets, BufferedBody, read_body};
pub(crate) use self::json::{Json, present};
pub(crate) use self::query::{Paging, Query, parse_query};
use crate::app::App;
use crate::error::{Result, invalid, not_found};
use crate::handler::{Context, Extract};
pub(crate) use crate::idempotency::IdempotencyKey;
use crate::openapi::Operation;

/// The path's first parameter.
pub(crate) struct Id(pub String);

/// The path's second parameter: a call, an attachment, a tool, a process or a port.
pub(crate) struct SubId(pub String);

/// Whether the `Accept` header asks for server-sent events.
pub(crate) struct WantsStream(pub bool);

/// Where the client's last stream ended.
pub(crate) struct LastEventId(pub Option<u64>);

/// The `{id}` of `/v1/COLLECTION/{id}/…`, still percent-encoded.
pub(crate) fn path_id(uri: &Uri) -> Option<&str> {
    uri.path().split('/').nth(3)
}

async fn path_parameter(context: &mut Context, index: usize) -> Result<String> {
    let parameters = RawPathParams::from_request_parts(&mut context.parts, &()).await.ok();
    let value = parameters.and_then(|all| Some(all.iter().nth(index)?.1.to_owned()));
    value.ok_or_else(|| not_found("the path is not UTF-8, so it names nothing"))
}

impl Extract for Arc<App> {
    async fn extract(context: &mut Context) -> Result<Self> {
        Ok(context.app.clone())
    }
}

/// The session that the path names.
impl Extract for Session {
    async fn extract(context: &mut Context) -> Result<Self> {
        let id = path_parameter(context, 0).await?;
        context.app.outboard.get_session(&id).await
    }
}

/// The sandbox that the path names.
impl Extract for Sandbox {
    async fn extract(context: &mut Context) -> Result<Self> {
        let id = path_parameter(context, 0).await?;
        Ok(context.app.outboard.sandboxes().get(&id).await?)
    }
}

impl Extract for Request {
    async fn extract(context: &mut Context) -> Result<Self> {
        Ok(Self::from_parts(context.parts.clone(), std::mem::take(&mut context.body)))
    }
}

impl Extract for Id {
    async fn extract(context: &mut Context) -> Result<Self> {
        path_parameter(context, 0).await.map(Self)
    }
}

impl Extract for SubId {
    async fn extract(context: &mut Context) -> Result<Self> {
        path_parameter(context, 1).await.map(Self)
    }
}

impl Extract for WantsStream {
    async fn extract(context: &mut Context) -> Result<Self> {
        let accepted = context.parts.headers.get_all(header::ACCEPT).iter();
        let mut accepted = accepted.flat_map(|types| types.to_str());
        Ok(Self(accepted.any(|types| types.to_ascii_lowercase().contains("text/event-stream"))))
    }
}

impl Extract for LastEventId {
    async fn extract(context: &mut Context) -> Result<Self> {
        let id = context.parts.headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
            let id = id.to_str().ok().and_then(|id| id.parse().ok());
            id.ok_or_else(|| invalid("`Last-Event-ID` must be the `id` of an event"))
        });
        id.transpose().map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.parameters.push(json!({
            "name": "Last-Event-ID",
            "in": "header",
            "description": "Goes on after this event, whatever the query says.",
            "schema": {"type": "string", "pattern": "^[+]?[0-9]*$"},
        }));
    }
}
