//! Internal to Outboard: runs Claude Code and Codex inside a session's sandbox.
//!
//! The engine keeps the session's journal, but calls no model. A `Supervisor` passes its messages
//! to the harness and turns the transcript into its records, by way of a `Protocol`
//! for each program. Model requests come back over the sandbox's pipe, to the `gateway`.

#![allow(missing_docs)]

mod checkpoint;
mod claude_code;
mod codex;
#[cfg(test)]
mod fuzz;
mod gateway;
mod json;
mod process;
mod program;
mod protocol;
mod supervisor;

use std::sync::Arc;

use outboard_api::{Agent, Error, ErrorCode};
use outboard_models::Model;
use outboard_providers::Providers;
use outboard_runtime::Shutdown;
use outboard_sandbox::{Ability, Kind, Sandboxes};

pub use self::process::OWNER;
pub use self::program::Program;

/// What the harnesses of one backend share.
pub struct Services {
    pub sandboxes: Sandboxes,
    pub providers: Arc<Providers>,
    pub shutdown: Shutdown,
}

impl Program {
    /// Refuses the settings that it could not honour.
    pub fn check(&self, agent: &Agent, has_functions: bool) -> Result<(), Error> {
        let refused = [
            ("`tools`", agent.tools.is_some()),
            ("`client_tools`", agent.client_tools.as_ref().is_some_and(|tools| !tools.is_empty())),
            ("`mcp`", agent.mcp.as_ref().is_some_and(|servers| !servers.is_empty())),
            ("`approval`", agent.approval.as_ref().is_some_and(|rules| !rules.is_empty())),
            ("`context_window`", agent.context_window.is_some()),
            ("`vision_model`", agent.vision_model.is_some()),
            ("`vision`", agent.vision.is_some()),
            ("Rust functions", has_functions),
        ];
        let found = refused.into_iter().find(|(_, is_set)| *is_set);
        found.map_or(Ok(()), |(what, _)| Err(self.cannot(what)))
    }

    /// Refuses a kind of sandbox in which it could not run.
    pub fn check_kind(&self, kind: Kind, sandboxes: &Sandboxes) -> Result<(), Error> {
        if sandboxes.profile(kind).supports(Ability::Processes) {
            return Ok(());
        }
        Err(self.cannot(&format!("the {kind} `kind` of sandbox")))
    }

    pub fn check_model(&self, model: &Model) -> Result<(), Error> {
        if model.api == self.api {
            return Ok(());
        }
        let (harness, name) = (self.harness, model.name());
        let advice = format!("set `model` to {}, or use the native `harness`", self.models);
        let message = format!("the {harness} harness cannot use {name}; {advice}");
        Err(Error::from_code(ErrorCode::Unsupported, message))
    }

    pub fn cannot(&self, what: &str) -> Error {
        let advice = "do without, or use the native `harness`";
        let message = format!("the {} harness does not support {what}; {advice}", self.harness);
        Error::from_code(ErrorCode::Unsupported, message)
    }
}
