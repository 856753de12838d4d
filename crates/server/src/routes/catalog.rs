//! What is configured and offered.

use outboard::tools::{Definition, Toolbox};
use outboard::{Agent, McpServerInfo, ModelInfo, Page};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::app::State;
use crate::error::Result;
use crate::reply::Reply;
use crate::request::{Paging, Query};

/// An agent of the config file.
#[derive(Serialize, JsonSchema)]
pub(super) struct NamedAgent {
    /// What a session's `agent` calls it.
    name: String,
    #[serde(flatten)]
    agent: Agent,
}

/// A tool as a model is told of it.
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

pub(super) async fn agents(
    app: State,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<NamedAgent>>> {
    let all = app.outboard.agents().into_iter().map(|(name, agent)| NamedAgent { name, agent });
    paging.of(all.collect(), |agent| &agent.name).map(Reply)
}

pub(super) async fn models(
    app: State,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<ModelInfo>>> {
    paging.of(app.outboard.models(), |model| &model.id).map(Reply)
}

pub(super) async fn mcp(
    app: State,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<McpServerInfo>>> {
    paging.of(app.outboard.mcp_servers().await, |server| &server.name).map(Reply)
}

pub(super) async fn tools(Query(paging): Query<Paging>) -> Result<Reply<Page<Tool>>> {
    let all = Toolbox::all().definitions().into_iter().map(
        |Definition { name, description, input_schema, .. }| Tool {
            name,
            description,
            input_schema,
        },
    );
    paging.of(all.collect(), |tool| &tool.name).map(Reply)
}
