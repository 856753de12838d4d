//! Gives the runtime the tools and the harness that a session's settings ask for.

use std::sync::Arc;

use outboard_engine::{Engine, Inbound, Mode, Notice, Observation};
use outboard_models::Model;
use outboard_runtime::{AgentConfig, AgentLoader, Harness, Hooks, SessionIds, ToolExecutor};

use crate::agent::{Settings, change_notice, date_notice, system_prompt, used_workspace_notice};
use crate::executor::{SessionTools, ToolServices};
use crate::harness::Harnesses;
use crate::{Error, Timestamp, ToolGroup};

/// What a backend can run sessions with.
pub(crate) struct Plugins {
    pub tools: Arc<ToolServices>,
    pub harnesses: Harnesses,
    pub hooks: Arc<Hooks>,
}

struct ConfiguredAgent {
    plugins: Arc<Plugins>,
    settings: Arc<Settings>,
}

impl Plugins {
    pub(crate) fn configure(self: Arc<Self>, settings: Settings) -> Arc<dyn AgentConfig> {
        Arc::new(ConfiguredAgent { plugins: self, settings: Arc::new(settings) })
    }
}

impl AgentLoader for Plugins {
    fn load(self: Arc<Self>, settings: &str) -> Result<Arc<dyn AgentConfig>, Error> {
        Ok(self.configure(Settings::parse(settings)?))
    }
}

impl AgentConfig for ConfiguredAgent {
    fn engine_settings(&self, session: &str) -> outboard_engine::Settings {
        self.settings.for_engine(session)
    }

    fn tools(self: Arc<Self>, session: &SessionIds) -> Arc<dyn ToolExecutor> {
        Arc::new(SessionTools::new(self.plugins.tools.clone(), self.settings.clone(), session))
    }

    fn mode(&self) -> Mode {
        self.settings.harness().mode()
    }

    fn harness(&self, session: &SessionIds, engine: &Engine) -> Option<Box<dyn Harness>> {
        self.plugins.harnesses.start(self.settings.harness(), session, engine)
    }

    fn check_model(&self, model: &Model) -> Result<(), Error> {
        self.settings.check_model(model)
    }

    fn check_compaction(&self) -> Result<(), Error> {
        self.settings.harness().check_compaction()
    }

    fn notices(&self, item: &Inbound, engine: &Engine) -> Vec<Notice> {
        match item {
            Inbound::Message { .. } => {
                let is_used = engine.turn() == 0
                    && engine.sandbox_state().is_some()
                    && self.settings.agent.uses_sandbox();
                [date_notice(Timestamp::now())]
                    .into_iter()
                    .chain(is_used.then(used_workspace_notice))
                    .collect()
            }
            Inbound::Observed(Observation::Warning { code, message }) => {
                Vec::from_iter(change_notice(code, message))
            }
            _ => Vec::new(),
        }
    }

    fn has_subagents(&self) -> bool {
        self.settings.agent.groups().contains(&ToolGroup::Subagents)
    }

    fn subagent_prompt(&self, has_tools: bool) -> String {
        system_prompt(&self.settings.agent, has_tools, true)
    }

    fn clip(&self, text: String) -> String {
        outboard_tools::clip(text)
    }
}
