//! Which harness an agent names, and what that one cannot do.

use std::path::PathBuf;
use std::sync::Arc;

use outboard_engine::{Mode, Setup};
use outboard_harness_cli::Program;
use outboard_providers::Providers;

use crate::{Agent, Error, ErrorCode, Harness};

/// fx's own limit.
const MAX_FX_TOOLS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) enum HarnessKind {
    Native,
    Fx,
    /// One that runs in the sandbox.
    Program(&'static Program),
}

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

impl HarnessKind {
    pub(crate) fn of(agent: &Agent) -> Self {
        match Program::of(agent.harness) {
            Some(program) => Self::Program(program),
            None if agent.harness == Some(Harness::Fx) => Self::Fx,
            None => Self::Native,
        }
    }

    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Native => Mode::Native,
            Self::Fx => Mode::Guided,
            Self::Program(_) => Mode::Supervised,
        }
    }

    pub(crate) fn program(self) -> Option<&'static Program> {
        if let Self::Program(program) = self { Some(program) } else { None }
    }

    pub(crate) fn check_tool_count(self, count: usize) -> Result<(), Error> {
        match self {
            Self::Fx => Error::check_size("an fx agent", count, MAX_FX_TOOLS, "tools"),
            Self::Native | Self::Program(_) => Ok(()),
        }
    }

    pub(crate) fn check_compaction(self) -> Result<(), Error> {
        let message =
            "the fx harness does not support `compact`; it shortens its conversation itself";
        match self {
            Self::Native => Ok(()),
            Self::Fx => Err(Error::from_code(ErrorCode::Unsupported, message)),
            Self::Program(program) => Err(program.cannot("`compact`")),
        }
    }
}

pub(crate) use fx::Fx;

#[cfg(feature = "fx")]
mod fx {
    use outboard_harness_fx::wasm::Persistence;
    use outboard_harness_fx::{FxHarness, Source};

    use super::*;

    pub(crate) struct Fx(Arc<Source>);

    impl Fx {
        pub(crate) fn new(module: Option<PathBuf>) -> Self {
            Self(Arc::new(Source::new(module)))
        }

        pub(crate) fn harness(
            &self,
            providers: Arc<Providers>,
        ) -> Box<dyn outboard_runtime::Harness> {
            Box::new(FxHarness::new(self.0.clone(), providers))
        }

        /// Whether the agent can have tools.
        pub(crate) async fn adapt(&self, agent: &mut Agent) -> Result<bool, Error> {
            self.0.adapt(agent).await
        }

        pub(crate) fn check(&self, setup: &Setup, takes_tools: bool) -> Result<(), Error> {
            outboard_harness_fx::check_setup(setup, takes_tools)
        }

        pub(crate) async fn probe(&self) -> Result<FxModule, Error> {
            self.0.probe().await?;
            let (abilities, path) = (self.0.abilities().await?, self.0.path().map(Into::into));
            let journal = abilities.persistence == Persistence::Journal;
            let (tools, steering) = (abilities.tools, abilities.steering);
            Ok(FxModule { path: path.unwrap_or_default(), tools, steering, journal })
        }
    }
}

#[cfg(not(feature = "fx"))]
mod fx {
    use super::*;

    pub(crate) struct Fx(Error);

    impl Fx {
        pub(crate) fn new(_: Option<PathBuf>) -> Self {
            let message = "this build has no fx harness; turn on the cargo feature `fx`";
            Self(Error::from_code(ErrorCode::HarnessMissing, message))
        }

        pub(crate) fn harness(&self, _: Arc<Providers>) -> Box<dyn outboard_runtime::Harness> {
            Box::new(outboard_runtime::UnavailableHarness(self.0.clone()))
        }

        pub(crate) async fn adapt(&self, _: &mut Agent) -> Result<bool, Error> {
            Err(self.0.clone())
        }

        pub(crate) fn check(&self, _: &Setup, _: bool) -> Result<(), Error> {
            Err(self.0.clone())
        }

        pub(crate) async fn probe(&self) -> Result<FxModule, Error> {
            Err(self.0.clone())
        }
    }
}
