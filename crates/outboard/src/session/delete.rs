//! Deleting a session. The intent is stored first, so that recovery finishes what a crash cuts short.

use std::sync::Arc;

use outboard_runtime::from_store;
use outboard_store::{Change, SessionRow, Status};

use crate::{Error, backend::Backend, cluster, info::with_subagents};

pub(crate) async fn delete(backend: &Arc<Backend>, id: &str) -> Result<(), Error> {
    let _lock = backend.services.locks.take(lock_of(id)).await;
    let row = backend.store.rows.session(id).await.map_err(from_store)?;
    let row = row.ok_or_else(|| Error::not_found("session", id))?;
    backend.store.rows.open_reserve(&row.sandbox);
    // A subagent's sandbox stays.
    let _deleting = match row.parent {
        None => Some(backend.records.begin_deleting(&row.sandbox).await),
        Some(_) => None,
    };
    let lease = match backend.store.placement.claim(&row.sandbox).await {
        // An earlier attempt got as far as the sandbox.
        Err(outboard_store::Error::Missing) => None,
        Err(outboard_store::Error::NodeGone) => {
            let members = with_subagents(&backend.store, &row).await?;
            return cluster::delete_session_on_gone_node(backend, &row, &members).await;
        }
        claimed => Some(claimed.map_err(from_store)?),
    };
    // Until its parent is marked, a new subagent may still appear.
    let members = loop {
        let members = with_subagents(&backend.store, &row).await?;
        let unmarked = members.iter().filter(|member| member.status != Status::Deleting);
        let changes: Vec<_> = unmarked.map(mark).collect();
        if changes.is_empty() {
            break members;
        }
        backend.store.write(lease.clone(), changes).await?;
    };
    for member in &members {
        if backend.mailboxes().is_live(&member.id) {
            let _ = backend.mailboxes().stop(&member.id).await;
        }
    }
    if let Some(parent) = &row.parent {
        backend.mailboxes().subagent_resumed(parent, id).await?;
    } else {
        backend.runtime.forget(id);
        backend.services.sandboxes.delete(&row.sandbox).await?;
    }
    let changes =
        members.iter().map(|member| Change::DeleteSession { session: member.id.clone() }).collect();
    backend.store.write(None, changes).await?;
    members.iter().for_each(|member| backend.store.feeds.reset(&member.id));
    Ok(())
}

/// Whether this process is at it now.
pub(crate) fn is_being_deleted(backend: &Backend, id: &str) -> bool {
    backend.services.locks.is_taken(&lock_of(id))
}

fn lock_of(session: &str) -> String {
    format!("delete {session}")
}

fn mark(row: &SessionRow) -> Change {
    let (session, summary) = (row.id.clone(), row.summary.clone());
    Change::SetStatus { session, status: Status::Deleting, summary }
}
