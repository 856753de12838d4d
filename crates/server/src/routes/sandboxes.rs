//! Creating, finding, changing and deleting sandboxes.

use std::num::NonZeroU16;
use std::sync::Arc;

use outboard::Page;
use outboard::sandbox::{
    Sandbox, SandboxConfig, SandboxInfo, SandboxUpdate, UnknownFilter, UnknownSandboxes,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::error::Result;
use crate::request::{Id, Json, Paging, Query};
use crate::response::{Created, Deleted, Reply};

/// A port in the sandbox.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Port {
    /// Nothing needs to listen on it yet.
    port: NonZeroU16,
}

/// Where a port can be reached.
#[derive(Serialize, JsonSchema)]
pub(super) struct PortUrl {
    /// It needs no token, and answers while the sandbox is awake.
    url: String,
}

pub(super) async fn create(
    app: Arc<App>,
    Json(config): Json<SandboxConfig>,
) -> Result<Created<SandboxInfo>> {
    Ok(Reply(app.outboard.sandboxes().create(config).await?.info().await?))
}

pub(super) async fn list(app: Arc<App>, paging: Paging) -> Result<Reply<Page<SandboxInfo>>> {
    let rest = app.outboard.sandboxes().list(paging.after.as_deref(), paging.limit()? + 1).await?;
    paging.first_page(rest, |sandbox| &sandbox.id).map(Reply)
}

pub(super) async fn get(sandbox: Sandbox) -> Result<Reply<SandboxInfo>> {
    Ok(Reply(sandbox.info().await?))
}

pub(super) async fn update(
    sandbox: Sandbox,
    Json(changes): Json<SandboxUpdate>,
) -> Result<Reply<SandboxInfo>> {
    sandbox.update(changes).await?;
    Ok(Reply(sandbox.info().await?))
}

pub(super) async fn delete(app: Arc<App>, Id(id): Id) -> Result<Deleted> {
    app.outboard.delete_sandbox(&id).await.map(|()| Deleted)
}

pub(super) async fn sleep(sandbox: Sandbox) -> Result<Reply<SandboxInfo>> {
    sandbox.sleep().await?;
    Ok(Reply(sandbox.info().await?))
}

pub(super) async fn open_port(
    sandbox: Sandbox,
    Json(Port { port }): Json<Port>,
) -> Result<Reply<PortUrl>> {
    Ok(Reply(PortUrl { url: sandbox.port_url(port.get()).await? }))
}

pub(super) async fn list_unknown(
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

pub(super) async fn delete_unknown(
    app: Arc<App>,
    Id(id): Id,
    Json(filter): Json<UnknownFilter>,
) -> Result<Deleted> {
    app.outboard.sandboxes().delete_unknown(&id, &filter).await?;
    Ok(Deleted)
}
