//! Deleting what is on a node that is gone, for which no lease can be had.

use outboard_cluster::Reach;
use outboard_runtime::from_store;
use outboard_sandbox::unstable::remote_kinds;
use outboard_store::{Change, SandboxRow, SessionRow, Status};

use crate::sandboxes::{record_of, row_of};
use crate::{Error, ErrorCode, backend::Backend};

/// Removes the sessions now. `members` is a session and its subagents.
pub(crate) async fn delete_session_on_gone_node(
    backend: &Backend,
    session: &SessionRow,
    members: &[SessionRow],
) -> Result<(), Error> {
    let mut changes: Vec<_> =
        members.iter().map(|member| Change::DeleteSession { session: member.id.clone() }).collect();
    let sandbox = stored(backend, &session.sandbox).await?;
    match &session.parent {
        None => changes.push(deletion(sandbox)?),
        Some(parent) => {
            changes.push(Change::TakeOverSandbox(sandbox));
            // It must find out, when its node is back, that it waits in vain.
            let SessionRow { id, status, summary, .. } = backend.store.session(parent).await?;
            if status == Status::Waiting {
                changes.push(Change::SetStatus { session: id, status: Status::Running, summary });
            }
        }
    }
    backend.store.write(None, changes).await
}

/// A session's sandbox counts as lost from now on, so that the session can go on on another node.
pub(crate) async fn delete_sandbox_on_gone_node(backend: &Backend, id: &str) -> Result<(), Error> {
    let row = stored(backend, id).await?;
    if backend.store.rows.tree(id).await.map_err(from_store)?.is_empty() {
        return backend.store.write(None, vec![deletion(row)?]).await;
    }
    let mut replacement = record_of(&row)?.replacement();
    // Or it would find its old files, should that node come back.
    replacement.rename();
    if Reach::of(&replacement, &remote_kinds(&backend.services.sandboxes)) != Reach::Anywhere {
        return Err(Error::from_code(
            ErrorCode::NodeGone,
            "this sandbox shows folders of a node that is gone, so no other can make it anew; \
             start that node again with its data folder, or delete the session",
        ));
    }
    let change = Change::TakeOverSandbox(row_of(&replacement, None)?);
    backend.store.write(None, vec![change]).await
}

async fn stored(backend: &Backend, id: &str) -> Result<SandboxRow, Error> {
    let row = backend.store.rows.sandbox(id).await.map_err(from_store)?;
    row.ok_or_else(|| Error::not_found("sandbox", id))
}

/// The record stays, out of sight, so that the node removes the files if it ever comes back.
fn deletion(row: SandboxRow) -> Result<Change, Error> {
    Ok(Change::TakeOverSandbox(row_of(&record_of(&row)?.marked_for_deletion(), row.place)?))
}
