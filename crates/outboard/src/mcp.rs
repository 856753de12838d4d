//! The configured MCP servers. To a session their tools are functions, found again by what it stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outboard_engine::{Notice, Observation};
use outboard_models::ToolSpec;
use outboard_sandbox::unstable::Secrets;
use outboard_tools::unstable::mcp::{self, Listing, Server, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runtime::fit_output;
use crate::tool::Safety;
use crate::{ClientTool, Error, ErrorKind, McpSettings, Tool, input};

const ASK_FOR_PART: &str =
    "To see more detail, ask the tool for a smaller part, if it can give one.";
/// Of one server's warnings. `outboard doctor` shows the rest.
const MAX_WARNINGS: usize = 5;

/// How an MCP server is doing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct McpServerInfo {
    /// What an agent's `mcp` calls it.
    pub name: String,
    /// Its tools, as the model of a new session would see them.
    pub tools: Vec<ClientTool>,
    /// What is amiss, though it can be used.
    pub warnings: Vec<String>,
    /// Why it can't be used now.
    pub error: Option<String>,
}

pub(crate) struct Servers(BTreeMap<String, Server>);

/// What the servers of an agent give a new session, for life.
#[derive(Default)]
pub(crate) struct Offer {
    pub specs: Vec<ToolSpec>,
    pub targets: BTreeMap<String, Target>,
    pub notices: Vec<Notice>,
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
            let words = match listing {
                Ok(listing) => offer.add(name, &listing),
                Err(mcp::Error::Unavailable(cause)) if !server.is_required() => {
                    tracing::info!("a new session lacks some tools: {cause}");
                    offer.warn(
                        "mcp_unavailable",
                        &format!("This session lacks some tools: {cause}."),
                    );
                    Some(format!(
                        "The tools of {name} are missing from this session, since {cause}. \
                         If the task needs them, tell the user."
                    ))
                }
                Err(error) => return Err(from_mcp(error)),
            };
            offer.notices.extend(words.map(|words| Notice {
                key: Some(format!("mcp {name}")),
                text: format!("<notice>{}</notice>", words.replace("</notice>", "")),
                standing: true,
            }));
        }
        Ok(offer)
    }

    /// `None` if its server has left the config.
    pub(crate) fn function(&self, target: &Target) -> Option<Tool> {
        let shared = Arc::new((self.0.get(&target.server)?.clone(), target.clone()));
        let function = move |_, input| {
            let shared = shared.clone();
            async move { fit_output(shared.0.call(&shared.1, input).await, ASK_FOR_PART).await }
                .boxed()
        };
        let spec = ToolSpec {
            name: target.tool.clone(),
            description: String::new(),
            input_schema: Value::Null,
        };
        Some(Tool { spec: Arc::new(spec), safety: safety_of(target), function: Arc::new(function) })
    }

    pub(crate) async fn examine(&self) -> Vec<McpServerInfo> {
        let listings = join_all(self.0.values().map(Server::refresh)).await;
        let describe = |(name, listing): (&String, Result<Arc<Listing>, mcp::Error>)| {
            let error = listing.as_ref().err().map(ToString::to_string);
            let Listing { tools, warnings, .. } = Listing::clone(&listing.unwrap_or_default());
            let tools = tools.into_iter().map(|tool| tool.definition);
            let tools = tools.map(|it| ClientTool::new(it.name, it.description, it.input_schema));
            McpServerInfo { name: name.clone(), tools: tools.collect(), warnings, error }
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
            self.specs.push(ToolSpec {
                name: definition.name,
                description: definition.description,
                input_schema: definition.input_schema,
            });
        }
        if !listing.warnings.is_empty() {
            let mut problems =
                listing.warnings[..listing.warnings.len().min(MAX_WARNINGS)].to_vec();
            if let more @ 1.. = listing.warnings.len() - problems.len() {
                problems.push(format!("`outboard doctor` names {more} more problems"));
            }
            self.warn(
                "mcp_incomplete",
                &format!("The MCP server {server}: {}.", problems.join("; ")),
            );
        }
        let instructions = listing.instructions.as_ref()?;
        Some(format!("The server of the {server}__ tools says this about them: {instructions}"))
    }

    fn warn(&mut self, code: &str, message: &str) {
        let message = message.replace("</notice>", "");
        self.warnings.push(Observation::Warning { code: code.into(), message });
    }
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
        error => Error::new(ErrorKind::Dependency, "mcp_unavailable", error.to_string()),
    }
}
