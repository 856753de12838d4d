//! Request bodies as streams, limited in size and in how long they may stall.

use std::io;
use std::sync::{Arc, OnceLock};

use axum::body::HttpBody;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use outboard::sandbox::{Sandbox, Written};
use outboard::{Error, ErrorCode};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use crate::error::Result;
use crate::handler::{Context, Extract};
use crate::openapi::{Operation, binary_schema};

type Chunks = BoxStream<'static, Result<Bytes>>;

/// A file's bytes, as they arrive.
pub(crate) struct Upload(Chunks);

/// Takes the request's body, which errors call `what`.
pub(super) fn take_chunks(context: &mut Context, what: &'static str, limit: u64) -> Result<Chunks> {
    let (body, stall_timeout) =
        (std::mem::take(&mut context.body), context.app.limits.stall_timeout);
    let too_large = move || {
        let message = format!("{what} is past the limit of {limit} bytes; send less at a time");
        Error::from_code(ErrorCode::TooLarge, message)
    };
    let stalled = move |_| {
        let message = format!("nothing more of {what} came for {stall_timeout:?}; send it again");
        Error::from_code(ErrorCode::Stalled, message)
    };
    let cut_short = move |_| {
        Error::from_code(ErrorCode::CutShort, format!("{what} was cut short; send it again"))
    };
    if body.size_hint().lower() > limit {
        return Err(too_large());
    }
    let chunks =
        stream::try_unfold((body.into_data_stream(), limit), move |(mut body, left)| async move {
            let next = timeout(stall_timeout, body.try_next()).await.map_err(stalled)?;
            let Some(chunk) = next.map_err(cut_short)? else { return Ok(None) };
            let left = left.checked_sub(chunk.len() as u64).ok_or_else(too_large)?;
            Ok(Some((chunk, (body, left))))
        });
    Ok(chunks.fuse().boxed())
}

impl Upload {
    /// Writes the file whole or not at all.
    pub(crate) async fn write_to(self, sandbox: &Sandbox, path: &str) -> Result<Written> {
        // The sandbox reports only that its source failed, so the cause is kept here.
        let cause = Arc::new(OnceLock::new());
        let slot = cause.clone();
        let chunks =
            self.0.map_err(move |error| io::Error::other(slot.get_or_init(|| error).clone()));
        let written = sandbox.upload(path, StreamReader::new(chunks)).await;
        written.map_err(|error| cause.get().cloned().unwrap_or_else(|| error.into()))
    }
}

impl Extract for Upload {
    async fn extract(context: &mut Context) -> Result<Self> {
        take_chunks(context, "the file", context.app.limits.file_bytes).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.entry["requestBody"] =
            json!({"content": {"application/octet-stream": {"schema": binary_schema()}}});
    }
}
