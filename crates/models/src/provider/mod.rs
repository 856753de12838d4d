mod config;
mod presets;

use std::num::NonZeroU32;

pub use self::config::{Headers, KeyCommand, ProviderConfig, ProviderError};
pub use self::presets::presets;
use crate::{
    Api, Cloud, Dialect, Effort, FactOverrides, Flavor, Model, Thinking, Variables, catalog,
};

/// Bedrock refuses the newer version for its older models.
const BEDROCK_VERSION: &str = "2023-06-01";

/// A service that serves models. It holds the names of variables, never a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provider {
    /// The part before the slash in `provider/id`.
    pub name: String,
    /// For a cloud, the API of the models whose ids imply no other.
    pub api: Api,
    /// See [`Self::address`]. `None` if only variables can supply it.
    pub base_url: Option<String>,
    /// The variable that replaces `base_url`.
    pub url_variable: Option<String>,
    /// The variable that holds the key.
    pub key_variable: Option<String>,
    /// The command that prints a key, which is then used in place of the variable.
    pub key_command: Option<KeyCommand>,
    pub headers: Headers,
    /// Whether it refuses requests without a key.
    pub key_required: bool,
    /// The header that carries the key, if not the API's usual one.
    pub key_header: Option<String>,
    /// The id of the model to use when none is named.
    pub default_model: Option<String>,
    /// The most requests that one backend may have open to it.
    pub max_concurrent: Option<NonZeroU32>,
    pub dialect: Dialect,
    /// Facts of its models that the catalog lacks.
    pub defaults: FactOverrides,
}

impl Provider {
    /// A provider at `base_url` that needs no key.
    pub fn new(name: &str, api: Api, base_url: &str) -> Self {
        Self {
            name: name.into(),
            api,
            base_url: Some(base_url.trim_end_matches('/').into()),

            dialect: Dialect { flavor: flavor_at(base_url), ..Dialect::default() },
            ..Self::default()
        }
    }

    /// Resolves any id. One that the catalog lacks gets careful defaults and no prices.
    pub fn model(&self, id: &str) -> Model {
        let mut facts = catalog::find(&self.name, id).unwrap_or_else(|| {
            let mut facts = catalog::guess(id);
            self.defaults.apply(&mut facts);
            facts
        });
        let mut dialect = Dialect { flavor: self.flavor(), ..self.dialect.clone() };
        let api = dialect.cloud.and_then(|cloud| cloud.api_for(id)).unwrap_or(self.api);
        if dialect.cloud == Some(Cloud::Bedrock) {
            dialect.version.get_or_insert_with(|| BEDROCK_VERSION.into());
        }
        if facts.thinking == Thinking::BetweenTools && api != Api::Messages {
            // Only Messages has a word for it, and gateways refuse `none` for these models.
            facts.efforts.retain(|&level| level != Effort::None);
        }
        let key_variable = match self.key_command {
            Some(_) => Some(format!("the output of `key_command` under [providers.{}]", self.name)),
            None => self.key_variable.clone(),
        };
        Model { provider: self.name.clone(), id: id.into(), api, facts, dialect, key_variable }
    }

    /// The URL to which [`Request::path`](crate::Request::path) is appended, or what to set so that there is one.
    pub fn address(&self, variable: Variables) -> Result<String, String> {
        let url = self.url_variable.as_deref().and_then(variable).or(self.base_url.clone());
        match self.dialect.cloud {
            // Only Foundry's clients make an address of a resource's name.
            Some(cloud) if url.is_some() || (cloud, self.api) != (Cloud::Azure, Api::Responses) => {
                cloud.address(url.as_deref(), variable)
            }
            _ => url.ok_or_else(|| self.url_variable.as_deref().unwrap_or("its `base_url`").into()),
        }
    }

    /// Its variant of Chat Completions: as set, or else as its address shows.
    pub fn flavor(&self) -> Flavor {
        match self.dialect.flavor {
            Flavor::Plain => flavor_at(self.base_url.as_deref().unwrap_or_default()),
            flavor => flavor,
        }
    }

    /// Its models in the catalog.
    pub fn models(&self) -> Vec<Model> {
        catalog::ids(&self.name).map(|id| self.model(id)).collect()
    }

    /// The name and value of the header that carries `key` in a request of `api`.
    pub fn auth_header(&self, api: Api, key: &str) -> (String, String) {
        let usual = match api {
            Api::Messages => "x-api-key",
            Api::Gemini => "x-goog-api-key",
            Api::Responses | Api::Chat => "authorization",
        };
        let is_token = self.key_command.is_some();
        let clouds = self.dialect.cloud.and_then(|cloud| cloud.key_header(api, is_token));
        let name = self.key_header.as_deref().or(clouds).unwrap_or(usual).to_ascii_lowercase();
        let value = if name == "authorization" { format!("Bearer {key}") } else { key.into() };
        (name, value)
    }
}

fn flavor_at(url: &str) -> Flavor {
    match url.split('/').nth(2).unwrap_or_default() {
        "api.openai.com" => Flavor::OpenAi,
        "openrouter.ai" => Flavor::OpenRouter,
        "api.deepseek.com" => Flavor::DeepSeek,
        "generativelanguage.googleapis.com" => Flavor::Gemini,
        "api.mistral.ai" => Flavor::Mistral,
        host if host.ends_with(":11434") => Flavor::Ollama,
        _ => Flavor::Plain,
    }
}
