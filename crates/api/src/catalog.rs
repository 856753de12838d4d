//! The models and MCP servers that a backend offers.

use serde::{Deserialize, Serialize};

use crate::{ClientTool, Effort};

/// A model, as the catalog and the config describe it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ModelInfo {
    /// `provider/id`.
    pub id: String,
    /// Whether this backend has its provider's address and key, and the model has not ended.
    pub available: bool,
    /// The day on which its provider stops serving it, such as `2026-12-15`, if one is announced.
    pub ends: Option<String>,
    /// Tokens of input and output together.
    pub context_window: u32,
    /// Tokens of one reply.
    pub max_output: u32,
    /// Whether it takes images.
    pub vision: bool,
    /// The levels of effort that it has.
    #[serde(deserialize_with = "crate::json::lenient")]
    pub efforts: Vec<Effort>,
    /// For prompts of ordinary length, if known.
    pub prices: Option<Prices>,
}

/// US dollars per million tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Prices {
    /// Input that is neither read from the cache nor written to it.
    pub input: f64,
    /// Output, reasoning included.
    pub output: f64,
    /// Input read from the cache.
    pub cache_read: f64,
    /// Input written to the cache.
    pub cache_write: f64,
}

/// An MCP server's tools and status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct McpServerInfo {
    /// What an agent's `mcp` calls it.
    pub name: String,
    /// Its tools, as the model of a new session would see them.
    #[serde(deserialize_with = "crate::json::lenient")]
    pub tools: Vec<ClientTool>,
    /// Problems that do not prevent its use.
    pub warnings: Vec<String>,
    /// Why it can't be used now.
    pub error: Option<String>,
}
