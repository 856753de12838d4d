//! Reading a page of events. Sizes are read first, so that no more is loaded than there is room for.

use futures_util::future::BoxFuture;
use outboard_store::Span;

use super::{Event, EventRange, event_of};
use crate::backend::Backend;
use crate::error::from_store;
use crate::runtime::parse_record;
use crate::{Error, Page};

/// Is asked before events are loaded, and may make the reader wait.
pub trait Room: Send + Sync {
    /// Makes room for this many bytes, in the place of what it gave before.
    fn reserve(&self, bytes: usize) -> BoxFuture<'_, Result<(), Error>>;
}

pub(crate) struct Bounds<'a> {
    pub events: usize,
    /// Only a page of one event has more.
    pub bytes: usize,
    pub room: Option<&'a dyn Room>,
}

/// The page's `next` is set if there may be more in that direction.
pub(crate) async fn read_events(
    backend: &Backend,
    session: &str,
    mut which: EventRange,
    bounds: Bounds<'_>,
) -> Result<Page<Event>, Error> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    // One more than is wanted, to learn whether the journal goes on.
    let wanted = bounds.events.saturating_add(1);
    let ended = loop {
        let limit = wanted - events.len();
        let sizes = backend.store.sizes(session, span(which, limit)).await.map_err(from_store)?;
        let mut count = 0;
        for size in &sizes {
            if bytes > 0 && bytes + size > bounds.bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + size);
        }
        if count == 0 {
            break sizes.is_empty();
        }
        if let Some(room) = bounds.room {
            room.reserve(bytes).await?;
        }
        let entries = backend.store.entries(session, span(which, count)).await;
        let mut entries = entries.map_err(from_store)?;
        if matches!(which, EventRange::Before(_)) {
            entries.reverse();
        }
        for entry in entries {
            let (EventRange::After(seq) | EventRange::Before(seq)) = &mut which;
            *seq = entry.seq;
            events.extend(event_of(session, parse_record(&entry.body)?));
        }
        let is_full = count < sizes.len();
        if events.len() == wanted || (is_full && !events.is_empty()) {
            break false;
        }
        match which {
            EventRange::After(_) if !is_full && count < limit => break true,
            EventRange::Before(..=1) => break true,
            _ if events.is_empty() => bytes = 0,
            _ => {}
        }
    };
    events.truncate(bounds.events);
    let next = events.last().filter(|_| !ended).map(|event| event.seq.to_string());
    if matches!(which, EventRange::Before(_)) {
        events.reverse();
    }
    Ok(Page { data: events, next })
}

fn span(which: EventRange, limit: usize) -> Span {
    match which {
        EventRange::After(seq) => Span::After { seq, limit },
        EventRange::Before(seq) => Span::Before { seq, limit },
    }
}
