//! Leaving a message, cancel or answer for whichever node holds a session.
//!
//! The holder's own requests go this way too, so that all have one order and one judge: the database.

use std::sync::Arc;

use outboard_engine::{Answer, CallId, Inbound};
use outboard_store::{self as store, Change, Condition, InboxRow, SessionRow, Status, Write};

use super::{Gossip, Node};
use crate::Error;
use crate::agent::Settings;
use crate::backend::Backend;
use crate::error::from_store;
use crate::runtime::admission::{self, Standing};
use crate::runtime::{Post, Summary, replay, to_stored};

/// How often an answer is checked anew because the journal grew meanwhile.
const ATTEMPTS: usize = 32;

pub(crate) async fn deliver(
    backend: &Arc<Backend>,
    node: &Node,
    session: &str,
    mut post: Post,
) -> Result<(), Error> {
    if backend.closing.is_cancelled() {
        return Err(Error::closed());
    }
    let row = backend.row(session).await?;
    // A session with a delivery is running, and a cancel must not make an idle one seem so.
    if post.item.body == Inbound::Cancel && row.status == Status::Idle {
        return Ok(());
    }
    let is_ours = match backend.claim(&row.sandbox).await {
        Ok(_) => true,
        Err(store::Error::Owned) => false,
        Err(error) => return Err(from_store(error)),
    };
    admit(backend, node, &row, &post).await?;
    match &post.item.body {
        Inbound::Answer { call, answer } => {
            // A client tool's call may wait twice: for approval, and then for its result.
            let what = if matches!(answer, Answer::Result(_)) { "result" } else { "verdict" };
            post.item.id = format!("{what}_{call}");
            store_answer(backend, session, &post, *call, answer).await?;
        }
        _ => {
            let only_if = post.only_if_idle.then_some(Condition::Idle);
            store_post(backend, session, &post, only_if).await.map_err(|error| match error {
                store::Error::Stale => admission::busy(),
                error => from_store(error),
            })?;
        }
    }
    if is_ours {
        // It is stored, so it will be collected even if this fails.
        let _ = backend.resume(session, std::mem::take(&mut post.functions), false).await;
    } else {
        node.say(&Gossip::Delivered { session: row.id, sandbox: row.sandbox });
    }
    Ok(())
}

async fn admit(backend: &Backend, node: &Node, row: &SessionRow, post: &Post) -> Result<(), Error> {
    let backlog = async { node.cluster().backlog(&row.id).await.map_err(from_store) };
    let (settings, backlog) = tokio::try_join!(backend.settings(&row.root), backlog)?;
    let summary = Summary::parse(&row.summary);
    let standing = Standing {
        is_parked: row.status == Status::Failed,
        is_idle: row.status == Status::Idle,
        awaits_task: summary.depth > 0 && summary.turn == 0,
        settings: &settings,
        backlog,
    };
    standing.admit(post)
}

/// Stores an answer only if the journal still ends where the call was seen waiting.
async fn store_answer(
    backend: &Backend,
    session: &str,
    post: &Post,
    call: CallId,
    answer: &Answer,
) -> Result<(), Error> {
    for _ in 0..ATTEMPTS {
        let loaded = backend.store.load(session).await.map_err(from_store)?;
        let loaded = loaded.ok_or_else(|| Error::not_found("session", session))?;
        let settings = Settings::parse(&loaded.settings)?.for_engine(session);
        admission::check_answer(&replay(settings, loaded.entries).await?, call, answer)?;
        match store_post(backend, session, post, Some(Condition::Head(loaded.row.head))).await {
            Err(store::Error::Stale) => {}
            Err(store::Error::Exists) => return Err(admission::not_waiting()),
            stored => return stored.map_err(from_store),
        }
    }
    Err(from_store(store::Error::Stale))
}

async fn store_post(
    backend: &Backend,
    session: &str,
    post: &Post,
    only_if: Option<Condition>,
) -> Result<(), store::Error> {
    let item = InboxRow { id: post.item.id.clone(), body: to_stored(&post.item.body) };
    let key = post.ticket.as_ref().map(|ticket| ticket.remember(Some(&item.id)));
    let delivery = Change::InsertDelivery { session: session.to_owned(), item, only_if };
    backend.store.write(Write::new(key.into_iter().chain([delivery]).collect())).await
}
