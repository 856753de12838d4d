use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{Api, Dialect, Effort, FactOverrides, Flavor, Model, Thinking, catalog};

/// A service that serves models. It holds the names of variables, never a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// The part before the slash in `provider/id`.
    pub name: String,
    /// What it speaks.
    pub api: Api,
    /// [`Request::path`](crate::Request::path) is appended to this. `None` if only `url_variable` can supply it.
    pub base_url: Option<String>,
    /// The variable that replaces `base_url`.
    pub url_variable: Option<String>,
    /// The variable that holds the key.
    pub key_variable: Option<String>,
    /// Whether requests are pointless without a key.
    pub key_required: bool,
    /// The header that carries the key, if not the API's usual one.
    pub key_header: Option<String>,
    /// The id of the model to use when none is named.
    pub default_model: Option<String>,
    /// The most requests that one backend may have open to it.
    pub max_concurrent: Option<NonZeroU32>,
    /// How it departs from its API.
    pub dialect: Dialect,
    /// Facts of its models that the catalog lacks.
    pub defaults: FactOverrides,
}

/// The built-in providers, in the order to prefer them when several have a key.
pub fn presets() -> Vec<Provider> {
    let hosted = |name, api, url: &str, key: &str, model: &str| Provider {
        key_variable: Some(key.into()),
        key_required: true,
        default_model: Some(model.into()),
        ..Provider::new(name, api, url)
    };
    let google = "https://generativelanguage.googleapis.com";
    vec![
        Provider {
            url_variable: Some("ANTHROPIC_BASE_URL".into()),
            ..hosted(
                "anthropic",
                Api::Messages,
                "https://api.anthropic.com",
                "ANTHROPIC_API_KEY",
                "claude-opus-5-6",
            )
        },
        Provider {
            url_variable: Some("OPENAI_BASE_URL".into()),
            ..hosted(
                "openai",
                Api::Responses,
                "https://api.openai.com/v1",
                "OPENAI_API_KEY",
                "gpt-6.2-sol",
            )
        },
        Provider {
            url_variable: Some("GOOGLE_GEMINI_BASE_URL".into()),
            ..hosted("google", Api::Gemini, google, "GEMINI_API_KEY", "gemini-4-argon")
        },
        hosted(
            "openrouter",
            Api::Chat,
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            "anthropic/claude-opus-5.5",
        ),
        Provider {
            defaults: FactOverrides { vision: Some(false), ..FactOverrides::default() },
            ..hosted(
                "deepseek",
                Api::Chat,
                "https://api.deepseek.com",
                "DEEPSEEK_API_KEY",
                "deepseek-v4-pro",
            )
        },
        Provider {
            base_url: None,
            url_variable: Some("OUTBOARD_COMPAT_BASE_URL".into()),
            key_variable: Some("OUTBOARD_COMPAT_API_KEY".into()),
            ..Provider::new("compat", Api::Chat, "")
        },
        Provider {
            // Ollama may cut a long prompt without an error, so compact early.
            defaults: FactOverrides {
                context_window: 32_768.try_into().ok(),
                ..FactOverrides::default()
            },
            ..Provider::new("ollama", Api::Chat, "http://127.0.0.1:11434/v1")
        },
    ]
}

impl Provider {
    /// A provider at `base_url` that needs no key.
    pub fn new(name: &str, api: Api, base_url: &str) -> Self {
        Self {
            name: name.into(),
            api,
            base_url: Some(base_url.trim_end_matches('/').into()),
            url_variable: None,
            key_variable: None,
            key_required: false,
            key_header: None,
            default_model: None,
            max_concurrent: None,
            dialect: Dialect { flavor: flavor_at(base_url), ..Dialect::default() },
            defaults: FactOverrides::default(),
        }
    }

    /// Resolves any id. One that the catalog lacks gets careful defaults and no prices.
    pub fn model(&self, id: &str) -> Model {
        let mut facts = catalog::find(&self.name, id).unwrap_or_else(|| {
            let mut facts = catalog::guess(id);
            self.defaults.apply(&mut facts);
            facts
        });
        if facts.thinking == Thinking::BetweenTools && self.api != Api::Messages {
            // Only Messages has a word for it, and gateways refuse `none` for these models.
            facts.efforts.retain(|&level| level != Effort::None);
        }
        let mut dialect = self.dialect.clone();
        if dialect.flavor == Flavor::Plain {
            dialect.flavor = flavor_at(self.base_url.as_deref().unwrap_or_default());
        }
        let key_variable = self.key_variable.clone();
        Model {
            provider: self.name.clone(),
            id: id.into(),
            api: self.api,
            facts,
            dialect,
            key_variable,
        }
    }

    /// Its models in the catalog.
    pub fn models(&self) -> Vec<Model> {
        catalog::ids(&self.name).map(|id| self.model(id)).collect()
    }

    /// The name and value of the header that carries `key`.
    pub fn auth_header(&self, key: &str) -> (String, String) {
        let usual = match self.api {
            Api::Messages => "x-api-key",
            Api::Gemini => "x-goog-api-key",
            Api::Responses | Api::Chat => "authorization",
        };
        let name = self.key_header.as_deref().unwrap_or(usual).to_ascii_lowercase();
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
        _ => Flavor::Plain,
    }
}

/// `[providers.NAME]` in the config file: a new provider, or changes to the preset of that name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    /// Chat Completions by default.
    pub api: Option<Api>,
    /// See [`Provider::base_url`].
    pub base_url: Option<String>,
    /// See [`Provider::url_variable`].
    pub url_variable: Option<String>,
    /// Naming a variable makes the key required.
    pub key_variable: Option<String>,
    /// See [`Provider::key_required`].
    pub key_required: Option<bool>,
    /// `authorization` sends `Bearer KEY`; any other header sends the key alone.
    pub key_header: Option<String>,
    /// See [`Provider::default_model`].
    pub default_model: Option<String>,
    /// See [`Provider::max_concurrent`].
    pub max_concurrent: Option<NonZeroU32>,
    /// See [`Dialect::flavor`].
    pub flavor: Option<Flavor>,
    /// See [`Dialect::version`].
    pub version: Option<String>,
    /// `false` sends neither cache marks nor a cache key.
    pub cache_hints: Option<bool>,
    /// See [`Dialect::alternate_roles`].
    pub alternate_roles: Option<bool>,
    /// See [`Dialect::drop_stale_reasoning`].
    pub drop_stale_reasoning: Option<bool>,
    /// See [`Provider::defaults`].
    pub defaults: Option<FactOverrides>,
}

impl ProviderConfig {
    /// Checks the settings and makes the provider called `name`.
    pub fn resolve(&self, name: &str) -> Result<Provider, ProviderError> {
        let mut provider = presets()
            .into_iter()
            .find(|preset| preset.name == name)
            .unwrap_or_else(|| Provider { base_url: None, ..Provider::new(name, Api::Chat, "") });
        let config = self.clone();
        provider.api = config.api.unwrap_or(provider.api);
        provider.base_url =
            config.base_url.map(|url| url.trim_end_matches('/').into()).or(provider.base_url);
        provider.url_variable = config.url_variable.or(provider.url_variable);
        provider.key_required =
            config.key_required.unwrap_or(provider.key_required || config.key_variable.is_some());
        provider.key_variable = config.key_variable.or(provider.key_variable);
        provider.key_header = config.key_header;
        provider.default_model = config.default_model.or(provider.default_model);
        provider.max_concurrent = config.max_concurrent;
        let set = config.defaults.unwrap_or_default();
        provider.defaults = FactOverrides {
            context_window: set.context_window.or(provider.defaults.context_window),
            max_output: set.max_output.or(provider.defaults.max_output),
            vision: set.vision.or(provider.defaults.vision),
            thinking: set.thinking.or(provider.defaults.thinking),
            efforts: set.efforts.or(provider.defaults.efforts),
            prices: set.prices.or(provider.defaults.prices),
        };
        provider.dialect = Dialect {
            flavor: config.flavor.unwrap_or(provider.dialect.flavor),
            version: config.version,
            no_cache_hints: config.cache_hints == Some(false),
            alternate_roles: config.alternate_roles == Some(true),
            drop_stale_reasoning: config.drop_stale_reasoning == Some(true),
        };
        match self.problem(&provider) {
            Some(problem) => Err(ProviderError { name: name.into(), problem }),
            None => Ok(provider),
        }
    }

    /// Values are not quoted, since a key pasted into the wrong field must not reach a log.
    fn problem(&self, provider: &Provider) -> Option<&'static str> {
        let made_of = |text: &str, others: &str| {
            !text.is_empty()
                && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let bad = |field: &Option<String>, others| {
            field.as_ref().is_some_and(|text| !made_of(text, others))
        };
        let is_url = |url: &String| url.starts_with("https://") || url.starts_with("http://");
        let api = provider.api;
        let checks = [
            (
                !made_of(&provider.name, "_-."),
                "a provider's name may hold only letters, digits, `_`, `-` and `.`",
            ),
            (
                provider.base_url.is_none() && provider.url_variable.is_none(),
                "set `base_url` or `url_variable`",
            ),
            (
                !provider.base_url.iter().all(is_url),
                "`base_url` must start with https:// or http://",
            ),
            (
                bad(&self.url_variable, "_"),
                "`url_variable` must be the name of an environment variable",
            ),
            (
                bad(&self.key_variable, "_"),
                "`key_variable` must be the name of an environment variable, not the key",
            ),
            (
                provider.key_required && provider.key_variable.is_none(),
                "`key_required` needs `key_variable`",
            ),
            (
                bad(&self.key_header, "_-"),
                "`key_header` must be the name of a header, such as authorization or api-key",
            ),
            (bad(&self.version, "_-."), "`version` must look like 2023-06-01 or v1beta"),
            (
                self.version.is_some() && !matches!(api, Api::Messages | Api::Gemini),
                "`version` needs `api` to be messages or gemini",
            ),
            (self.flavor.is_some() && api != Api::Chat, "`flavor` needs `api` to be chat"),
            (
                provider.dialect.drop_stale_reasoning && api != Api::Messages,
                "`drop_stale_reasoning` needs `api` to be messages",
            ),
        ];
        checks.into_iter().find_map(|(failed, problem)| failed.then_some(problem))
    }
}

/// A [`ProviderConfig`] that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("[providers.{}]: {problem}", name.escape_debug())]
pub struct ProviderError {
    name: String,
    problem: &'static str,
}
