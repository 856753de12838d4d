use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_cluster::Node;
use outboard_providers::Providers;
use outboard_runtime::{Mailboxes, Runtime, SessionStore, Shutdown};
use outboard_sandbox::Sandboxes;

use crate::Agent;
use crate::configured::Plugins;
use crate::live_lists::LiveLists;
use crate::sandboxes::SandboxRecords;

/// What the handles of one [`Outboard`](crate::Outboard) share. Running sessions know nothing of it.
pub(crate) struct Backend {
    pub runtime: Arc<Runtime>,
    pub plugins: Arc<Plugins>,
    pub records: Arc<SandboxRecords>,
    /// Set if the store is shared with other machines.
    pub node: Option<Arc<Node>>,
    pub live_lists: Arc<LiveLists>,
    pub agents: BTreeMap<String, Agent>,
    /// `OUTBOARD_VISION_MODEL`.
    pub vision_model: Option<String>,
}

impl Backend {
    pub(crate) fn store(&self) -> &Arc<SessionStore> {
        &self.runtime.store
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.runtime.mailboxes
    }

    pub(crate) fn shutdown(&self) -> &Shutdown {
        &self.runtime.mailboxes.shutdown
    }

    pub(crate) fn providers(&self) -> &Providers {
        &self.plugins.tools.providers
    }

    pub(crate) fn sandboxes(&self) -> &Sandboxes {
        &self.plugins.tools.sandboxes
    }
}
