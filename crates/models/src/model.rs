use serde::{Deserialize, Serialize};

use crate::{Cloud, FactOverrides, Facts, Usage, catalog};

/// A resolved model: all that shapes its requests, but no key and no URL, so it can be journaled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// The name of its [`Provider`](crate::Provider).
    pub provider: String,
    /// The provider's id for it.
    pub id: String,
    pub api: Api,
    pub facts: Facts,
    #[serde(default)]
    pub dialect: Dialect,
    /// The name of the variable that holds the key, for error messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_variable: Option<String>,
}

impl Model {
    /// `provider/id`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    /// The day, as `2026-12-15`, on which its provider stops serving it, if the catalog has one.
    pub fn ends(&self) -> Option<String> {
        catalog::end_date(&self.provider, &self.id)
    }

    /// What one request cost, in billionths of a dollar; `None` if the prices are unknown.
    ///
    /// Prices can depend on the size of the prompt, so add up costs, not usages.
    pub fn cost(&self, usage: &Usage) -> Option<u64> {
        self.facts.prices.as_ref().map(|prices| prices.cost(usage))
    }

    /// This model with an operator's corrections.
    #[must_use]
    pub fn with_overrides(mut self, overrides: &FactOverrides) -> Self {
        overrides.apply(&mut self.facts);
        self
    }
}

/// A wire protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
    /// Chat Completions.
    #[default]
    Chat,
    /// Google's Gemini API.
    Gemini,
}

/// How a provider departs from its API. The default departs in nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    pub flavor: Flavor,
    /// The cloud that serves the model, at paths of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Cloud>,
    /// Messages: the `anthropic-version` header. Gemini: the path's first segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Send neither cache marks nor a cache key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_cache_hints: bool,
    /// Put a short assistant message before a user message that would not follow one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub alternate_roles: bool,
    /// Messages: have the provider drop reasoning that no longer matches the history, instead of refusing the request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drop_stale_reasoning: bool,
}

/// The hosts of Chat Completions that need more than the portable form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    /// What every server takes.
    #[default]
    Plain,
    /// `max_completion_tokens` and `prompt_cache_key`.
    OpenAi,
    /// `reasoning.effort`, and cache marks for Claude.
    OpenRouter,
    /// `thinking`, and `reasoning_content` on every assistant message.
    DeepSeek,
    /// A thought signature on the first call of each message.
    Gemini,
    /// Call ids of nine characters, alternating roles and no `stream_options`.
    Mistral,
    /// The portable form, from a server that has to be asked for its context window.
    Ollama,
}
