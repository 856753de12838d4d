//! The runtime's real [`ToolExecutor`]: the sandbox's tools, Rust functions and MCP servers.

mod function;
mod mcp;
mod sandbox;
mod vision;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use outboard_engine::{CallId, Engine, Observation};
use outboard_providers::Providers;
use outboard_repo::Workspaces;
use outboard_runtime::{
    Awake, Call, FoundTools, SessionIds, SessionState, SessionStore, ToolExecutor, Work,
};
use outboard_sandbox::unstable::{Secrets, if_ready, sweep_git};
use outboard_sandbox::{Sandbox, Sandboxes};
use outboard_tools::ToolOutput;
use parking_lot::Mutex;

use crate::Tool;
use crate::agent::{Settings, ToolKind};
use crate::locks::Locks;
use crate::mcp::Servers;

const UNAVAILABLE: &str =
    "This tool is not available at the moment, so nothing was run. Go on without it.";

/// What the tools of all sessions share.
pub(crate) struct ToolServices {
    pub store: Arc<SessionStore>,
    pub sandboxes: Arc<Sandboxes>,
    pub workspaces: Workspaces,
    /// For the model that describes images.
    pub providers: Arc<Providers>,
    /// The backend's own keys and credentials.
    pub secrets: Secrets,
    /// Offered to every session.
    pub functions: Vec<Tool>,
    pub mcp: Servers,
    pub locks: Locks,
}

pub(crate) struct SessionTools {
    services: Arc<ToolServices>,
    settings: Arc<Settings>,
    session: String,
    sandbox_id: String,
    /// The handle that was last looked up.
    sandbox: Mutex<Option<Sandbox>>,
}

impl ToolExecutor for SessionTools {
    fn run(self: Arc<Self>, call: Call, session: &mut SessionState) -> Work {
        match self.settings.kind_of(&call.name) {
            Some(ToolKind::Sandbox(tool)) => sandbox::run(self, tool, call, session),
            Some(ToolKind::Function(safety)) => function::run(self, safety, call, session),
            Some(ToolKind::Subagent | ToolKind::Client) | None => Work::refusal(UNAVAILABLE),
        }
    }

    fn awake(&self) -> Option<Awake> {
        let sandbox = self.sandbox.lock().clone()?;
        if_ready(&sandbox).map(awake)
    }

    fn wake(
        self: Arc<Self>,
        session: &mut SessionState,
    ) -> BoxFuture<'static, Result<Awake, String>> {
        let sandbox = self.refresh_sandbox(session);
        let waking = async move { sandbox.await?.wake().await };
        waking.map(|woken| woken.map(awake).map_err(|error| ToolOutput::from(error).text)).boxed()
    }

    fn wake_early(self: Arc<Self>, session: &mut SessionState) -> Option<BoxFuture<'static, ()>> {
        let known = self.sandbox.lock().clone();
        if let Some(sandbox) = known {
            sandbox.wake_early();
            return None;
        }
        Some(
            self.refresh_sandbox(session)
                .map(|found| found.iter().for_each(Sandbox::wake_early))
                .boxed(),
        )
    }

    fn interrupt(&self, call: CallId, session: &mut SessionState) {
        let (sandbox, operation) = (self.look_up_sandbox(session), self.operation(call));
        let committed = session.committed();
        tokio::spawn(async move {
            let Ok(sandbox) = sandbox.await else { return };
            sandbox.interrupt(&operation).await;
            // Until the journal has closed the call, only the guest's memory of it prevents a second run.
            if committed.succeeded().await {
                sandbox.release(&operation);
            }
        });
    }

    fn find_tools(
        self: Arc<Self>,
        session: &SessionState,
    ) -> Option<BoxFuture<'static, FoundTools>> {
        mcp::find_tools(&self, session)
    }

    fn after_call(&self, engine: &Engine) -> Vec<Observation> {
        mcp::server_states(self, engine)
    }

    /// A turn must leave no git hook of the agent's in the user's folder. Each call is followed by a sweep of its own,
    /// so this finds what background processes have made since.
    fn before_turn_ends(&self) -> BoxFuture<'_, Vec<Observation>> {
        let warning = |(code, message): (&str, String)| Observation::Warning {
            code: code.to_owned(),
            message,
        };
        Box::pin(async move {
            sweep_git(&self.services.sandboxes, &self.sandbox_id)
                .await
                .into_iter()
                .map(warning)
                .collect()
        })
    }
}

impl SessionTools {
    pub(crate) fn new(
        services: Arc<ToolServices>,
        settings: Arc<Settings>,
        ids: &SessionIds,
    ) -> Self {
        Self {
            services,
            settings,
            session: ids.id.clone(),
            sandbox_id: ids.sandbox.clone(),
            sandbox: Mutex::default(),
        }
    }

    /// Getting the handle starts nothing.
    fn sandbox(
        self: &Arc<Self>,
        session: &mut SessionState,
    ) -> BoxFuture<'static, outboard_sandbox::Result<Sandbox>> {
        let known = self.sandbox.lock().clone();
        match known {
            Some(sandbox) => ready(Ok(sandbox)).boxed(),
            None => self.clone().refresh_sandbox(session).boxed(),
        }
    }

    fn refresh_sandbox(
        self: Arc<Self>,
        session: &mut SessionState,
    ) -> impl Future<Output = outboard_sandbox::Result<Sandbox>> + use<> {
        self.look_up_sandbox(session).inspect(move |found| {
            if let Ok(sandbox) = found {
                *self.sandbox.lock() = Some(sandbox.clone());
            }
        })
    }

    /// A fresh handle, since the sandbox may have been deleted and renewed since the last.
    fn look_up_sandbox(
        &self,
        session: &mut SessionState,
    ) -> impl Future<Output = outboard_sandbox::Result<Sandbox>> + use<> {
        let created = (!session.is_stored()).then(|| session.committed());
        let (sandboxes, id) = (self.services.sandboxes.clone(), self.sandbox_id.clone());
        async move {
            if let Some(created) = created {
                created.succeeded().await;
            }
            sandboxes.get(&id).await
        }
    }

    /// The id under which the guest runs a call only once. Providers' ids repeat, so it is ours.
    fn operation(&self, call: CallId) -> String {
        format!("{}.{call}", self.session)
    }
}

fn awake(awake: outboard_sandbox::Awake) -> Awake {
    Awake { boot: awake.boot().to_owned(), guard: Box::new(awake) }
}
