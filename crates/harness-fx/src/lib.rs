//! Internal to Outboard: Vercel's fx, run in the backend from the user's `fx-core.wasm`.
//!
//! fx decides what the model is sent and when a tool runs. The engine does the sending and the running, at the
//! command of [`FxHarness`], so events, limits, approval and recovery are those of a native session. An instance lives
//! for one prompt. One that is dropped, by a cancel, a wait or a crash, is made again from fx's saved state and the
//! replies and results in the journal.

#![allow(missing_docs)]

mod harness;
mod reader;
mod request;
mod run;
mod source;
pub mod wasm;
mod wire;

use outboard_api::{Agent, Error, ErrorCode};
use outboard_engine::Setup;

pub use self::harness::FxHarness;
pub use self::source::Source;

/// fx's own limit.
const MAX_INSTRUCTIONS: usize = 64 << 10;

impl Source {
    /// Whether the module can call tools. If not, the agent gets none by default. Fails if there is no module.
    pub async fn adapt(&self, agent: &mut Agent) -> Result<bool, Error> {
        match self.abilities().await {
            Err(error) if error.error_code() == ErrorCode::HarnessMissing => Err(error),
            Ok(abilities) if !abilities.tools => {
                if agent.approval.as_ref().is_some_and(|rules| !rules.is_empty()) {
                    return Err(too_old("`approval`"));
                }
                if agent.mcp.as_ref().is_some_and(|servers| !servers.is_empty()) {
                    return Err(too_old("`mcp`"));
                }
                agent.tools.get_or_insert_default();
                Ok(false)
            }
            // A faulty module fails each turn, until it is replaced.
            Ok(_) | Err(_) => Ok(true),
        }
    }
}

/// Refuses what fx would not take.
pub fn check_setup(Setup { system, tools, .. }: &Setup, takes_tools: bool) -> Result<(), Error> {
    if !takes_tools {
        return tools.first().map_or(Ok(()), |tool| Err(no_tools(&tool.name)));
    }
    let what = "the system prompt of an fx agent, with its `instructions`,";
    Error::check_size(what, system.len(), MAX_INSTRUCTIONS, "bytes")
}

fn no_tools(example: &str) -> Error {
    too_old(&format!("`tools`, `client_tools` or other tools, such as `{example}`"))
}

fn too_old(what: &str) -> Error {
    let message = format!(
        "this fx module is of the older generation, which does not support {what}; do without, \
         or set OUTBOARD_FX_MODULE to a newer one"
    );
    Error::from_code(ErrorCode::Unsupported, message)
}
