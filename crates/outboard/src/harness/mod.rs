//! Other vendors' harnesses, run inside the session's sandbox.
//!
//! The engine keeps the session as ever, but calls no model. A [`Supervisor`] passes its messages
//! to the harness and turns the transcript into its records, by way of a [`Protocol`](protocol)
//! for each program. Model requests come back over the sandbox's pipe, to the [`gateway`].

mod checkpoint;
mod claude_code;
mod codex;
#[cfg(test)]
mod fuzz;
pub(crate) mod fx;
mod gateway;
mod json;
mod process;
mod program;
mod protocol;
mod supervisor;

use outboard_models::Model;
use outboard_sandbox::Ability;

pub(crate) use self::process::{News, OWNER};
pub(crate) use self::program::Program;
pub(crate) use self::supervisor::{Host, Supervisor};
use crate::agent::Settings;
use crate::{Error, ErrorKind};

impl Program {
    /// Refuses the settings that it could not honour.
    pub(crate) fn check(&self, settings: &Settings) -> Result<(), Error> {
        let agent = &settings.agent;
        let kind = agent.sandbox.as_ref().and_then(|sandbox| sandbox.kind);
        let refused = [
            ("`tools`", agent.tools.is_some()),
            ("`client_tools`", agent.client_tools.as_ref().is_some_and(|tools| !tools.is_empty())),
            ("`mcp`", agent.mcp.as_ref().is_some_and(|servers| !servers.is_empty())),
            ("`approval`", agent.approval.as_ref().is_some_and(|rules| !rules.is_empty())),
            ("`context_window`", agent.context_window.is_some()),
            ("`vision_model`", agent.vision_model.is_some()),
            ("`vision`", agent.vision.is_some()),
            ("Rust functions", !settings.functions.is_empty()),
            (
                "the memory `kind` of sandbox",
                kind.is_some_and(|kind| !kind.supports(Ability::Processes)),
            ),
        ];
        match refused.into_iter().find(|(_, is_set)| *is_set) {
            Some((what, _)) => Err(self.cannot(what)),
            None => Ok(()),
        }
    }

    pub(crate) fn check_model(&self, model: &Model) -> Result<(), Error> {
        if model.api == self.api {
            return Ok(());
        }
        let Self { harness, models, .. } = self;
        let message = format!(
            "the {harness} harness cannot use {}; set `model` to {models}, or use the native `harness`",
            model.name()
        );
        Err(Error::new(ErrorKind::Invalid, "unsupported", message))
    }

    pub(crate) fn cannot(&self, what: &str) -> Error {
        let message = format!(
            "the {} harness does not support {what}; do without, or use the native `harness`",
            self.harness
        );
        Error::new(ErrorKind::Invalid, "unsupported", message)
    }
}
