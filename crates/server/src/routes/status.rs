//! The server itself.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::app::State;
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};
use crate::reply::Reply;

/// The server is up.
#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
    /// Outboard's version.
    version: &'static str,
}

pub(super) struct Specification;
pub(super) struct Metrics(String);

pub(super) async fn health() -> Reply<Health> {
    Reply(Health { status: "ok", version: env!("CARGO_PKG_VERSION") })
}

/// It needs no token, so the cause is given in words that tell nothing about the database.
pub(super) async fn readiness(app: State) -> Result<Reply<Health>> {
    let Err(error) = app.outboard.check_ready() else { return Ok(health().await) };
    let cause = match error.code() {
        "disk_full" => "the disk that holds the data folder is full",
        "closing" => "the server is stopping",
        _ => "the database takes no writes",
    };
    let message = format!("nothing can be stored now: {cause}; `outboard doctor` says more");
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", message))
}

pub(super) async fn openapi() -> Specification {
    Specification
}

pub(super) async fn metrics(app: State) -> Metrics {
    Metrics(crate::metrics::render(&app))
}

impl IntoResponse for Specification {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], super::DOCUMENT.as_str()).into_response()
    }
}

impl Describe for Specification {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer(200, "application/json", json!({"type": "object"}));
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        let media_type = "text/plain; version=0.0.4; charset=utf-8";
        ([(header::CONTENT_TYPE, media_type)], self.0).into_response()
    }
}

impl Describe for Metrics {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer(200, "text/plain", json!({"type": "string"}));
    }
}
