//! The configured MCP servers. To a session their tools are functions, found again by what it stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outboard_engine::Notice;
use outboard_models::{ToolResult, ToolSpec};
use outboard_tools::unstable::mcp::{self, Listing, Server, Target};
use outboard_tools::{ToolOutput, clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runtime::fit_image;
use crate::tool::Safety;
use crate::{ClientTool, Error, ErrorKind, McpSettings, Tool, input};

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
                    tracing::warn!("a new session lacks some tools: {cause}");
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
            async move { result_of(shared.0.call(&shared.1, input).await).await }.boxed()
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
        let instructions = listing.instructions.as_ref()?;
        Some(format!("The server of the {server}__ tools says this about them: {instructions}"))
    }
}

pub(crate) fn safety_of(target: &Target) -> Safety {
    match target.safety {
        mcp::Safety::ReadOnly => Safety::ReadOnly,
        mcp::Safety::Repeatable => Safety::Repeatable,
        _ => Safety::Once,
    }
}

/// A bad image does not fail the call, which has had its effect.
async fn result_of(ToolOutput { mut text, is_error, images: files, .. }: ToolOutput) -> ToolResult {
    let mut images = Vec::new();
    for (number, file) in (1..).zip(files) {
        match fit_image(file).await {
            Ok(image) => images.push(image),
            Err(problem) => text += &format!("\n[Image {number} cannot be shown: {problem}]"),
        }
    }
    ToolResult { output: clip(text), is_error, images, attachments: Vec::new() }
}

fn from_mcp(error: mcp::Error) -> Error {
    match error {
        mcp::Error::Settings(message) => Error::invalid(message),
        error => Error::new(ErrorKind::Dependency, "mcp_unavailable", error.to_string()),
    }
}
