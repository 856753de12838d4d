//! What callers see of a session's row, and the limits on the labels that they put there.

use std::collections::{BTreeMap, HashSet};

use outboard_engine::event_of;
use outboard_runtime::{SessionStore, from_store, parse_record};
use outboard_sandbox::State;
use outboard_store::{self as store, SessionRow};

use crate::{
    Error, EventKind, Inherited, LastTurn, SandboxSummary, SessionInfo, Status, Timestamp,
};

const MAX_TITLE: usize = 1024;
const MAX_LABELS: usize = 64;
const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 4096;

pub(crate) async fn info_of(store: &SessionStore, row: SessionRow) -> Result<SessionInfo, Error> {
    let summary = store.summary(&row).await?;
    let (usage, total_usage) = (summary.public_usage(), summary.total_usage(&row));
    let last_turn = last_turn(&row);
    let state = serde_json::from_value(row.sandbox_state.into()).unwrap_or(State::Lost);
    let sandbox = SandboxSummary::new(row.sandbox, state);
    let created_at = Timestamp::from_unix_micros(row.created_at);
    let mut info = SessionInfo::new(row.id, summary.model, sandbox, created_at);
    info.status = match row.status {
        store::Status::Idle => Status::Idle,
        store::Status::Running => Status::Running,
        store::Status::Waiting => Status::Waiting,
        store::Status::Failed | store::Status::Deleting => Status::Failed,
    };
    info.model_wait = summary.model_wait;
    info.title = row.title;
    info.metadata = row.metadata.into_iter().collect();
    info.parent = row.parent;
    info.effort = summary.effort;
    info.usage = usage;
    info.total_usage = total_usage;
    info.inherited =
        summary.inherited.map(|it| Inherited::new(it.source, it.seq, (&it.totals).into()));
    info.mcp_unavailable = summary.mcp_unavailable;
    info.turn = summary.turn;
    info.last_turn = last_turn;
    info.last_seq = row.head;
    info.updated_at = Timestamp::from_unix_micros(row.updated_at);
    Ok(info)
}

pub(crate) fn last_turn(row: &SessionRow) -> Option<LastTurn> {
    let event = event_of("", parse_record(&row.last_turn.as_ref()?.body).ok()?)?;
    let EventKind::TurnEnded { reason, error, .. } = event.kind else { return None };
    Some(LastTurn::new(event.turn, reason, error))
}

/// A session, then all the subagents below it.
pub(crate) async fn with_subagents(
    store: &SessionStore,
    top: &SessionRow,
) -> Result<Vec<SessionRow>, Error> {
    let mut rows = store.rows.tree(&top.sandbox).await.map_err(from_store)?;
    let mut ids = HashSet::new();
    // A parent is older than its children, so one pass finds them all.
    rows.retain(|row| {
        let belongs =
            row.id == top.id || row.parent.as_ref().is_some_and(|parent| ids.contains(parent));
        belongs && ids.insert(row.id.clone())
    });
    Ok(rows)
}

pub(crate) fn check_labels(
    title: Option<&str>,
    metadata: &BTreeMap<String, String>,
) -> Result<(), Error> {
    Error::check_size("`title`", title.map_or(0, str::len), MAX_TITLE, "bytes")?;
    Error::check_size("`metadata`", metadata.len(), MAX_LABELS, "keys")?;
    metadata.iter().try_for_each(|(key, value)| {
        Error::check_size("a key of `metadata`", key.len(), MAX_KEY, "bytes")?;
        Error::check_size(&format!("`metadata.{key}`"), value.len(), MAX_VALUE, "bytes")
    })
}
