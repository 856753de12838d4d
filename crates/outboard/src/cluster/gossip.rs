//! What nodes tell each other. All of it only saves time: a poll stands behind each kind but
//! live text, and writes, whose loss is itself heard of.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use outboard_store::{self as store, ChangedIds, ClusterEvent};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Node;
use crate::Delta;
use crate::backend::Backend;
use crate::runtime::to_stored;

const POLL: Duration = Duration::from_secs(1);
/// Every so many polls a node repeats what it follows.
const POLLS_TO_REPEAT: u32 = 5;
const BELIEVED_FOR: Duration = Duration::from_secs(15);

/// Nodes of two releases run side by side during an upgrade, so what can't be read is passed over.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gossip {
    /// The sender has followers of these sessions. Live updates are sent for no others.
    Following(Vec<String>),
    /// The sender does not know who follows what.
    Ignorant,
    /// A journal has grown, at most to `head`.
    Grew { session: String, head: u64 },
    /// Live text, made when the journal ended at `head`.
    Live { session: String, head: u64, delta: Delta },
    /// Something waits to be collected.
    Delivered { session: String, sandbox: String },
    /// The sender has written these rows, so lists may have changed.
    Wrote { sessions: BTreeSet<String>, sandboxes: BTreeSet<String>, is_everything: bool },
}

impl Gossip {
    pub(crate) fn wrote(ChangedIds { sessions, sandboxes, is_everything }: ChangedIds) -> Self {
        Self::Wrote { sessions, sandboxes, is_everything }
    }
}

impl Node {
    pub(crate) fn say(&self, gossip: &Gossip) {
        self.cluster().broadcast(to_stored(gossip));
    }

    /// Whether another node has followers of the session.
    pub(crate) fn is_watched(&self, session: &str) -> bool {
        self.watched.lock().contains_key(session)
    }

    fn repeat_following(&self, backend: &Backend) {
        let sessions = backend.feeds.followed();
        if !sessions.is_empty() {
            self.say(&Gossip::Following(sessions));
        }
    }

    fn hear(&self, backend: &Arc<Backend>, heard: ClusterEvent) {
        if matches!(heard, ClusterEvent::NodeLeft | ClusterEvent::Gap) {
            backend.live_lists.changed.add(ChangedIds::everything());
        }
        match heard {
            ClusterEvent::Message(text) => {
                serde_json::from_str(&text).into_iter().for_each(|it| self.act_on(backend, it));
            }
            ClusterEvent::NodeLeft => self.vacancies.send_replace(()),
            ClusterEvent::Gap => {
                self.say(&Gossip::Ignorant);
                self.repeat_following(backend);
                // The database is back, and those that were waiting for it need wait no longer.
                for session in backend.runners.live() {
                    drop(backend.resume(&session, Vec::new(), false));
                }
            }
        }
    }

    fn act_on(&self, backend: &Arc<Backend>, gossip: Gossip) {
        match gossip {
            Gossip::Following(sessions) => {
                let until = Instant::now() + BELIEVED_FOR;
                for session in sessions {
                    let is_new = self.watched.lock().insert(session.clone(), until).is_none();
                    // Its journal may have grown while this was on its way.
                    if is_new && backend.runners.is_live(&session) {
                        self.say(&Gossip::Grew { session, head: u64::MAX });
                    }
                }
            }
            Gossip::Ignorant => self.repeat_following(backend),
            Gossip::Grew { session, head } => backend.feeds.recheck_here(&session, head),
            Gossip::Live { session, head, delta } => backend.feeds.show_here(&session, head, delta),
            Gossip::Wrote { sessions, sandboxes, is_everything } => {
                backend.live_lists.changed.add(ChangedIds { sessions, sandboxes, is_everything });
            }
            Gossip::Delivered { session, sandbox } => {
                let backend = backend.clone();
                tokio::spawn(async move {
                    if backend.store.claim(&sandbox).await.is_ok() {
                        drop(backend.resume(&session, Vec::new(), false));
                    }
                });
            }
        }
    }

    /// `heads` is where each followed journal ended at the last poll.
    async fn poll(
        &self,
        backend: &Arc<Backend>,
        heads: &mut HashMap<String, u64>,
    ) -> Result<(), store::Error> {
        let now = Instant::now();
        self.watched.lock().retain(|_, until| *until > now);
        for session in self.cluster().sessions_with_deliveries().await? {
            drop(backend.resume(&session, Vec::new(), false));
        }
        let followed = backend.feeds.followed();
        let found = match followed.is_empty() {
            true => Vec::new(),
            false => self.cluster().heads(followed.clone()).await?,
        };
        let before = std::mem::replace(heads, found.into_iter().collect());
        for session in followed {
            match heads.get(&session) {
                Some(head) if before.get(&session) == Some(head) => {}
                // Followers of a session that is gone learn that from the store too.
                head => backend.feeds.recheck_here(&session, head.copied().unwrap_or(u64::MAX)),
            }
        }
        Ok(())
    }
}

/// Listens and polls until the backend closes.
pub(crate) fn attend(backend: &Arc<Backend>) {
    let Some(node) = backend.node.clone() else { return };
    let Some(mut news) = node.cluster().listen() else { return };
    node.say(&Gossip::Ignorant);
    let weak = Arc::downgrade(backend);
    let work = async move {
        let listening = async {
            while let (Some(heard), Some(backend)) = (news.recv().await, weak.upgrade()) {
                node.hear(&backend, heard);
            }
        };
        tokio::select! {
            () = listening => {}
            () = keep_polling(&node, &weak) => {}
            () = keep_looking(&node, &weak) => {}
        }
    };
    backend.tasks.spawn(backend.pausing.clone().run_until_cancelled_owned(work));
}

async fn keep_polling(node: &Node, backend: &Weak<Backend>) {
    let mut heads = HashMap::new();
    for round in (0..POLLS_TO_REPEAT).cycle() {
        sleep(POLL).await;
        let Some(backend) = backend.upgrade() else { return };
        if round == 0 {
            node.repeat_following(&backend);
        }
        if let Err(error) = node.poll(&backend, &mut heads).await {
            tracing::debug!(%error, "cannot poll the database");
        }
    }
}

/// Apart from the poll, which a daemon that hangs must not hold up.
async fn keep_looking(node: &Node, backend: &Weak<Backend>) {
    loop {
        let Some(sandboxes) = backend.upgrade().map(|it| it.sandboxes.clone()) else { return };
        let _ = node.look_for_daemon(&sandboxes).await;
        drop(sandboxes);
        sleep(POLL).await;
    }
}
