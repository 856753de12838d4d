//! The configured MCP servers. To a session their tools are functions, found again by what it stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outboard_engine::{Notice, Observation};
use outboard_models::ToolSpec;
use outboard_sandbox::unstable::Secrets;
use outboard_tools::Definition;
use outboard_tools::unstable::mcp::{self, Listing, Server, Target};
use serde_json::Value;

use crate::images::fit_output;
use crate::tool::Safety;
use crate::{ClientTool, Error, ErrorCode, McpServerInfo, McpSettings, Tool, input};

const ASK_FOR_PART: &str =
    "To see more detail, ask the tool for a smaller part, if it can give one.";
/// Of one server's warnings. `outboard doctor` shows the rest.
const MAX_WARNINGS: usize = 5;

pub(crate) struct Servers(BTreeMap<String, Server>);

/// What the servers of an agent give a session.
#[derive(Default)]
pub(crate) struct Offer {
    pub specs: Vec<ToolSpec>,
    pub targets: BTreeMap<String, Target>,
    pub notices: Vec<Notice>,
    /// With the state of each server.
    pub warnings: Vec<Observation>,
}

impl Servers {
    pub(crate) fn new(
        configured: &BTreeMap<String, McpSettings>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let server = |(name, settings): (&String, &McpSettings)| {
            Ok((name.clone(), Server::new(name, settings.clone(), variable).map_err(from_mcp)?))
        };
        configured.iter().map(server).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secrets> {
        self.0.values().map(Server::secrets)
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Server, Error> {
        let known = self.0.keys().map(String::as_str);
        self.0.get(name).ok_or_else(|| input::unknown("MCP server in `mcp`", name, known))
    }

    pub(crate) async fn offer(&self, names: &[String]) -> Result<Offer, Error> {
        let names = BTreeSet::from_iter(names);
        let servers = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>, _>>()?;
        let listings = join_all(servers.iter().map(|server| server.list())).await;
        let mut offer = Offer::default();
        for ((name, server), listing) in names.into_iter().zip(servers).zip(listings) {
            let (words, error) = match listing {
                Ok(listing) => (offer.add(name, &listing), self.outage(name)),
                Err(mcp::Error::Unavailable(cause)) if !server.is_required() => {
                    let words = format!(
                        "The tools of {name} are missing for now, since {cause}. If the task needs them, tell the user."
                    );
                    (Some(words), Some(cause))
                }
                Err(error) => return Err(from_mcp(error)),
            };
            offer.notices.extend(words.map(|words| notice(name, &words)));
            offer.warnings.extend(state_of(name, error, false));
        }
        Ok(offer)
    }

    /// What a server offers, if it can be reached after a brief wait; else why not.
    pub(crate) async fn revive(&self, name: &str) -> Result<Offer, String> {
        let server = self.0.get(name).ok_or_else(|| unconfigured(name))?;
        let listing = server.revive().await.map_err(|error| error.to_string())?;
        let mut offer = Offer::default();
        let instructions = offer.add(name, &listing).unwrap_or_default();
        let words = format!("The tools of {name} are available now. {instructions}");
        offer.notices.push(notice(name, words.trim_end()));
        Ok(offer)
    }

    /// Why a server is known to be out of reach.
    pub(crate) fn outage(&self, name: &str) -> Option<String> {
        match self.0.get(name) {
            Some(server) => server.outage().map(|error| error.to_string()),
            None => Some(unconfigured(name)),
        }
    }

    /// `None` if its server has left the config.
    pub(crate) fn function(&self, target: &Target) -> Option<Tool> {
        let shared = Arc::new((self.0.get(&target.server)?.clone(), target.clone()));
        let function = move |_, input| {
            let shared = shared.clone();
            async move { fit_output(shared.0.call(&shared.1, input).await, ASK_FOR_PART).await }
                .boxed()
        };
        let name = target.tool.clone();
        let spec = ToolSpec { name, description: String::new(), input_schema: Value::Null };
        Some(Tool { spec: Arc::new(spec), safety: safety_of(target), function: Arc::new(function) })
    }

    pub(crate) async fn examine(&self) -> Vec<McpServerInfo> {
        let listings = join_all(self.0.values().map(Server::refresh)).await;
        let describe = |(name, listing): (&String, Result<Arc<Listing>, mcp::Error>)| {
            let error = listing.as_ref().err().map(ToString::to_string);
            let Listing { tools, warnings, .. } = Listing::clone(&listing.unwrap_or_default());
            let tools = tools.into_iter().map(|tool| tool.definition);
            let tools = tools.map(|it| ClientTool::new(it.name, it.description, it.input_schema));
            McpServerInfo::new(name.clone(), tools.collect(), warnings, error)
        };
        self.0.keys().zip(listings).map(describe).collect()
    }

    pub(crate) async fn close(&self) {
        join_all(self.0.values().map(Server::close)).await;
    }
}

impl Offer {
    /// Returns what the model should be told of the server.
    fn add(&mut self, server: &str, listing: &Listing) -> Option<String> {
        for mcp::Tool { definition, target, .. } in listing.tools.iter().cloned() {
            self.targets.insert(definition.name.clone(), target);
            let Definition { name, description, input_schema, .. } = definition;
            self.specs.push(ToolSpec { name, description, input_schema });
        }
        if !listing.warnings.is_empty() {
            let mut problems =
                listing.warnings[..listing.warnings.len().min(MAX_WARNINGS)].to_vec();
            if let more @ 1.. = listing.warnings.len() - problems.len() {
                problems.push(format!("`outboard doctor` names {more} more problems"));
            }
            let message = format!("The MCP server {server}: {}.", problems.join("; "));
            self.warnings.push(warning("mcp_incomplete", &message));
        }
        let instructions = listing.instructions.as_ref()?;
        Some(format!("The server of the {server}__ tools says this about them: {instructions}"))
    }
}

/// What to journal of a server that is up, or down with this `error`. The start of an outage is also warned of.
pub(crate) fn state_of(
    server: &str,
    error: Option<String>,
    was_down: bool,
) -> impl Iterator<Item = Observation> + use<> {
    let outage = error.as_ref().filter(|_| !was_down).map(|cause| {
        tracing::warn!(server, "a session lacks the tools of an MCP server: {cause}");
        let message =
            format!("This session lacks some tools for now: {cause}. Each turn tries again.");
        warning("mcp_unavailable", &message)
    });
    [Observation::McpState { server: server.to_owned(), error }].into_iter().chain(outage)
}

fn warning(code: &str, message: &str) -> Observation {
    Observation::Warning { code: code.into(), message: message.replace("</notice>", "") }
}

/// It takes the place of the last one about that server.
fn notice(server: &str, words: &str) -> Notice {
    let text = format!("<notice>{}</notice>", words.replace("</notice>", ""));
    Notice { key: Some(format!("mcp {server}")), text, standing: true }
}

fn unconfigured(server: &str) -> String {
    format!("the MCP server {server} is no longer in the config")
}

pub(crate) fn safety_of(target: &Target) -> Safety {
    match target.safety {
        mcp::Safety::ReadOnly => Safety::ReadOnly,
        mcp::Safety::Repeatable => Safety::Repeatable,
        _ => Safety::Once,
    }
}

fn from_mcp(error: mcp::Error) -> Error {
    match error {
        mcp::Error::Settings(message) => Error::invalid(message),
        error => Error::from_code(ErrorCode::McpUnavailable, error.to_string()),
    }
}
