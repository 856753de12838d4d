//! Listing sessions, a page at a time.

mod live;

use outboard_runtime::{SessionStore, from_store};
use outboard_store::{self as store, SessionQuery};

pub(crate) use self::live::LiveLists;
pub use self::live::SessionsFollower;
use crate::info::{check_labels, info_of};
use crate::{EndReason, Error, Page, SessionFilter, SessionInfo, Status, Timestamp};

/// The most that one page of a list holds.
const MAX_PAGE: usize = 1000;

pub(crate) fn query_of(filter: SessionFilter) -> Result<SessionQuery, Error> {
    check_labels(None, &filter.metadata)?;
    let after = filter.after.map(|cursor| cursor.parse()).transpose();
    Ok(SessionQuery {
        status: filter.status.map(|status| match status {
            Status::Idle => store::Status::Idle,
            Status::Running => store::Status::Running,
            Status::Waiting => store::Status::Waiting,
            _ => store::Status::Failed,
        }),
        parent: filter.parent,
        roots_only: filter.roots_only,
        metadata: filter.metadata.into_iter().collect(),
        last_reason: filter.last_turn.map(EndReason::as_str),
        created_after: filter.created_after.map(Timestamp::unix_micros),
        after: after
            .map_err(|_| Error::invalid("`after` must be the `next` of an earlier page"))?,
        limit: check_limit(filter.limit.unwrap_or(100))?,
    })
}

pub(crate) async fn read(
    store: &SessionStore,
    query: SessionQuery,
) -> Result<Page<SessionInfo>, Error> {
    let page = store.rows.sessions(query).await.map_err(from_store)?;
    let mut data = Vec::with_capacity(page.rows.len());
    for row in page.rows {
        data.push(info_of(store, row).await?);
    }
    Ok(Page::new(data, page.next.map(|next| next.to_string())))
}

pub(crate) fn check_limit(limit: usize) -> Result<usize, Error> {
    match limit {
        1..=MAX_PAGE => Ok(limit),
        _ => Err(Error::invalid(format!("`limit` must be from 1 to {MAX_PAGE}"))),
    }
}
