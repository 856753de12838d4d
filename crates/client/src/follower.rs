use std::fmt;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde_json::Value;

use crate::sse::SourceItem;
use crate::{Client, DeltaKind, Event, Result, Update};

/// Yields a session's events, each once and in order, with live text between them.
///
/// It reconnects from its last event, and fails if the session is deleted or the [retry timeout](Client::retry_timeout)
/// runs out. A call after that tries again. Its methods are cancel safe, so they can be used in `select!`.
pub struct Follower {
    pub(crate) client: Client,
    pub(crate) source: BoxStream<'static, Result<SourceItem>>,
}

/// An update, or a change in a [`Follower`]'s connection.
#[derive(Debug, Clone, PartialEq)]
pub enum FollowerItem {
    /// An event or live text.
    Update(Update),
    /// The server is unreachable, and is being tried again. Live text may be missed, but no event is.
    Disconnected,
    /// The server is reachable again.
    Reconnected,
}

impl Follower {
    /// Waits for the next event or piece of live text.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            if let FollowerItem::Update(update) = self.next_item().await? {
                return Ok(update);
            }
        }
    }

    /// Waits for the next stored event, skipping live text.
    pub async fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Update::Event(event) = self.next().await? {
                return Ok(*event);
            }
        }
    }

    /// Like [`Self::next`], and also reports a lost or restored connection.
    pub async fn next_item(&mut self) -> Result<FollowerItem> {
        loop {
            let data = match self.source.next().await.expect("an event source never ends")? {
                SourceItem::Data(data) => data,
                SourceItem::Disconnected => return Ok(FollowerItem::Disconnected),
                SourceItem::Reconnected => return Ok(FollowerItem::Reconnected),
            };
            // A newer server may send other live updates. Only stored events, which have a `seq`, must not be missed.
            match self.client.parse(data.as_bytes()) {
                Ok(Update::Delta(delta)) if delta.kind == DeltaKind::Unknown => {}
                Err(_) if self.client.parse::<Value>(data.as_bytes())?.get("seq").is_none() => {}
                update => return update.map(FollowerItem::Update),
            }
        }
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").finish_non_exhaustive()
    }
}
