//! A session's events: a list, a long poll or a stream.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use futures_util::stream;
use outboard::unstable::{events_within, follow_within};
use outboard::{Event, EventRange, Page, Update};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use crate::answer_room::AnswerRoom;
use crate::app::State;
use crate::error::{ApiError, Result};
use crate::reply::{Download, OrStream};
use crate::request::{InSession, Item, Query, Streaming};

const LONGEST_WAIT: f64 = 300.0;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Span {
    /// The first events after this `seq`; 0 by default.
    after: Option<u64>,
    /// The last events before this `seq`. They too come oldest first.
    before: Option<u64>,
    /// How many a list holds at most; 1000 by default.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
    /// Seconds to hold a list that would be empty.
    #[schemars(range(min = 0, max = 300))]
    wait: Option<f64>,
}

pub(super) async fn read(
    app: State,
    InSession(session): InSession,
    Query(span): Query<Span>,
    streaming: Streaming,
    Extension(room): Extension<AnswerRoom>,
) -> Result<OrStream<Page<Event>>> {
    let (limit, wait) = (span.limit.unwrap_or(1000), span.wait.unwrap_or_default());
    if !(0.0..=LONGEST_WAIT).contains(&wait) {
        return Err(ApiError::invalid(format!("`wait` must be from 0 to {LONGEST_WAIT} seconds")));
    }
    let list = |which| events_within(&session, which, limit, &room);
    let after = streaming.last_id.or(span.after);
    if let Some(before) = span.before {
        if after.is_some() || wait > 0.0 || streaming.wanted {
            let why =
                "`before` reads back through the past, so it takes no `after`, `wait` or stream";
            return Err(ApiError::invalid(why));
        }
        return Ok(OrStream::Once(list(EventRange::Before(before)).await?));
    }
    let after = after.unwrap_or_default();
    if streaming.wanted {
        // At any failure the stream just ends: the client reconnects, and then hears the reason.
        let follower = follow_within(&session, after, Arc::new(room.clone().unhurried()));
        let updates = stream::unfold(follower, async |mut follower| {
            let update = follower.next().await.ok()?;
            let id = if let Update::Event(event) = &update { Some(event.seq) } else { None };
            Some(((id, update), follower))
        });
        return OrStream::stream(&app, updates);
    }

    let mut page = list(EventRange::After(after)).await?;
    if page.data.is_empty() && wait > 0.0 {
        let _place = app.open_stream()?;
        let mut follower = follow_within(&session, after, Arc::new(room.clone()));
        let news = async move { follower.next_event().await.map(drop) };
        let news = timeout(Duration::from_secs_f64(wait), news);
        if let Some(Ok(event)) = app.draining.run_until_cancelled(news).await {
            event?;
            page = list(EventRange::After(after)).await?;
        }
    }
    Ok(OrStream::Once(page))
}

pub(super) async fn attachment(InSession(session): InSession, Item(id): Item) -> Result<Download> {
    let file = session.attachment(&id).await?;
    Ok(Download::of(file.media_type, file.bytes))
}
