//! What the runtime needs of a session's settings. It stores them, but does not know their format.

use std::sync::Arc;

use outboard_api::Error;
use outboard_engine::{Engine, Inbound, Mode, Notice, Observation, Settings, Setup};
use outboard_models::Model;
use outboard_store::{Change, Lease};

use crate::{Harness, IdempotencyKey, SessionIds, ToolExecutor};

pub trait AgentLoader: Send + Sync {
    /// Reads the stored settings of a root session.
    fn load(self: Arc<Self>, settings: &str) -> Result<Arc<dyn AgentConfig>, Error>;
}

/// The settings that a root session and its subagents share.
pub trait AgentConfig: Send + Sync {
    fn engine_settings(&self, session: &str) -> Settings;

    fn tools(self: Arc<Self>, session: &SessionIds) -> Arc<dyn ToolExecutor>;

    fn mode(&self) -> Mode {
        Mode::Native
    }

    /// `None` in the native mode.
    fn harness(&self, _session: &SessionIds, _engine: &Engine) -> Option<Box<dyn Harness>> {
        None
    }

    /// Refuses a model that the session could not use.
    fn check_model(&self, _model: &Model) -> Result<(), Error> {
        Ok(())
    }

    /// Refuses a request to compact that the session could not honour.
    fn check_compaction(&self) -> Result<(), Error> {
        Ok(())
    }

    /// What the model is told along with an item that has just arrived.
    fn notices(&self, _item: &Inbound, _engine: &Engine) -> Vec<Notice> {
        Vec::new()
    }

    fn has_subagents(&self) -> bool;

    fn subagent_prompt(&self, has_tools: bool) -> String;

    /// Shortens a subagent's report or a hook's text to what a tool's result may hold.
    fn clip(&self, text: String) -> String {
        text
    }
}

/// A root session that is not stored yet.
pub struct PendingSession {
    pub ids: SessionIds,
    pub agent: Arc<dyn AgentConfig>,
    pub setup: Setup,
    pub lease: Lease,
    /// The rows to store with its first records.
    pub changes: Vec<Change>,
    pub key: Option<IdempotencyKey>,
    /// What was left out of it, for the user and the model to be told first.
    pub warnings: Vec<Observation>,
}
