//! Keeps a session up with its MCP servers: which are out of reach, and the tools of those that have come back.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use outboard_engine::Input;
use outboard_models::ToolList;
use outboard_store::{Change, Lease, Write};

use super::calls::Done;
use super::runner::Runner;
use super::supervisor::Desk;
use crate::Error;
use crate::agent::Settings;
use crate::backend::Backend;
use crate::error::from_store;
use crate::mcp::{Offer, state_of};

/// What came of trying a server that was down, or whose tools the session lacks.
pub(super) struct Tried {
    server: String,
    /// It offers nothing if the session has its tools already.
    outcome: Result<Offer, String>,
}

/// A look for one session's servers, away from its runner.
struct Search {
    backend: Arc<Backend>,
    root: String,
    lease: Lease,
    tools: ToolList,
}

impl Runner {
    /// Comes before each turn. Only a server that is known to be missing is waited for.
    pub(super) fn find_tools(&mut self) {
        // A new session has only just asked, and a new subagent has what its parent has.
        let is_new =
            !self.journal.exists() || self.seat.parent.is_some() && self.engine.turn() == 0;
        let (having, down) = (self.servers_with_tools(), self.engine.mcp_unavailable());
        let is_missing = |name: &&String| {
            !having.contains(*name)
                || down.contains_key(*name)
                || self.backend.mcp.outage(name).is_some()
        };
        let missing: BTreeSet<_> =
            self.settings.agent.mcp.iter().flatten().filter(is_missing).cloned().collect();
        if is_new || missing.is_empty() {
            return self.echoes.push_back(Input::ToolsFound(Vec::new()));
        }
        let search = Search {
            backend: self.backend.clone(),
            root: self.seat.root.clone(),
            lease: self.journal.lease().clone(),
            tools: self.engine.tools().iter().cloned().collect(),
        };
        self.calls.tasks.spawn(async move { Done::Tried(search.run(missing, having).await) });
    }

    pub(super) fn servers_tried(&mut self, desk: &Desk, tried: Vec<Tried>) {
        // A cancel begins the turn without them.
        if !self.engine.awaits_tools() {
            return;
        }
        let mut found = Vec::new();
        for Tried { server, outcome } in tried {
            self.note_server(&server, outcome.as_ref().err().cloned());
            let Ok(offer) = outcome else { continue };
            Arc::make_mut(&mut self.settings).mcp.extend(offer.targets);
            self.echoes.extend(offer.notices.into_iter().map(Input::Notice));
            self.echoes.extend(offer.warnings.into_iter().map(Input::Observed));
            found.extend(offer.specs);
        }
        self.echoes.push_back(Input::Settings(self.settings.for_engine(&self.seat.id)));
        self.feed(desk, Input::ToolsFound(found));
    }

    /// Comes after a call, which may have found its server gone or back.
    pub(super) fn note_outages(&mut self) {
        for server in self.servers_with_tools() {
            self.note_server(&server, self.backend.mcp.outage(&server));
        }
    }

    fn note_server(&mut self, server: &str, error: Option<String>) {
        let was_down = self.engine.mcp_unavailable().contains_key(server);
        self.echoes.extend(state_of(server, error, was_down).map(Input::Observed));
    }

    fn servers_with_tools(&self) -> BTreeSet<String> {
        let targets =
            self.engine.tools().iter().filter_map(|tool| self.settings.mcp.get(&tool.name));
        targets.map(|target| target.server.clone()).collect()
    }
}

impl Search {
    async fn run(mut self, missing: BTreeSet<String>, having: BTreeSet<String>) -> Vec<Tried> {
        let offers = join_all(missing.iter().map(|name| self.backend.mcp.revive(name))).await;
        let mut tried = Vec::new();
        for (server, offer) in missing.into_iter().zip(offers) {
            let outcome = match offer {
                Ok(offer) if having.contains(&server) || offer.specs.is_empty() => {
                    Ok(Offer::default())
                }
                Ok(offer) => self.admit(&offer).await.map(|()| offer).map_err(|error| {
                    format!("the MCP server {server} is up, but its tools cannot join: {error}")
                }),
                Err(cause) => Err(cause),
            };
            tried.push(Tried { server, outcome });
        }
        tried
    }

    /// Checks the tools as a new session's are checked, and stores how to call them before the journal names them.
    async fn admit(&mut self, offer: &Offer) -> Result<(), Error> {
        let _lock = self.backend.locks.take(format!("update {}", self.root)).await;
        let mut settings: Settings = self.backend.settings(&self.root).await?;
        settings.mcp.extend(offer.targets.clone());
        let tools =
            settings.checked_tools(&Vec::from_iter(self.tools.iter().chain(&offer.specs)))?;
        settings.check()?;
        let change =
            Change::SaveSettings { session: self.root.clone(), settings: settings.to_json()? };
        let write = Write::fenced(self.lease.clone(), vec![change]);
        self.backend.store.write(write).await.map_err(from_store)?;
        self.tools = tools;
        Ok(())
    }
}
