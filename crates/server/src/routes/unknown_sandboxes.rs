//! Sandboxes that the store does not have as its own.

use outboard::sandbox::{SandboxInfo, UnknownFilter, UnknownSandboxes};

use crate::app::State;
use crate::error::Result;
use crate::reply::{Deleted, Reply};
use crate::request::{Id, Json, Query};

pub(super) async fn list(
    app: State,
    Query(filter): Query<UnknownFilter>,
) -> Result<Reply<UnknownSandboxes>> {
    Ok(Reply(app.outboard.sandboxes().unknown(&filter).await?))
}

pub(super) async fn adopt(
    app: State,
    Id(id): Id,
    Json(filter): Json<UnknownFilter>,
) -> Result<Reply<SandboxInfo>> {
    Ok(Reply(app.outboard.sandboxes().adopt(&id, &filter).await?.info().await?))
}

pub(super) async fn delete(
    app: State,
    Id(id): Id,
    Json(filter): Json<UnknownFilter>,
) -> Result<Deleted> {
    app.outboard.sandboxes().delete_unknown(&id, &filter).await?;
    Ok(Deleted)
}
