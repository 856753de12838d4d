//! Vercel's fx, run in the backend from the user's `fx-core.wasm`.
//!
//! fx decides what the model is sent and when a tool runs. The engine does the sending and the
//! running, on the cues of a [`Guide`], so events, limits, approval and recovery are those of a
//! native session. An instance lives for one prompt. One that is dropped, by a cancel, a wait or a
//! crash, is made again from fx's saved state and the replies and results in the journal.

#[cfg(not(feature = "fx"))]
mod absent;
#[cfg(feature = "fx")]
mod guide;
#[cfg(feature = "fx")]
mod reader;
#[cfg(feature = "fx")]
mod run;
#[cfg(feature = "fx")]
mod source;
#[cfg(feature = "fx")]
mod weave;
#[cfg(feature = "fx")]
mod wire;

use std::path::PathBuf;

use outboard_engine::Setup;

#[cfg(not(feature = "fx"))]
pub(crate) use self::absent::{Guide, News, Source};
#[cfg(feature = "fx")]
pub(crate) use self::{
    guide::{Guide, News},
    source::Source,
};
use crate::{Agent, Error, ErrorKind, Harness, Outboard};

/// The code of an error that says how to get a module.
const MISSING: &str = "harness_missing";
/// fx's own limits.
const MAX_TOOLS: usize = 64;
const MAX_INSTRUCTIONS: usize = 64 << 10;

/// What a module of fx supports.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FxModule {
    /// Its file.
    pub path: PathBuf,
    /// Whether it can call tools. fx 0.0.5 cannot.
    pub tools: bool,
    /// Whether it takes steering messages between steps. If not, they join the turn at its end.
    pub steering: bool,
    /// Whether it keeps a journal, and not only its latest state.
    pub journal: bool,
}

impl Outboard {
    /// Loads the module of the fx harness and tries it, up to its first request to a model.
    pub async fn fx_module(&self) -> Result<FxModule, Error> {
        self.0.fx.probe().await?;
        self.0.fx.describe().await
    }
}

/// What an agent's harness can do with tools of ours.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    OtherHarness,
    WithTools,
    WithoutTools,
}

impl Fit {
    /// Refuses an fx agent if there is no module, and gives it no tools by default if that has none.
    pub(crate) async fn of(agent: &mut Agent, source: &Source) -> Result<Self, Error> {
        if agent.harness != Some(Harness::Fx) {
            return Ok(Self::OtherHarness);
        }
        match source.describe().await {
            Err(error) if error.code() == MISSING => Err(error),
            Ok(FxModule { tools: false, .. }) => {
                if agent.approval.as_ref().is_some_and(|rules| !rules.is_empty()) {
                    return Err(too_old("`approval`"));
                }
                if agent.mcp.as_ref().is_some_and(|servers| !servers.is_empty()) {
                    return Err(too_old("`mcp`"));
                }
                agent.tools.get_or_insert_default();
                Ok(Self::WithoutTools)
            }
            // A faulty module fails each turn, until it is replaced.
            Ok(_) | Err(_) => Ok(Self::WithTools),
        }
    }

    /// Refuses what fx would not take.
    pub(crate) fn check(self, Setup { system, tools, .. }: &Setup) -> Result<(), Error> {
        match self {
            Self::OtherHarness => Ok(()),
            Self::WithoutTools => tools.first().map_or(Ok(()), |tool| Err(no_tools(&tool.name))),
            Self::WithTools => {
                let what = "the system prompt of an fx agent, with its `instructions`,";
                Error::check_size(what, system.len(), MAX_INSTRUCTIONS, "bytes")
            }
        }
    }
}

pub(crate) fn check_tool_count(count: usize) -> Result<(), Error> {
    Error::check_size("an fx agent", count, MAX_TOOLS, "tools")
}

pub(crate) fn cannot_compact() -> Error {
    let message = "the fx harness does not support `compact`; it shortens its conversation itself";
    Error::new(ErrorKind::Invalid, "unsupported", message)
}

fn no_tools(example: &str) -> Error {
    too_old(&format!("`tools`, `client_tools` or other tools, such as `{example}`"))
}

fn too_old(what: &str) -> Error {
    let message = format!(
        "this fx module is of the older generation, which does not support {what}; do without, \
         or set OUTBOARD_FX_MODULE to a newer one"
    );
    Error::new(ErrorKind::Invalid, "unsupported", message)
}
