//! Reading a page of events. Sizes are read first, so that no more is loaded than fits in memory.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use outboard_api::{Error, Event, EventRange, Page};
use outboard_engine::{Record, event_of};
use outboard_store::{Entry, Span, Store};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::{SessionStore, from_store, parse_record};

/// Parsing more than this would hold up other tasks.
const INLINE_BYTES: usize = 256 << 10;

/// Is asked before events are loaded, and may make the reader wait.
pub trait PageMemory: Send + Sync {
    /// Reserves this many bytes, in the place of what it gave before.
    fn reserve(&self, bytes: usize) -> BoxFuture<'_, Result<(), Error>>;
}

pub struct PageLimits<'a> {
    pub events: usize,
    /// Only a page of one event has more.
    pub bytes: usize,
    pub memory: Option<&'a dyn PageMemory>,
}

/// The page's `next` is set if there may be more in that direction.
pub async fn read_events(
    store: &SessionStore,
    session: &str,
    mut which: EventRange,
    limits: PageLimits<'_>,
) -> Result<Page<Event>, Error> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    // One more than is wanted, to learn whether the journal goes on.
    let wanted = limits.events.saturating_add(1);
    let ended = loop {
        let limit = wanted - events.len();
        let sizes = store.rows.sizes(session, span(which, limit)).await.map_err(from_store)?;
        let mut count = 0;
        for size in &sizes {
            if bytes > 0 && bytes + size > limits.bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + size);
        }
        if count == 0 {
            break sizes.is_empty();
        }
        if let Some(memory) = limits.memory {
            memory.reserve(bytes).await?;
        }
        let (store, id) = (store.rows.clone(), session.to_owned());
        let mut records = match bytes <= INLINE_BYTES {
            true => parse(store.entries(&id, span(which, count)).await.map_err(from_store)?)?,
            false => read_large(store, id, span(which, count)).await?,
        };
        if matches!(which, EventRange::Before(_)) {
            records.reverse();
        }
        for record in records {
            let (EventRange::After(seq) | EventRange::Before(seq)) = &mut which;
            *seq = record.seq;
            events.extend(event_of(session, record));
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
    events.truncate(limits.events);
    if !events.is_empty()
        && let Some(row) = store.rows.session(session).await.map_err(from_store)?
        && let Some(inherited) = store.summary(&row).await?.inherited
    {
        events.iter_mut().for_each(|event| event.inherited = event.seq <= inherited.seq);
    }
    let next = events.last().filter(|_| !ended).map(|event| event.seq.to_string());
    if matches!(which, EventRange::Before(_)) {
        events.reverse();
    }
    Ok(Page::new(events, next))
}

/// Large reads take turns, so that they leave cores and the store's connections to the rest.
async fn read_large(store: Arc<dyn Store>, id: String, span: Span) -> Result<Vec<Record>, Error> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(half_the_cores()));
    // In a task, or a follower that is not being polled would keep its turn.
    let task = tokio::spawn(async move {
        let turn = TURNS.acquire().await;
        let entries = store.entries(&id, span).await.map_err(from_store)?;
        let parsing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            parse(entries)
        });
        parsing.await.map_err(|_| Error::closed())?
    });
    AbortOnDropHandle::new(task).await.map_err(|_| Error::closed())?
}

fn parse(entries: Vec<Entry>) -> Result<Vec<Record>, Error> {
    entries.into_iter().map(|entry| parse_record(&entry.body)).collect()
}

fn span(which: EventRange, limit: usize) -> Span {
    match which {
        EventRange::After(seq) => Span::After { seq, limit },
        EventRange::Before(seq) => Span::Before { seq, limit },
    }
}

/// How many threads one kind of heavy work may keep busy, so that turns go on meanwhile.
pub fn half_the_cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    (*CORES / 2).max(1)
}
