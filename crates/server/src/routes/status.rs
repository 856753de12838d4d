//! The server's health, metrics and OpenAPI document.

use std::sync::Arc;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use outboard::{Error, ErrorCode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::error::{Result, internal};
use crate::handler::Respond;
use crate::openapi::{DOCUMENT, Operation};
use crate::response::Reply;

/// The server is up.
#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`.
    status: &'static str,
    /// Outboard's version.
    version: &'static str,
}

pub(super) struct Document;
pub(super) struct Metrics(String);

pub(super) async fn health() -> Result<Reply<Health>> {
    Ok(Reply(Health { status: "ok", version: env!("CARGO_PKG_VERSION") }))
}

/// This route needs no token, so its error reveals nothing about the database.
pub(super) async fn readiness(app: Arc<App>) -> Result<Reply<Health>> {
    let Err(error) = app.outboard.check_ready() else { return health().await };
    let cause = match error.error_code() {
        ErrorCode::DiskFull => "the disk that holds the data folder is full",
        ErrorCode::Closing => "the server is stopping",
        _ => "the database takes no writes",
    };
    let message = format!("nothing can be stored now: {cause}; `outboard doctor` says more");
    Err(Error::from_code(ErrorCode::NotReady, message))
}

pub(super) async fn openapi() -> Result<Document> {
    Ok(Document)
}

pub(super) async fn metrics(app: Arc<App>) -> Result<Metrics> {
    crate::metrics::encode(&app).map(Metrics).map_err(|_| internal())
}

impl Respond for Document {
    fn respond(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str()).into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response(200, "application/json", json!({"type": "object"}));
    }
}

impl Respond for Metrics {
    fn respond(self) -> Response {
        let media_type = "text/plain; version=0.0.4; charset=utf-8";
        ([(header::CONTENT_TYPE, media_type)], self.0).into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response(200, "text/plain", json!({"type": "string"}));
    }
}
