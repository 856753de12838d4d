//! A sandbox's files, streamed in constant memory.

use axum::body::Body;
use futures_util::StreamExt;
use outboard::sandbox::{Entry, Written};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::app::State;
use crate::error::Result;
use crate::reply::{Download, Reply};
use crate::request::{InSandbox, Paging, Query, Upload};

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    /// The file. A relative path starts at the workspace.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    /// The file. A relative path starts at the workspace.
    path: String,
    /// The first byte to give.
    offset: Option<u64>,
    /// The most bytes to give.
    length: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Folder {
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
    app: State,
    InSandbox(sandbox): InSandbox,
    Query(source): Query<Source>,
) -> Result<Download> {
    let (place, offset) = (app.open_stream()?, source.offset.unwrap_or_default());
    let file = sandbox.open_range(&source.path, offset, source.length).await?;
    // Files in /proc claim to be empty. A file that grows is given as it was when it was opened.
    let size = Some(file.entry().size).filter(|&size| size > 0);
    let wanted = source.length.unwrap_or(u64::MAX);
    let length = size.map(|size| size.saturating_sub(offset).min(wanted));
    let chunks = ReaderStream::with_capacity(file.take(length.unwrap_or(wanted)), CHUNK_BYTES);
    let body = Body::from_stream(chunks.inspect(move |_| {
        let _held = &place;
    }));
    Ok(Download { media_type: "application/octet-stream".into(), length, body })
}

pub(super) async fn write(
    app: State,
    InSandbox(sandbox): InSandbox,
    Query(target): Query<Target>,
    upload: Upload,
) -> Result<Reply<Written>> {
    let _place = app.open_stream()?;
    upload.write_to(&sandbox, &target.path).await.map(Reply)
}

pub(super) async fn list(
    InSandbox(sandbox): InSandbox,
    Query(Folder { path, after, limit }): Query<Folder>,
) -> Result<Reply<Listing>> {
    let paging = Paging { after, limit };
    paging.limit()?;
    let mut found = sandbox.list_dir(path.as_deref().unwrap_or(".")).await?;
    found.items.retain(|entry| Some(&entry.name) > paging.after.as_ref());
    let page = paging.first_of(found.items, |entry| &entry.name)?;
    Ok(Reply(Listing { data: page.data, next: page.next, truncated: found.truncated }))
}
