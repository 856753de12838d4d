//! The settings of providers and models.

use std::num::NonZeroU32;
use std::path::PathBuf;

use outboard_api::Error;
use outboard_models::{self as models, Api, FactOverrides, KeyCommand, ProviderConfig};
use serde::Deserialize;

/// A provider of your own, or changes to a preset: `[providers.NAME]` in the config file.
///
/// The constructors cover the usual cases. For every field, deserialize it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ProviderSettings(pub(crate) ProviderConfig);

impl ProviderSettings {
    /// A server of Anthropic's Messages API. The URL has no `/v1`.
    pub fn messages(base_url: impl Into<String>) -> Self {
        Self::at(Api::Messages, base_url)
    }

    /// A server of OpenAI's Responses API. The URL ends in `/v1`.
    pub fn responses(base_url: impl Into<String>) -> Self {
        Self::at(Api::Responses, base_url)
    }

    /// A server of Chat Completions. The URL ends in `/v1`.
    pub fn chat(base_url: impl Into<String>) -> Self {
        Self::at(Api::Chat, base_url)
    }

    /// A server of the Gemini API.
    pub fn gemini(base_url: impl Into<String>) -> Self {
        Self::at(Api::Gemini, base_url)
    }

    /// Names the variable that holds the key.
    #[must_use]
    pub fn key_variable(self, name: impl Into<String>) -> Self {
        Self(ProviderConfig { key_variable: Some(name.into()), ..self.0 })
    }

    /// Caps the requests that a backend has open to it; 0 for no cap.
    #[must_use]
    pub fn max_concurrent(self, requests: u32) -> Self {
        Self(ProviderConfig { max_concurrent: NonZeroU32::new(requests), ..self.0 })
    }

    /// Gets the key from what this program prints, and again when that key is old or refused.
    #[must_use]
    pub fn key_command(self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let command = KeyCommand::Words(words.into_iter().map(Into::into).collect());
        Self(ProviderConfig { key_command: Some(command), ..self.0 })
    }

    /// Sets the folder in which the key's command runs; `/` by default.
    #[must_use]
    pub fn key_command_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self(ProviderConfig { key_command_dir: Some(dir.into()), ..self.0 })
    }

    /// Sets how long a key from the command is used; 300 by default.
    #[must_use]
    pub fn key_ttl_seconds(self, seconds: u32) -> Self {
        Self(ProviderConfig { key_ttl_seconds: NonZeroU32::new(seconds.max(1)), ..self.0 })
    }

    /// Adds a header to each request. In its value, `${NAME}` stands for a variable.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.0.insert(name.into(), value.into());
        self
    }

    fn at(api: Api, base_url: impl Into<String>) -> Self {
        let (api, base_url) = (Some(api), Some(base_url.into()));
        Self(ProviderConfig { api, base_url, ..ProviderConfig::default() })
    }
}

/// Corrections to the catalog: `[models."provider/id"]` in the config file.
///
/// The methods cover the usual cases. For every field, deserialize it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ModelSettings(pub(crate) FactOverrides);

impl ModelSettings {
    /// Starts from the facts of this model in the catalog, for a deployment with a name of its own.
    #[must_use]
    pub fn like(self, id: impl Into<String>) -> Self {
        Self(FactOverrides { like: Some(id.into()), ..self.0 })
    }

    /// Sets the tokens of input and output together.
    #[must_use]
    pub fn context_window(self, tokens: u32) -> Self {
        Self(FactOverrides { context_window: NonZeroU32::new(tokens), ..self.0 })
    }

    /// Sets the tokens of one reply.
    #[must_use]
    pub fn max_output(self, tokens: u32) -> Self {
        Self(FactOverrides { max_output: NonZeroU32::new(tokens), ..self.0 })
    }

    /// Sets the prices, in US dollars per million tokens.
    #[must_use]
    pub fn prices(self, input: f64, output: f64) -> Self {
        let prices = models::Prices { input, output, ..Default::default() };
        Self(FactOverrides { prices: Some(prices), ..self.0 })
    }

    /// Prices are journaled, and one that no file could hold would make the journal unreadable.
    pub(crate) fn check(&self, name: &str) -> Result<(), Error> {
        self.0.check().map_err(|problem| Error::invalid(format!("{name}: {problem}")))?;
        let mut prices = self.0.prices.iter().flat_map(|prices| [prices.input, prices.output]);
        if prices.all(|price| price.is_finite() && price >= 0.0) {
            return Ok(());
        }
        Err(Error::invalid(format!("the `prices` of {name} must be numbers of dollars, 0 or more")))
    }
}
