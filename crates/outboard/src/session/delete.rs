//! Deleting a session. The intent is stored first, so that recovery finishes what a crash cuts short.

use std::sync::Arc;

use outboard_store::{Change, SessionRow, Status, Write};

use super::info::family;
use crate::backend::Backend;
use crate::error::from_store;
use crate::runtime::Mail;
use crate::{Error, cluster};

pub(crate) async fn delete(backend: &Arc<Backend>, id: &str) -> Result<(), Error> {
    let _lock = backend.locks.take(lock_of(id)).await;
    let row = backend
        .store
        .session(id)
        .await
        .map_err(from_store)?
        .ok_or_else(|| Error::not_found("session", id))?;
    backend.store.open_reserve(&row.sandbox);
    // A subagent's sandbox stays.
    let _deleting = match row.parent {
        None => Some(backend.begin_deleting(&row.sandbox).await),
        Some(_) => None,
    };
    let lease = match backend.claim(&row.sandbox).await {
        // An earlier attempt got as far as the sandbox.
        Err(outboard_store::Error::Missing) => None,
        Err(outboard_store::Error::NodeGone) => {
            return cluster::give_up_session(backend, &row, &family(backend, &row).await?).await;
        }
        claimed => Some(claimed.map_err(from_store)?),
    };
    // Until its parent is marked, a new subagent may still appear.
    let members = loop {
        let members = family(backend, &row).await?;
        let unmarked = members.iter().filter(|member| member.status != Status::Deleting);
        let changes: Vec<_> = unmarked.map(mark).collect();
        if changes.is_empty() {
            break members;
        }
        backend.store.write(Write { lease: lease.clone(), changes }).await.map_err(from_store)?;
    };
    for member in &members {
        if backend.runners.is_live(&member.id) {
            let _ = backend.mail(&member.id, None, Mail::Stop).await;
        }
    }
    if let Some(parent) = &row.parent {
        backend.rouse_parent(parent, id).await?;
    } else {
        backend.trees.keep_functions(id, None);
        backend.sandboxes.delete(&row.sandbox).await?;
    }
    let changes =
        members.iter().map(|member| Change::DeleteSession { session: member.id.clone() }).collect();
    backend.store.write(Write::new(changes)).await.map_err(from_store)?;
    members.iter().for_each(|member| backend.feeds.reset(&member.id));
    Ok(())
}

/// Whether this process is at it now.
pub(crate) fn is_being_deleted(backend: &Backend, id: &str) -> bool {
    backend.locks.is_taken(&lock_of(id))
}

fn lock_of(session: &str) -> String {
    format!("delete {session}")
}

fn mark(row: &SessionRow) -> Change {
    Change::SetStatus {
        session: row.id.clone(),
        status: Status::Deleting,
        summary: row.summary.clone(),
    }
}
