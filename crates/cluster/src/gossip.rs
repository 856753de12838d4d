//! What nodes tell each other. All of it only saves time: a poll stands behind each kind but
//! live text, and writes, whose loss is reported as a gap.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use outboard_api::Delta;
use outboard_runtime::{Runtime, to_stored};
use outboard_store::{self as store, ChangedIds, ClusterEvent};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{Node, POLL};

/// Every so many polls a node repeats what it follows.
const POLLS_TO_REPEAT: u32 = 5;
const SUBSCRIPTION_TTL: Duration = Duration::from_secs(15);

/// Nodes of two releases run side by side during an upgrade, so what can't be read is ignored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gossip {
    /// The sender has followers of these sessions. Live updates are sent for no others.
    Following(Vec<String>),
    /// The sender does not know who follows what.
    #[serde(rename = "ignorant")]
    WhoFollows,
    /// A journal has grown, at most to `head`.
    Grew { session: String, head: u64 },
    /// Live text, made when the journal ended at `head`.
    Live { session: String, head: u64, delta: Delta },
    /// Something waits to be collected.
    Delivered { session: String, sandbox: String },
    /// The sender has written these rows, so lists may have changed.
    Wrote { sessions: BTreeSet<String>, sandboxes: BTreeSet<String>, is_everything: bool },
}

impl Node {
    pub(crate) fn broadcast(&self, gossip: &Gossip) {
        self.cluster().broadcast(to_stored(gossip));
    }

    fn repeat_following(&self, runtime: &Runtime) {
        let sessions = runtime.store.feeds.followed();
        if !sessions.is_empty() {
            self.broadcast(&Gossip::Following(sessions));
        }
    }

    pub(crate) fn handle_event(&self, runtime: &Runtime, event: ClusterEvent) {
        if matches!(event, ClusterEvent::NodeLeft | ClusterEvent::Gap) {
            self.add_changes(ChangedIds::everything());
        }
        match event {
            ClusterEvent::Message(text) => {
                serde_json::from_str(&text)
                    .into_iter()
                    .for_each(|it| self.handle_gossip(runtime, it));
            }
            ClusterEvent::NodeLeft => self.departures.send_replace(()),
            ClusterEvent::Gap => {
                self.broadcast(&Gossip::WhoFollows);
                self.repeat_following(runtime);
                // The database is back, and those that were waiting for it need wait no longer.
                for session in runtime.mailboxes.live() {
                    drop(runtime.mailboxes.wake(&session));
                }
            }
        }
    }

    fn handle_gossip(&self, runtime: &Runtime, gossip: Gossip) {
        match gossip {
            Gossip::Following(sessions) => {
                let until = Instant::now() + SUBSCRIPTION_TTL;
                for session in sessions {
                    let is_new = self.subscriptions.lock().insert(session.clone(), until).is_none();
                    // Its journal may have grown while this was on its way.
                    if is_new && runtime.mailboxes.is_live(&session) {
                        self.broadcast(&Gossip::Grew { session, head: u64::MAX });
                    }
                }
            }
            Gossip::WhoFollows => self.repeat_following(runtime),
            Gossip::Grew { session, head } => runtime.store.feeds.recheck_here(&session, head),
            Gossip::Live { session, head, delta } => {
                runtime.store.feeds.show_here(&session, head, delta)
            }
            Gossip::Wrote { sessions, sandboxes, is_everything } => {
                self.add_changes(ChangedIds { sessions, sandboxes, is_everything });
            }
            Gossip::Delivered { session, sandbox } => {
                let (store, mailboxes) = (self.store.clone(), runtime.mailboxes.clone());
                tokio::spawn(async move {
                    if store.claim(&sandbox).await.is_ok() {
                        drop(mailboxes.wake(&session));
                    }
                });
            }
        }
    }

    /// `heads` is where each followed journal ended at the last poll.
    async fn poll(
        &self,
        runtime: &Runtime,
        heads: &mut HashMap<String, u64>,
    ) -> Result<(), store::Error> {
        let now = Instant::now();
        self.subscriptions.lock().retain(|_, until| *until > now);
        for session in self.cluster().sessions_with_deliveries().await? {
            drop(runtime.mailboxes.wake(&session));
        }
        let followed = runtime.store.feeds.followed();
        let found = match followed.is_empty() {
            true => Vec::new(),
            false => self.cluster().heads(followed.clone()).await?,
        };
        let before = std::mem::replace(heads, found.into_iter().collect());
        for session in followed {
            match heads.get(&session) {
                Some(head) if before.get(&session) == Some(head) => {}
                // Followers of a session that is gone learn that from the store too.
                head => {
                    runtime.store.feeds.recheck_here(&session, head.copied().unwrap_or(u64::MAX))
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn keep_polling(self: Arc<Self>) {
        let mut heads = HashMap::new();
        for round in (0..POLLS_TO_REPEAT).cycle() {
            sleep(POLL).await;
            let Some(runtime) = self.runtime() else { return };
            if round == 0 {
                self.repeat_following(&runtime);
            }
            if let Err(error) = self.poll(&runtime, &mut heads).await {
                tracing::debug!(%error, "cannot poll the database");
            }
        }
    }

    fn add_changes(&self, changed: ChangedIds) {
        if let Some(local) = self.local.get() {
            local.changes.add(changed);
        }
    }
}
