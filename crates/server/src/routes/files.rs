//! A sandbox's files, streamed in constant memory.

use std::sync::Arc;

use axum::body::Body;
use futures_util::StreamExt;
use outboard::sandbox::{Entry, Sandbox, Written};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::app::App;
use crate::error::Result;
use crate::request::{Paging, Query, Upload};
use crate::response::{Download, Reply};

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteQuery {
    /// The file. A relative path starts at the workspace.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadQuery {
    /// The file. A relative path starts at the workspace.
    path: String,
    /// The first byte to give.
    offset: Option<u64>,
    /// The most bytes to give.
    length: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    /// The folder; the workspace by default.
    path: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// How many; 1000 by default.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// Part of a folder.
#[derive(Serialize, JsonSchema)]
pub(super) struct Listing {
    /// This part.
    data: Vec<Entry>,
    /// The cursor of the next part, if there is one.
    next: Option<String>,
    /// Whether the folder holds more than can be listed, in all parts together.
    truncated: bool,
}

pub(super) async fn read(
    app: Arc<App>,
    sandbox: Sandbox,
    Query(query): Query<ReadQuery>,
) -> Result<Download> {
    let (permit, offset) = (app.stream_permit()?, query.offset.unwrap_or_default());
    let file = sandbox.open_range(&query.path, offset, query.length).await?;
    // Files in /proc claim to be empty. A file that grows is given as it was when it was opened.
    let size = Some(file.entry().size).filter(|&size| size > 0);
    let wanted = query.length.unwrap_or(u64::MAX);
    let length = size.map(|size| size.saturating_sub(offset).min(wanted));
    let chunks = ReaderStream::with_capacity(file.take(length.unwrap_or(wanted)), CHUNK_BYTES);
    let body = Body::from_stream(chunks.inspect(move |_| {
        let _permit = &permit;
    }));
    Ok(Download { media_type: "application/octet-stream".into(), length, body })
}

pub(super) async fn write(
    app: Arc<App>,
    sandbox: Sandbox,
    Query(query): Query<WriteQuery>,
    upload: Upload,
) -> Result<Reply<Written>> {
    let _permit = app.stream_permit()?;
    upload.write_to(&sandbox, &query.path).await.map(Reply)
}

pub(super) async fn list(
    sandbox: Sandbox,
    Query(ListQuery { path, after, limit }): Query<ListQuery>,
) -> Result<Reply<Listing>> {
    let paging = Paging { after, limit };
    paging.limit()?;
    let mut found = sandbox.list_dir(path.as_deref().unwrap_or(".")).await?;
    found.items.retain(|entry| Some(&entry.name) > paging.after.as_ref());
    let page = paging.first_page(found.items, |entry| &entry.name)?;
    Ok(Reply(Listing { data: page.data, next: page.next, truncated: found.truncated }))
}
