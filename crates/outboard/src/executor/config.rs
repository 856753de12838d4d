//! Gives the runtime the tools and the harness that a session's settings ask for.

use std::sync::Arc;

use outboard_engine::{Engine, Inbound, Mode, Notice, Observation};
use outboard_models::Model;
use outboard_runtime::{AgentConfig, AgentLoader, Harness, SessionIds, ToolExecutor};

use super::SessionTools;
use crate::agent::{Settings, change_notice, date_notice, system_prompt, used_workspace_notice};
use crate::{Error, Timestamp, backend::Services, harness::HarnessKind};

/// An agent's settings, with the services that carry them out.
pub(crate) struct LoadedAgent {
    pub services: Arc<Services>,
    pub settings: Arc<Settings>,
}

impl AgentLoader for Services {
    fn load(self: Arc<Self>, settings: &str) -> Result<Arc<dyn AgentConfig>, Error> {
        Ok(Arc::new(LoadedAgent { services: self, settings: Settings::parse(settings)?.into() }))
    }
}

impl AgentConfig for LoadedAgent {
    fn engine_settings(&self, session: &str) -> outboard_engine::Settings {
        self.settings.for_engine(session)
    }

    fn tools(self: Arc<Self>, session: &SessionIds) -> Arc<dyn ToolExecutor> {
        let (services, settings) = (self.services.clone(), self.settings.clone());
        Arc::new(SessionTools { services, settings, ids: session.clone(), sandbox: None.into() })
    }

    fn mode(&self) -> Mode {
        self.settings.harness().mode()
    }

    fn harness(&self, session: &SessionIds, engine: &Engine) -> Option<Box<dyn Harness>> {
        let Services { fx, programs, providers, .. } = &*self.services;
        match self.settings.harness() {
            HarnessKind::Native => None,
            HarnessKind::Fx => Some(fx.harness(providers.clone())),
            HarnessKind::Program(it) => Some(it.harness(programs.clone(), session, engine)),
        }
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
                let date = date_notice(Timestamp::now());
                [date].into_iter().chain(is_used.then(used_workspace_notice)).collect()
            }
            Inbound::Observed(Observation::Warning { code, message }) => {
                Vec::from_iter(change_notice(code, message))
            }
            _ => Vec::new(),
        }
    }

    fn has_subagents(&self) -> bool {
        self.settings.has_subagents()
    }

    fn subagent_prompt(&self, has_tools: bool) -> String {
        system_prompt(&self.settings.agent, has_tools, true)
    }

    fn clip(&self, text: String) -> String {
        outboard_tools::clip(text)
    }
}
