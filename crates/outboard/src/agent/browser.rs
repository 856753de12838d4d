//! What an agent's browser needs of its sandbox and its models.

use outboard_models::Model;
use outboard_providers::Providers;
use outboard_sandbox::SandboxConfig;

use super::Settings;
use crate::{Agent, Error, ToolGroup, Vision};

/// Takes out an agent's sandbox's settings, with a browser if its tools need one.
pub(crate) fn take_sandbox(agent: &mut Agent) -> Result<SandboxConfig, Error> {
    let sandbox = agent.sandbox.take().unwrap_or_default();
    match (browses(agent), sandbox.browser) {
        (true, Some(false)) => Err(Error::invalid(
            "`tools` has browser, but `sandbox.browser` is false; leave out one of them",
        )),
        (true, _) => Ok(sandbox.browser(true)),
        (false, _) => Ok(sandbox),
    }
}

fn browses(agent: &Agent) -> bool {
    agent.groups().contains(&ToolGroup::Browser)
}

impl Settings {
    /// Chooses which model describes a new session's images, and refuses one that could not.
    ///
    /// With none named, a `model` that cannot see is let through: it has nine other browser tools.
    pub(crate) fn choose_vision_model(
        &mut self,
        providers: &Providers,
        default: Option<&String>,
        model: &Model,
    ) -> Result<(), Error> {
        if !browses(&self.agent) {
            return Ok(());
        }
        if self.agent.vision == Some(Vision::Direct) && !model.facts.vision {
            return Err(Error::invalid(format!(
                "{} cannot see images; leave out `vision`, and set `vision_model` to one that can",
                model.name()
            )));
        }
        if let Some(name) = self.agent.vision_model.as_ref().or(default) {
            let model = providers.resolve(Some(name))?;
            self.check_vision_model(&model)?;
            self.agent.vision_model = Some(model.name());
        }
        Ok(())
    }

    pub(crate) fn check_vision_model(&self, model: &Model) -> Result<(), Error> {
        if !model.facts.vision {
            return Err(Error::invalid(format!(
                "{} cannot see images; set `vision_model` or OUTBOARD_VISION_MODEL to one that can",
                model.name()
            )));
        }
        self.check_model(model)
    }
}
