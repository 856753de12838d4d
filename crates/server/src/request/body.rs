//! Bodies, bounded in size and in how long they may stall.

use std::io;
use std::sync::{Arc, OnceLock};

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use outboard::sandbox::{Sandbox, Written};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use crate::app::{App, Shared};
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};

pub(super) type Chunks = BoxStream<'static, Result<Bytes>>;

/// A file's bytes, as they arrive.
pub(crate) struct Upload(Chunks);

pub(super) fn bounded(app: &App, body: Body, what: &'static str, limit: u64) -> Result<Chunks> {
    let too_large = move || {
        let message = format!("{what} is past the limit of {limit} bytes; send less at a time");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    };
    if body.size_hint().lower() > limit {
        return Err(too_large());
    }
    let stall_timeout = app.limits.stall_timeout;
    let chunks =
        stream::try_unfold((body.into_data_stream(), limit), move |(mut body, room)| async move {
            let stalled = |_| {
                let message =
                    format!("nothing more of {what} came for {stall_timeout:?}; send it again");
                ApiError::new(StatusCode::REQUEST_TIMEOUT, "stalled", message)
            };
            let broken = |_| {
                let message = format!("{what} was cut short; send it again");
                ApiError::new(StatusCode::BAD_REQUEST, "cut_short", message)
            };
            let next = timeout(stall_timeout, body.try_next()).await.map_err(stalled)?;
            let Some(chunk) = next.map_err(broken)? else { return Ok(None) };
            let room = room.checked_sub(chunk.len() as u64).ok_or_else(too_large)?;
            Ok(Some((chunk, (body, room))))
        });
    Ok(chunks.fuse().boxed())
}

impl Upload {
    /// Writes the file whole or not at all.
    pub(crate) async fn write_to(self, sandbox: &Sandbox, path: &str) -> Result<Written> {
        // The sandbox only learns that its source failed, so the reason is kept here.
        let refusal = Arc::new(OnceLock::new());
        let kept = refusal.clone();
        let chunks =
            self.0.map_err(move |error| io::Error::other(kept.get_or_init(|| error).cause.clone()));
        let written = sandbox.upload(path, StreamReader::new(chunks)).await;
        written.map_err(|error| refusal.get().cloned().unwrap_or_else(|| error.into()))
    }
}

impl FromRequest<Shared> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Shared) -> Result<Self> {
        bounded(app, request.into_body(), "the file", app.limits.file_bytes).map(Self)
    }
}

impl Describe for Upload {
    fn describe(operation: &mut Operation<'_>) {
        operation.entry["requestBody"] = json!({"content": {"application/octet-stream": {}}});
    }
}
