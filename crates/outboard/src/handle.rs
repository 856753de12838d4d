use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use outboard_runtime::{SessionIds, from_store};
use outboard_sandbox::Sandboxes;

use crate::{Agent, Cluster, Error, ErrorCode, FxModule, ModelInfo, NewSession, Page, Session};
use crate::{SessionFilter, SessionInfo, SessionsFollower, Stats};
use crate::{backend::Backend, cluster, idempotency, list, session, upkeep};

/// A backend: it runs sessions, and keeps them in a data folder. Clones share it.
///
/// Several processes may open one data folder. A session that one of them is running can be read
/// by the others, and not changed. Backends that share [PostgreSQL](crate::Builder::database_url) are the
/// nodes of a cluster: each can send to, cancel, answer and follow any session.
#[derive(Clone)]
pub struct Outboard(pub(crate) Arc<Backend>);

impl Outboard {
    /// Makes a session, from an [`Agent`] or a [`NewSession`]. No sandbox is started.
    pub async fn session(&self, new: impl Into<NewSession>) -> Result<Session, Error> {
        let new = new.into();
        new.message.iter().try_for_each(crate::session::check_length)?;
        if !new.has_key() {
            return session::create(&self.0, new).await;
        }
        Box::pin(idempotency::retry_if_key_taken(|| session::create(&self.0, new.clone()))).await
    }

    /// Finds a session by its id. Nothing is resumed until it is asked to do something.
    pub async fn get_session(&self, id: &str) -> Result<Session, Error> {
        let row = self.0.store.session(id).await?;
        Ok(Session::new(&self.0, SessionIds::of(&row), Vec::new(), row.head))
    }

    /// Deletes a session, as [`Session::delete`] does, or finishes a deletion that failed.
    pub async fn delete_session(&self, id: &str) -> Result<(), Error> {
        session::delete(&self.0, id).await
    }

    /// Deletes a sandbox and its files, even if it is on a node that is gone. A session gets a fresh one.
    ///
    /// It also finishes a deletion that failed. An id that names no sandbox is an error.
    pub async fn delete_sandbox(&self, id: &str) -> Result<(), Error> {
        // One whose deletion failed is no longer shown, but still has its row.
        if self.0.store.rows.sandbox(id).await.map_err(from_store)?.is_none() {
            return Err(outboard_sandbox::Error::NotFound(id.to_owned()).into());
        }
        let _deleting = self.0.records.begin_deleting(id).await;
        match self.0.services.sandboxes.delete(id).await.map_err(Error::from) {
            Err(error) if error.error_code() == ErrorCode::NodeGone => {
                cluster::delete_sandbox_on_gone_node(&self.0, id).await
            }
            outcome => outcome,
        }
    }

    /// Lists sessions, newest first.
    pub async fn sessions(&self, filter: SessionFilter) -> Result<Page<SessionInfo>, Error> {
        list::read(&self.0.store, list::query_of(filter)?).await
    }

    /// Follows a list of sessions as it changes, whichever backend changes it.
    pub async fn follow_sessions(&self, filter: SessionFilter) -> Result<SessionsFollower, Error> {
        SessionsFollower::new(&self.0.live_lists, &self.0.store, Box::new(self.0.clone()), filter)
            .await
    }

    /// All sandboxes: those of sessions, and those made on their own.
    pub fn sandboxes(&self) -> &Sandboxes {
        &self.0.services.sandboxes
    }

    /// The configured agents, without their secrets.
    pub fn agents(&self) -> BTreeMap<String, Agent> {
        self.0.agents.iter().map(|(name, agent)| (name.clone(), agent.redacted())).collect()
    }

    /// Asks each configured MCP server for its tools. Later sessions get the lists that this finds.
    pub async fn mcp_servers(&self) -> Vec<crate::McpServerInfo> {
        self.0.services.mcp.examine().await
    }

    /// The catalog, with the config's corrections. Models that it lacks work too.
    pub fn models(&self) -> Vec<ModelInfo> {
        self.0.services.providers.list()
    }

    /// The model called `provider/id`, or the default one; or why it can't be used.
    pub fn model(&self, name: Option<&str>) -> Result<ModelInfo, Error> {
        self.0.services.providers.describe(name)
    }

    /// What a person should know before relying on a model: that it ends, or that Ollama gives it a small window.
    ///
    /// It has Ollama load the model, and calls no other provider.
    pub async fn model_warnings(&self, name: &str) -> Result<Vec<String>, Error> {
        self.0.services.providers.warnings(name).await
    }

    /// Checks each provider that has a key or settings of its own. It runs their key commands, and calls none of them.
    pub async fn providers(&self) -> Vec<crate::ProviderInfo> {
        self.0.services.providers.diagnose().await
    }

    /// Fails while it cannot store: the data folder's disk is full, PostgreSQL is unreachable, or it is closing.
    pub fn check_ready(&self) -> Result<(), Error> {
        if self.0.shutdown().pausing.is_cancelled() {
            return Err(Error::closed());
        }
        self.0.store.rows.check().map_err(from_store)
    }

    /// What this backend is doing, and has done.
    pub fn stats(&self) -> Stats {
        let mut stats = self.0.store.stats.lock().clone();
        stats.live_sessions = self.0.mailboxes().count() as u64;
        stats.awake_sandboxes = self.0.services.sandboxes.awake_count() as u64;
        stats.list_rereads = self.0.live_lists.rereads.load(std::sync::atomic::Ordering::Relaxed);
        (stats.open_model_requests, stats.queued_model_requests) = self.0.services.providers.load();
        stats
    }

    /// Loads the module of the fx harness and tries it, up to its first request to a model.
    pub async fn fx_module(&self) -> Result<FxModule, Error> {
        self.0.services.fx.probe().await
    }

    /// Adds to a command's `notes` the warnings that this backend has had about its sandbox since the last call.
    ///
    /// Only a sandbox without a session has any: a session's become `warning` events.
    pub fn add_sandbox_warnings(&self, sandbox: &str, notes: &mut Vec<String>) {
        let mut warnings = self.0.records.take_warnings(sandbox);
        warnings.retain(|warning| !notes.contains(warning));
        notes.append(&mut warnings);
    }

    /// Makes this backend look after the data folder, as a long-lived program should.
    ///
    /// Every interrupted turn goes on and rejoins its commands. From then on it also takes over
    /// from other processes that die, and deletes sandboxes and idempotency keys that expire.
    pub async fn recover(&self) -> Result<(), Error> {
        upkeep::start(&self.0).await
    }

    /// The cluster of which it is a node. `None` unless its store is PostgreSQL.
    pub fn cluster(&self) -> Option<Cluster> {
        Some(Cluster { node: self.0.node.clone()?, backend: self.0.clone() })
    }

    /// Stops at once, and leaves commands running in their sandboxes for the next backend to rejoin.
    pub async fn close(&self) {
        self.0.shutdown().closing.cancel();
        self.0.shutdown().pause().await;
        self.0.services.sandboxes.detach().await;
        self.0.store.rows.close().await;
        self.0.store.feeds.reset_all();
        self.0.services.mcp.close().await;
    }

    /// Puts this backend's sandboxes to sleep, which ends their processes, and then closes.
    pub async fn shut_down(&self) {
        // First, or a turn would wake its sandbox again.
        self.0.shutdown().pause().await;
        if let Err(error) = self.0.services.sandboxes.sleep_all().await {
            tracing::warn!(%error, "a sandbox did not go to sleep; it ends by itself in a while");
        }
        self.close().await;
    }
}

impl fmt::Debug for Outboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outboard").finish_non_exhaustive()
    }
}
