use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_cluster::Node;
use outboard_providers::Providers;
use outboard_repo::Workspaces;
use outboard_runtime::{Hooks, Mailboxes, Runtime, SessionStore, Shutdown};
use outboard_sandbox::{Sandboxes, unstable::Secrets};

use crate::{Agent, Tool, harness::Fx, list::LiveLists, locks::Locks};
use crate::{mcp::Servers, sandboxes::SandboxRecords};

/// What the handles of one [`Outboard`](crate::Outboard) share. Running sessions know nothing of it.
pub(crate) struct Backend {
    pub runtime: Arc<Runtime>,
    pub store: Arc<SessionStore>,
    pub services: Arc<Services>,
    pub records: Arc<SandboxRecords>,
    /// Set if the store is shared with other machines.
    pub node: Option<Arc<Node>>,
    pub live_lists: Arc<LiveLists>,
    pub agents: BTreeMap<String, Agent>,
    /// `OUTBOARD_VISION_MODEL`.
    pub vision_model: Option<String>,
    /// The `PATH` on which the programs of harnesses are looked for.
    pub path: String,
}

/// What the tools and harnesses of all sessions share.
pub(crate) struct Services {
    pub store: Arc<SessionStore>,
    pub sandboxes: Arc<Sandboxes>,
    pub workspaces: Workspaces,
    pub providers: Arc<Providers>,
    /// The backend's own keys and credentials.
    pub secrets: Secrets,
    /// Offered to every session.
    pub functions: Vec<Tool>,
    pub mcp: Servers,
    pub locks: Locks,
    pub hooks: Arc<Hooks>,
    pub programs: Arc<outboard_harness_cli::Services>,
    pub fx: Fx,
}

impl Backend {
    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.runtime.mailboxes
    }

    pub(crate) fn shutdown(&self) -> &Shutdown {
        &self.runtime.mailboxes.shutdown
    }
}
