//! The updates of a session and of all its subagents, as one stream.

use std::collections::HashSet;
use std::future::ready;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{StreamExt, TryStreamExt};
use outboard::{Error, ErrorKind, EventKind, Update};
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::{Client, Feed, News};

/// How long the root's events are held back, so that a subagent's last ones come before them.
const STRAGGLING: Duration = Duration::from_secs(2);

pub(crate) struct Family<'a> {
    client: &'a dyn Client,
    root: (String, Feed),
    subagents: SelectAll<BoxStream<'a, Result<(String, News), Error>>>,
    unfinished: HashSet<String>,
    awaited: Option<(String, Instant)>,
}

impl<'a> Family<'a> {
    pub(crate) fn new(client: &'a dyn Client, root: &str, after: u64) -> Self {
        let root = (root.to_owned(), client.follow(root, after));
        Self {
            client,
            root,
            subagents: SelectAll::new(),
            unfinished: HashSet::new(),
            awaited: None,
        }
    }

    /// The next news, and the session that it is from. Dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Result<(String, News), Error> {
        let (session, news) = self.hear().await?;
        if let News::Update(Update::Event(event)) = &news {
            match &event.kind {
                EventKind::SubagentStarted { child, .. } => {
                    self.unfinished.insert(child.clone());
                    self.subagents.push(follow_subagent(self.client, child.clone()));
                }
                EventKind::SubagentFinished { child, .. } if session == self.root.0 => {
                    self.awaited = Some((child.clone(), Instant::now() + STRAGGLING));
                }
                EventKind::TurnEnded { .. } => drop(self.unfinished.remove(&session)),
                _ => {}
            }
        }
        Ok((session, news))
    }

    async fn hear(&mut self) -> Result<(String, News), Error> {
        if let Some((child, deadline)) = &self.awaited
            && self.unfinished.contains(child)
            && let Ok(Some(heard)) = timeout_at(*deadline, self.subagents.next()).await
        {
            return heard;
        }
        self.awaited = None;
        let (root, feed) = &mut self.root;
        tokio::select! {
            Some(heard) = self.subagents.next() => heard,
            news = feed.next() => {
                let ended = || Error::new(ErrorKind::Internal, "internal", "the session's events ended early");
                Ok((root.clone(), news.ok_or_else(ended)??))
            }
        }
    }
}

/// A subagent's first turn. It is announced before it exists, since it may have to wait for others.
fn follow_subagent(
    client: &dyn Client,
    id: String,
) -> BoxStream<'_, Result<(String, News), Error>> {
    let opened = stream::once(async move {
        let mut pause = Duration::from_millis(5);
        while client.info(&id).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        stream::unfold(Some(client.follow(&id, 0)), |feed| async {
            let mut feed = feed?;
            let news = feed.next().await?;
            let is_last = matches!(&news, Ok(News::Update(Update::Event(event)))
                if matches!(event.kind, EventKind::TurnEnded { .. }));
            Some((news, (!is_last).then_some(feed)))
        })
        .map_ok(move |news| (id.clone(), news))
    });
    // Its parent's events tell of a subagent that somebody deletes.
    let is_deleted = |error: &Error| error.kind() == ErrorKind::NotFound;
    opened.flatten().take_while(move |heard| ready(!heard.as_ref().is_err_and(is_deleted))).boxed()
}
