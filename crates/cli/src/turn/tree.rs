//! Follows a session and all its subagents.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use outboard_client::{
    Client, Error, ErrorKind, EventKind, Follower, FollowerItem, Session, Update,
};
use tokio::time::{Instant, sleep, timeout_at};

/// How long the root's events are held back, so that a finished subagent's last ones come before them.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// An item, and the id of the session that it is from. Only the root reports on its connection.
type TreeItem = Result<(String, FollowerItem), Error>;

pub(crate) struct TreeFollower {
    client: Client,
    root_id: String,
    root: Follower,
    subagents: SelectAll<BoxStream<'static, TreeItem>>,
    /// The subagents whose `turn.ended` has not been read yet.
    running: HashSet<String>,
    /// A subagent that the root has reported as finished, and the deadline for its last events.
    draining: Option<(String, Instant)>,
}

impl TreeFollower {
    pub(super) fn new(client: &Client, root_id: &str, after: u64) -> Self {
        Self {
            client: client.clone(),
            root_id: root_id.to_owned(),
            root: client.get_session(root_id).follow(after),
            subagents: SelectAll::new(),
            running: HashSet::new(),
            draining: None,
        }
    }

    /// It is cancel safe, and can be called again after an error.
    pub(crate) async fn next(&mut self) -> TreeItem {
        let (session, item) = self.read().await?;
        if let FollowerItem::Update(Update::Event(event)) = &item {
            match &event.kind {
                EventKind::SubagentStarted { child, .. } => {
                    self.running.insert(child.clone());
                    let updates = follow_subagent(self.client.get_session(child));
                    self.subagents.push(updates.flatten_stream().boxed());
                }
                EventKind::SubagentFinished { child, .. } if session == self.root_id => {
                    self.draining = Some((child.clone(), Instant::now() + DRAIN_TIMEOUT));
                }
                EventKind::TurnEnded { .. } => drop(self.running.remove(&session)),
                _ => {}
            }
        }
        Ok((session, item))
    }

    /// Skips to the end of the root's turn.
    pub(crate) async fn wait_for_turn_end(&mut self) -> Result<(), Error> {
        while !matches!(self.root.next_event().await?.kind, EventKind::TurnEnded { .. }) {}
        Ok(())
    }

    async fn read(&mut self) -> TreeItem {
        if let Some((child, deadline)) = &self.draining
            && self.running.contains(child)
            && let Ok(Some(item)) = timeout_at(*deadline, self.subagents.next()).await
        {
            return item;
        }
        self.draining = None;
        tokio::select! {
            Some(item) = self.subagents.next() => item,
            item = self.root.next_item() => Ok((self.root_id.clone(), item?)),
        }
    }
}

/// The updates of a subagent's first turn. It is announced before it exists, since it may have to wait for others.
async fn follow_subagent(session: Session) -> impl stream::Stream<Item = TreeItem> {
    let is_not_found = |error: &Error| error.kind() == ErrorKind::NotFound;
    let mut pause = Duration::from_millis(5);
    while session.info().await.as_ref().is_err_and(is_not_found) {
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
    stream::unfold(Some(session.follow(0)), move |follower| {
        let id = session.id().to_owned();
        async move {
            let mut follower = follower?;
            let update = follower.next().await;
            let is_last = match &update {
                // Someone has deleted it, which its parent's events will report.
                Err(error) if is_not_found(error) => return None,
                Ok(Update::Event(event)) => matches!(event.kind, EventKind::TurnEnded { .. }),
                _ => false,
            };
            let item = update.map(|update| (id, FollowerItem::Update(update)));
            Some((item, (!is_last).then_some(follower)))
        }
    })
}
