use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outboard_repo::Workspaces;
use outboard_sandbox::Sandboxes;
use outboard_sandbox::unstable::Secrets;
use outboard_store::{self as store, Lease, SessionRow, Status, Store};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::agent::Settings;
use crate::cluster::Node;
use crate::error::from_store;
use crate::event::Feeds;
use crate::harness::fx;
use crate::locks::{Lock, Locks};
use crate::models::Providers;
use crate::runtime::{OldForks, Runners, Trees};
use crate::unheard::UnheardWarnings;
use crate::{Agent, Error, Stats, Tool};

/// What all the sessions of one [`Outboard`](crate::Outboard) share.
pub(crate) struct Backend {
    pub store: Arc<dyn Store>,
    /// Set if the store is shared with other machines.
    pub node: Option<Arc<Node>>,
    pub sandboxes: Sandboxes,
    pub workspaces: Workspaces,
    pub providers: Providers,
    /// Its own keys and credentials.
    pub secrets: Secrets,
    /// The `PATH` on which harnesses are looked for.
    pub path: String,
    pub fx: fx::Source,
    /// `OUTBOARD_VISION_MODEL`.
    pub vision_model: Option<String>,
    pub agents: BTreeMap<String, Agent>,
    /// Offered to every session.
    pub functions: Vec<Tool>,
    pub mcp: crate::mcp::Servers,
    pub runners: Runners,
    pub feeds: Feeds,
    pub live_lists: Arc<crate::session::LiveLists>,
    pub trees: Trees,
    pub old_forks: OldForks,
    pub locks: Locks,
    pub unheard_warnings: UnheardWarnings,
    pub stats: Mutex<Stats>,
    /// Set once upkeep has been started.
    pub upkeep: OnceLock<()>,
    /// Turns stop where they are, but what happens to idle sessions is still journaled.
    pub pausing: CancellationToken,
    /// Nothing more is taken.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

pub(crate) struct Deleting {
    _lock: Lock,
    _task: AbortOnDropHandle<()>,
}

impl Backend {
    pub(crate) async fn row(&self, session: &str) -> Result<SessionRow, Error> {
        let row = self.store.session(session).await.map_err(from_store)?;
        row.filter(|row| row.status != Status::Deleting)
            .ok_or_else(|| Error::not_found("session", session))
    }

    /// Takes a sandbox's lease, or returns the one held.
    pub(crate) async fn claim(&self, sandbox: &str) -> Result<Lease, store::Error> {
        match (self.store.claim(sandbox).await, &self.node) {
            // This node may reach it, and not have said so yet.
            (Err(store::Error::NodeGone), Some(node)) => {
                Box::pin(node.look_for_daemon(&self.sandboxes)).await?;
                self.store.claim(sandbox).await
            }
            (claimed, _) => claimed,
        }
    }

    /// Makes way for the deletion of a sandbox, for as long as the result is held: its writes may use the store's
    /// reserve, and nothing of it waits for a store that is away.
    pub(crate) async fn begin_deleting(&self, sandbox: &str) -> Deleting {
        let _lock = self.locks.take(format!("delete {sandbox}")).await;
        let (store, sandbox) = (self.store.clone(), sandbox.to_owned());
        store.open_reserve(&sandbox);
        // Removing many files outlasts one opening.
        let keep_open = async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                store.open_reserve(&sandbox);
            }
        };
        Deleting { _lock, _task: AbortOnDropHandle::new(tokio::spawn(keep_open)) }
    }

    pub(crate) fn is_deleting(&self, sandbox: &str) -> bool {
        self.locks.is_taken(&format!("delete {sandbox}"))
    }

    pub(crate) async fn settings(&self, root: &str) -> Result<Settings, Error> {
        let stored = self.store.settings(root).await.map_err(from_store)?;
        Settings::parse(&stored.ok_or_else(|| Error::not_found("session", root))?)
    }
}
