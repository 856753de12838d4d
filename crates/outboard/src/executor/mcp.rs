//! Keeps a session up with its MCP servers: which are out of reach, and the tools of those that have come back.

use std::collections::BTreeSet;

use futures_util::future::{BoxFuture, join_all};
use outboard_engine::{Engine, Input, Observation};
use outboard_models::ToolList;
use outboard_runtime::{FoundTools, SessionState};
use outboard_store::{Change, Lease};

use super::SessionTools;
use crate::mcp::{Offer, state_of};
use crate::{Error, agent::Settings, backend::Services};

/// Only a server that is known to be missing is waited for.
pub(super) fn find_tools(
    tools: &SessionTools,
    session: &SessionState,
) -> Option<BoxFuture<'static, FoundTools>> {
    let (engine, services) = (session.engine(), tools.services.clone());
    // A new session has only just asked, and a new subagent has what its parent has.
    let is_new = !session.is_stored() || session.ids().parent.is_some() && engine.turn() == 0;
    let (having, down) = (servers_with_tools(tools, engine), engine.mcp_unavailable().clone());
    let is_missing = |name: &&String| {
        !having.contains(*name) || down.contains_key(*name) || services.mcp.outage(name).is_some()
    };
    let missing: BTreeSet<_> =
        tools.settings.agent.mcp.iter().flatten().filter(is_missing).cloned().collect();
    if is_new || missing.is_empty() {
        return None;
    }
    let (root, lease) = (session.ids().root.clone(), session.lease().clone());
    let mut offered: ToolList = engine.tools().iter().cloned().collect();
    Some(Box::pin(async move {
        let offers = join_all(missing.iter().map(|name| services.mcp.revive(name))).await;
        let mut found = FoundTools::default();
        for (server, offer) in missing.iter().zip(offers) {
            let outcome = match offer {
                Ok(offer) if having.contains(server) || offer.specs.is_empty() => {
                    Ok(Offer::default())
                }
                Ok(offer) => match save(&services, &root, &lease, &mut offered, &offer).await {
                    Ok(()) => Ok(offer),
                    Err(error) => Err(format!(
                        "the MCP server {server} is up, but its tools cannot join: {error}"
                    )),
                },
                Err(cause) => Err(cause),
            };
            let state =
                state_of(server, outcome.as_ref().err().cloned(), down.contains_key(server));
            found.inputs.extend(state.map(Input::Observed));
            let Ok(offer) = outcome else { continue };
            found.inputs.extend(offer.notices.into_iter().map(Input::Notice));
            found.inputs.extend(offer.warnings.into_iter().map(Input::Observed));
            found.tools.extend(offer.specs);
        }
        found
    }))
}

/// A call may have found its server gone or back.
pub(super) fn server_states(tools: &SessionTools, engine: &Engine) -> Vec<Observation> {
    let state = |server: &String| {
        let was_down = engine.mcp_unavailable().contains_key(server);
        state_of(server, tools.services.mcp.outage(server), was_down)
    };
    servers_with_tools(tools, engine).iter().flat_map(state).collect()
}

fn servers_with_tools(tools: &SessionTools, engine: &Engine) -> BTreeSet<String> {
    let targets = engine.tools().iter().filter_map(|tool| tools.settings.mcp.get(&tool.name));
    targets.map(|target| target.server.clone()).collect()
}

/// Checks the tools as a new session's are checked, and stores how to call them before the journal names them.
async fn save(
    services: &Services,
    root: &str,
    lease: &Lease,
    offered: &mut ToolList,
    offer: &Offer,
) -> Result<(), Error> {
    let _lock = services.locks.take(format!("update {root}")).await;
    let mut settings = Settings::load(&services.store, root).await?;
    settings.mcp.extend(offer.targets.clone());
    let all = settings.checked_tools(&Vec::from_iter(offered.iter().chain(&offer.specs)))?;
    settings.check()?;
    let change = Change::SaveSettings { session: root.to_owned(), settings: settings.to_json()? };
    services.store.write(Some(lease.clone()), vec![change]).await?;
    *offered = all;
    Ok(())
}
