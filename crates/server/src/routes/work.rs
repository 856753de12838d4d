//! Ways to take a session's work further: a patch, a branch or a fork.

use outboard::SessionInfo;
use outboard::sandbox::SandboxConfig;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::reply::{Created, Download, Reply};
use crate::request::{InSession, Json};

/// Where to push.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Push {
    /// A branch of `repo`. It is made if need be, and never forced.
    branch: String,
    /// For the commit of what the agent left uncommitted.
    message: Option<String>,
}

/// What was pushed.
#[derive(Serialize, JsonSchema)]
pub(super) struct Pushed {
    /// The branch's new head.
    commit: String,
}

/// How a fork differs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// Changes to the sandbox's settings, such as its kind.
    sandbox: Option<SandboxConfig>,
}

pub(super) async fn diff(InSession(session): InSession) -> Result<Download> {
    Ok(Download::of("text/x-diff", session.diff().await?))
}

pub(super) async fn push(
    InSession(session): InSession,
    Json(push): Json<Push>,
) -> Result<Reply<Pushed>> {
    Ok(Reply(Pushed { commit: session.push(&push.branch, push.message.as_deref()).await? }))
}

pub(super) async fn fork(
    InSession(session): InSession,
    Json(fork): Json<Fork>,
) -> Result<Created<SessionInfo>> {
    Ok(Reply(session.fork_with(fork.sandbox.unwrap_or_default()).await?.info().await?))
}
