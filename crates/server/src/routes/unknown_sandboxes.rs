//! Sandboxes that the store does not have as its own.

use std::sync::Arc;

use outboard::sandbox::{SandboxInfo, UnknownFilter, UnknownSandboxes};

use crate::app::App;
use crate::error::Result;
use crate::request::{Id, Json, Query};
use crate::response::{Deleted, Reply};

pub(super) async fn list(
    app: Arc<App>,
    Query(filter): Query<UnknownFilter>,
) -> Result<Reply<UnknownSandboxes>> {
    Ok(Reply(app.outboard.sandboxes().unknown(&filter).await?))
}

pub(super) async fn adopt(
    app: Arc<App>,
    Id(id): Id,
    Json(filter): Json<UnknownFilter>,
) -> Result<Reply<SandboxInfo>> {
    Ok(Reply(app.outboard.sandboxes().adopt(&id, &filter).await?.info().await?))
}

pub(super) async fn delete(
    app: Arc<App>,
    Id(id): Id,
    Json(filter): Json<UnknownFilter>,
) -> Result<Deleted> {
    app.outboard.sandboxes().delete_unknown(&id, &filter).await?;
    Ok(Deleted)
}
