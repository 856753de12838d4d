//! The configured agents, models, MCP servers and tools.

use std::sync::Arc;

use outboard::tools::{Definition, Toolbox};
use outboard::{Agent, McpServerInfo, ModelInfo, Page};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::app::App;
use crate::error::Result;
use crate::request::Paging;
use crate::response::Reply;

/// An agent of the config file.
#[derive(Serialize, JsonSchema)]
pub(super) struct NamedAgent {
    /// What a session's `agent` calls it.
    name: String,
    #[serde(flatten)]
    agent: Agent,
}

/// A tool's definition, as a model gets it.
#[derive(Serialize, JsonSchema)]
pub(super) struct Tool {
    /// What the model calls it.
    name: String,
    /// What it does, and when to use it.
    description: String,
    /// The JSON Schema of its input.
    #[schemars(with = "serde_json::Map<String, Value>")]
    input_schema: Value,
}

pub(super) async fn agents(app: Arc<App>, paging: Paging) -> Result<Reply<Page<NamedAgent>>> {
    let all = app.outboard.agents().into_iter().map(|(name, agent)| NamedAgent { name, agent });
    paging.page_of(all.collect(), |agent| &agent.name).map(Reply)
}

pub(super) async fn models(app: Arc<App>, paging: Paging) -> Result<Reply<Page<ModelInfo>>> {
    paging.page_of(app.outboard.models(), |model| &model.id).map(Reply)
}

pub(super) async fn mcp(app: Arc<App>, paging: Paging) -> Result<Reply<Page<McpServerInfo>>> {
    paging.page_of(app.outboard.mcp_servers().await, |server| &server.name).map(Reply)
}

pub(super) async fn tools(paging: Paging) -> Result<Reply<Page<Tool>>> {
    let all = Toolbox::all().definitions().into_iter().map(|tool| {
        let Definition { name, description, input_schema, .. } = tool;
        Tool { name, description, input_schema }
    });
    paging.page_of(all.collect(), |tool| &tool.name).map(Reply)
}
