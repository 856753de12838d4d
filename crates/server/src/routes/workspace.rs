//! A session's changes to its workspace, as a patch, a pushed branch or a fork.

use outboard::sandbox::SandboxConfig;
use outboard::{Pushed, Session, SessionInfo};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::request::{Json, Query};
use crate::response::{Created, Download, Reply};

/// Where to push.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Push {
    /// A branch of `repo`. It is made if need be, and never forced.
    branch: String,
    /// For the commit of what the agent left uncommitted.
    message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DiffOptions {
    /// Also warns of the files that git ignores.
    #[serde(default)]
    warn_ignored: bool,
}

/// How a fork differs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// Changes to the sandbox's settings, such as its kind.
    sandbox: Option<SandboxConfig>,
}

pub(super) async fn diff(session: Session, Query(options): Query<DiffOptions>) -> Result<Download> {
    let diff = session.diff_with_warnings().await?;
    let diff = if options.warn_ignored { diff } else { diff.without_ignored() };
    Ok(Download { media_type: "text/x-diff".into(), length: None, body: diff.into_bytes().into() })
}

pub(super) async fn push(session: Session, Json(push): Json<Push>) -> Result<Reply<Pushed>> {
    Ok(Reply(session.push_with_warnings(&push.branch, push.message.as_deref()).await?))
}

pub(super) async fn fork(session: Session, Json(fork): Json<Fork>) -> Result<Created<SessionInfo>> {
    Ok(Reply(session.fork_with(fork.sandbox.unwrap_or_default()).await?.info().await?))
}
