//! The runtime's real [`ToolExecutor`]: the sandbox's tools, Rust functions and MCP servers.

mod config;
mod function;
mod mcp;
mod sandbox;
mod vision;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_engine::{CallId, Engine, Observation};
use outboard_runtime::{Awake, Call, FoundTools, SessionIds, SessionState, ToolExecutor, Work};
use outboard_sandbox::unstable::{if_ready, sweep_git};
use outboard_sandbox::{Result as SandboxResult, Sandbox};
use outboard_tools::ToolOutput;
use parking_lot::Mutex;

pub(crate) use self::config::LoadedAgent;
use crate::agent::{Settings, ToolKind};
use crate::backend::Services;

const UNAVAILABLE: &str =
    "This tool is not available at the moment, so nothing was run. Go on without it.";

struct SessionTools {
    services: Arc<Services>,
    settings: Arc<Settings>,
    ids: SessionIds,
    /// The handle that was last looked up.
    sandbox: Mutex<Option<Sandbox>>,
}

impl ToolExecutor for SessionTools {
    fn run(self: Arc<Self>, call: Call, state: &mut SessionState) -> Work {
        match self.settings.kind_of(&call.name) {
            Some(ToolKind::Sandbox(tool)) => sandbox::run(self, tool, call, state),
            Some(ToolKind::Function(safety)) => function::run(self, safety, call, state),
            Some(ToolKind::Subagent | ToolKind::Client) | None => Work::refusal(UNAVAILABLE),
        }
    }

    fn awake(&self) -> Option<Awake> {
        let sandbox = self.sandbox.lock().clone()?;
        if_ready(&sandbox).map(awake)
    }

    fn wake(
        self: Arc<Self>,
        state: &mut SessionState,
    ) -> BoxFuture<'static, Result<Awake, String>> {
        let sandbox = self.refresh_sandbox(state);
        let waking = async move { sandbox.await?.wake().await };
        waking.map(|woken| woken.map(awake).map_err(|error| ToolOutput::from(error).text)).boxed()
    }

    fn wake_early(self: Arc<Self>, state: &mut SessionState) -> Option<BoxFuture<'static, ()>> {
        let known = self.sandbox.lock().clone();
        if let Some(sandbox) = known {
            sandbox.wake_early();
            return None;
        }
        let lookup = self.refresh_sandbox(state);
        Some(lookup.map(|found| found.iter().for_each(Sandbox::wake_early)).boxed())
    }

    fn interrupt(&self, call: CallId, state: &mut SessionState) {
        let (sandbox, operation) = (self.look_up_sandbox(state), self.operation(call));
        let committed = state.committed();
        tokio::spawn(async move {
            let Ok(sandbox) = sandbox.await else { return };
            sandbox.interrupt(&operation).await;
            // Until the journal has closed the call, only the guest's memory of it prevents a second run.
            if committed.succeeded().await {
                sandbox.release(&operation);
            }
        });
    }

    fn find_tools(self: Arc<Self>, state: &SessionState) -> Option<BoxFuture<'static, FoundTools>> {
        mcp::find_tools(&self, state)
    }

    fn after_call(&self, engine: &Engine) -> Vec<Observation> {
        mcp::server_states(self, engine)
    }

    /// A turn must leave no git hook of the agent's in the user's folder. Each call is followed by a sweep of its own,
    /// so this finds what background processes have made since.
    fn before_turn_ends(&self) -> BoxFuture<'_, Vec<Observation>> {
        Box::pin(async move {
            let warnings = sweep_git(&self.services.sandboxes, &self.ids.sandbox).await.into_iter();
            warnings
                .map(|(code, message)| Observation::Warning { code: code.into(), message })
                .collect()
        })
    }
}

impl SessionTools {
    /// Getting the handle starts nothing.
    fn sandbox(
        self: &Arc<Self>,
        state: &mut SessionState,
    ) -> BoxFuture<'static, SandboxResult<Sandbox>> {
        let known = self.sandbox.lock().clone();
        match known {
            Some(sandbox) => ready(Ok(sandbox)).boxed(),
            None => self.clone().refresh_sandbox(state).boxed(),
        }
    }

    fn refresh_sandbox(
        self: Arc<Self>,
        state: &mut SessionState,
    ) -> impl Future<Output = SandboxResult<Sandbox>> + use<> {
        self.look_up_sandbox(state).inspect(move |found| {
            if let Ok(sandbox) = found {
                *self.sandbox.lock() = Some(sandbox.clone());
            }
        })
    }

    /// A fresh handle, since the sandbox may have been deleted and renewed since the last.
    fn look_up_sandbox(
        &self,
        state: &mut SessionState,
    ) -> impl Future<Output = SandboxResult<Sandbox>> + use<> {
        let created = (!state.is_stored()).then(|| state.committed());
        let (sandboxes, id) = (self.services.sandboxes.clone(), self.ids.sandbox.clone());
        async move {
            if let Some(created) = created {
                created.succeeded().await;
            }
            sandboxes.get(&id).await
        }
    }

    /// The id under which the guest runs a call only once. Providers' ids repeat, so it is ours.
    fn operation(&self, call: CallId) -> String {
        format!("{}.{call}", self.ids.id)
    }
}

fn awake(awake: outboard_sandbox::Awake) -> Awake {
    Awake { boot: awake.boot().to_owned(), guard: Box::new(awake) }
}
