//! A session's events: a list, a long poll or a stream.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use outboard::unstable::{events_within, follow_within};
use outboard::{Event, EventRange, Page, Session, Update};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use crate::app::App;
use crate::error::{Result, invalid};
use crate::request::{LastEventId, Query, SubId, WantsStream};
use crate::response::{Download, JsonOrStream, event, event_stream};
use crate::response_budget::ResponseBudget;

const MAX_WAIT_SECONDS: f64 = 300.0;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventsQuery {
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
    app: Arc<App>,
    session: Session,
    Query(query): Query<EventsQuery>,
    WantsStream(wants_stream): WantsStream,
    LastEventId(last_id): LastEventId,
    budget: ResponseBudget,
) -> Result<JsonOrStream<Page<Event>>> {
    let (limit, wait) = (query.limit.unwrap_or(1000), query.wait.unwrap_or_default());
    if !(0.0..=MAX_WAIT_SECONDS).contains(&wait) {
        return Err(invalid(format!("`wait` must be from 0 to {MAX_WAIT_SECONDS} seconds")));
    }
    let list = |range| events_within(&session, range, limit, Some(&budget));
    let after = last_id.or(query.after);
    if let Some(before) = query.before {
        if after.is_some() || wait > 0.0 || wants_stream {
            let why = "`before` reads backwards, so it takes no `after`, `wait` or stream";
            return Err(invalid(why));
        }
        return Ok(JsonOrStream::Json(list(EventRange::Before(before)).await?));
    }
    let after = after.unwrap_or_default();
    if wants_stream {
        let follower =
            follow_within(&session, after, Some(Arc::new(budget.clone().without_timeout())));
        let events = stream::try_unfold(follower, async |mut follower| {
            let update = follower.next().await?;
            let id = if let Update::Event(event) = &update { Some(event.seq) } else { None };
            Ok(Some((event(id, &update), follower)))
        });
        return event_stream(&app, events.boxed()).map(JsonOrStream::Stream);
    }

    let mut page = list(EventRange::After(after)).await?;
    if page.data.is_empty() && wait > 0.0 {
        let _permit = app.stream_permit()?;
        let mut follower = follow_within(&session, after, Some(Arc::new(budget.clone())));
        let next_event = async move { follower.next_event().await.map(drop) };
        let next_event = timeout(Duration::from_secs_f64(wait), next_event);
        if let Some(Ok(outcome)) = app.draining.run_until_cancelled(next_event).await {
            outcome?;
            page = list(EventRange::After(after)).await?;
        }
    }
    Ok(JsonOrStream::Json(page))
}

pub(super) async fn attachment(session: Session, SubId(id): SubId) -> Result<Download> {
    let file = session.attachment(&id).await?;
    Ok(Download { media_type: file.media_type, length: None, body: file.bytes.into() })
}
