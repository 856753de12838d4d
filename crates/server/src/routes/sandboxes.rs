//! A sandbox's life.

use std::num::NonZeroU16;

use outboard::Page;
use outboard::sandbox::{SandboxConfig, SandboxInfo, SandboxUpdate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::State;
use crate::error::Result;
use crate::reply::{Created, Deleted, Reply};
use crate::request::{Id, InSandbox, Json, Paging, Query};

/// A port in the sandbox.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Port {
    /// Nothing needs to listen on it yet.
    port: NonZeroU16,
}

/// The way to a port.
#[derive(Serialize, JsonSchema)]
pub(super) struct PortUrl {
    /// It needs no token, and answers while the sandbox is awake.
    url: String,
}

pub(super) async fn create(
    app: State,
    Json(config): Json<SandboxConfig>,
) -> Result<Created<SandboxInfo>> {
    Ok(Reply(app.outboard.sandboxes().create(config).await?.info().await?))
}

pub(super) async fn list(
    app: State,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<SandboxInfo>>> {
    let rest = app.outboard.sandboxes().list(paging.after.as_deref(), paging.limit()? + 1).await?;
    paging.first_of(rest, |sandbox| &sandbox.id).map(Reply)
}

pub(super) async fn get(InSandbox(sandbox): InSandbox) -> Result<Reply<SandboxInfo>> {
    Ok(Reply(sandbox.info().await?))
}

pub(super) async fn update(
    InSandbox(sandbox): InSandbox,
    Json(changes): Json<SandboxUpdate>,
) -> Result<Reply<SandboxInfo>> {
    sandbox.update(changes).await?;
    Ok(Reply(sandbox.info().await?))
}

pub(super) async fn delete(app: State, Id(id): Id) -> Result<Deleted> {
    app.outboard.delete_sandbox(&id).await?;
    Ok(Deleted)
}

pub(super) async fn sleep(InSandbox(sandbox): InSandbox) -> Result<Reply<SandboxInfo>> {
    sandbox.sleep().await?;
    Ok(Reply(sandbox.info().await?))
}

pub(super) async fn open_port(
    InSandbox(sandbox): InSandbox,
    Json(Port { port }): Json<Port>,
) -> Result<Reply<PortUrl>> {
    Ok(Reply(PortUrl { url: sandbox.port_url(port.get()).await? }))
}
