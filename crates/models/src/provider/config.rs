//! A provider's settings.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::{Provider, presets};
use crate::{Api, Dialect, FactOverrides, Flavor};

/// The client sets these, and another value would break the request or make its answer unreadable.
const RESERVED_HEADERS: [&str; 6] = [
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
];

/// `[providers.NAME]` in the config file: a new provider, or changes to the preset of that name.
///
/// [`Provider`] and [`Dialect`] describe the fields.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    /// The built-in provider to start from; by default the one of the same name, if any.
    pub preset: Option<String>,
    /// Chat Completions by default.
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub url_variable: Option<String>,
    /// Naming a variable makes the key required.
    pub key_variable: Option<String>,
    pub key_command: Option<KeyCommand>,
    /// Where `key_command` runs.
    #[serde(skip)]
    pub key_command_dir: Option<PathBuf>,
    /// How long a key from `key_command` is used.
    pub key_ttl_seconds: Option<NonZeroU32>,
    pub headers: Headers,
    pub key_required: Option<bool>,
    /// `authorization` sends `Bearer KEY`; any other header sends the key alone.
    pub key_header: Option<String>,
    pub default_model: Option<String>,
    pub max_concurrent: Option<NonZeroU32>,
    pub flavor: Option<Flavor>,
    pub version: Option<String>,
    /// `false` sends neither cache marks nor a cache key.
    pub cache_hints: Option<bool>,
    pub alternate_roles: Option<bool>,
    pub drop_stale_reasoning: Option<bool>,
    pub defaults: Option<FactOverrides>,
}

impl ProviderConfig {
    /// Checks the settings and makes the provider called `name`.
    pub fn resolve(&self, name: &str) -> Result<Provider, ProviderError> {
        let refuse = |problem| ProviderError { name: name.into(), problem };
        let mut provider = match self.preset(name) {
            Some(preset) => Provider { name: name.into(), ..preset },
            None if self.preset.is_some() => {
                return Err(refuse("`preset` must be a built-in provider's name, such as vertex"));
            }
            None => Provider { name: name.into(), ..Provider::default() },
        };
        if provider.name != self.preset.as_deref().unwrap_or(name) && self.base_url.is_some() {
            // The variable is for the preset itself.
            provider.url_variable = None;
        }
        let config = self.clone();
        provider.api = config.api.unwrap_or(provider.api);
        provider.base_url =
            config.base_url.map(|url| url.trim_end_matches('/').into()).or(provider.base_url);
        provider.url_variable = config.url_variable.or(provider.url_variable);
        provider.key_required =
            config.key_required.unwrap_or(provider.key_required || config.key_variable.is_some());
        provider.key_variable = config.key_variable.or(provider.key_variable);
        (provider.key_command, provider.headers) = (config.key_command, config.headers);
        provider.key_header = config.key_header;
        provider.default_model = config.default_model.or(provider.default_model);
        provider.max_concurrent = config.max_concurrent;
        let set = config.defaults.unwrap_or_default();
        provider.defaults = FactOverrides {
            like: set.like,
            context_window: set.context_window.or(provider.defaults.context_window),
            max_output: set.max_output.or(provider.defaults.max_output),
            vision: set.vision.or(provider.defaults.vision),
            thinking: set.thinking.or(provider.defaults.thinking),
            efforts: set.efforts.or(provider.defaults.efforts),
            prices: set.prices.or(provider.defaults.prices),
        };
        provider.dialect = Dialect {
            flavor: config.flavor.unwrap_or(provider.dialect.flavor),
            cloud: provider.dialect.cloud,
            version: config.version,
            no_cache_hints: config.cache_hints == Some(false),
            alternate_roles: config.alternate_roles == Some(true),
            drop_stale_reasoning: config.drop_stale_reasoning == Some(true),
        };
        self.problem(&provider).map_or(Ok(provider), |problem| Err(refuse(problem)))
    }

    /// A cloud's name on settings that describe a server in full is just a name: the cloud's paths would not fit.
    fn preset(&self, name: &str) -> Option<Provider> {
        let wanted = self.preset.as_deref().unwrap_or(name);
        let is_complete = self.preset.is_none()
            && (self.base_url.is_some() || self.url_variable.is_some())
            && (self.api.is_some() || self.key_variable.is_some());
        let preset = presets().into_iter().find(|preset| preset.name == wanted)?;
        (preset.dialect.cloud.is_none() || !is_complete).then_some(preset)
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
        let (api, headers) = (provider.api, &self.headers.0);
        let is_reserved = |name: &String| RESERVED_HEADERS.contains(&&*name.to_ascii_lowercase());
        let may_serve = |wanted| api == wanted || provider.dialect.cloud.is_some();
        let has_key = provider.key_variable.is_some() || self.key_command.is_some();
        Some(if !made_of(&provider.name, "_-.") {
            "a provider's name may hold only letters, digits, `_`, `-` and `.`"
        } else if provider.base_url.is_none() && provider.url_variable.is_none() {
            "set `base_url` or `url_variable`"
        } else if !provider.base_url.iter().all(is_url) {
            "`base_url` must start with https:// or http://"
        } else if bad(&self.url_variable, "_") {
            "`url_variable` must be the name of an environment variable"
        } else if bad(&self.key_variable, "_") {
            "`key_variable` must be the name of an environment variable, not the key"
        } else if self.key_required == Some(true) && !has_key {
            "`key_required` needs `key_variable` or `key_command`"
        } else if self.key_command.is_some() && self.key_variable.is_some() {
            "`key_command` and `key_variable` can't both give the key; remove one"
        } else if !self.key_command.iter().all(KeyCommand::is_usable) {
            "`key_command` must be a command that prints a key"
        } else if self.key_ttl_seconds.is_some() && self.key_command.is_none() {
            "`key_ttl_seconds` needs `key_command`"
        } else if !headers.keys().all(|name| made_of(name, "_-.")) {
            "`headers` must have names of only letters, digits, `_`, `-` and `.`"
        } else if headers.keys().any(is_reserved) {
            "`headers` can't set accept-encoding, connection, content-length, content-type, host \
                 or transfer-encoding"
        } else if headers.values().any(|value| value.contains(char::is_control)) {
            "`headers` must have values of one line"
        } else if bad(&self.key_header, "_-") {
            "`key_header` must be the name of a header, such as authorization or api-key"
        } else if bad(&self.version, "_-.") {
            "`version` must look like 2023-06-01 or v1beta"
        } else if self.version.is_some() && !may_serve(Api::Messages) && api != Api::Gemini {
            "`version` needs `api` to be messages or gemini"
        } else if self.flavor.is_some() && api != Api::Chat {
            "`flavor` needs `api` to be chat"
        } else if provider.dialect.drop_stale_reasoning && !may_serve(Api::Messages) {
            "`drop_stale_reasoning` needs `api` to be messages"
        } else {
            return None;
        })
    }
}

/// A [`ProviderConfig`] that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("[providers.{}]: {problem}", name.escape_debug())]
pub struct ProviderError {
    name: String,
    problem: &'static str,
}

/// Headers by name. `Debug` leaves out the values, which may be credentials.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Headers(pub BTreeMap<String, String>);

/// A command that prints a key. `Debug` leaves it out, since it may hold a credential.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a line for the shell, or a list of a program and its arguments"
)]
pub enum KeyCommand {
    /// For `sh -c`.
    Shell(String),
    /// A program and its arguments.
    Words(Vec<String>),
}

impl KeyCommand {
    fn is_usable(&self) -> bool {
        let words = match self {
            Self::Shell(line) => std::slice::from_ref(line),
            Self::Words(words) => words.as_slice(),
        };
        words.first().is_some_and(|first| !first.trim().is_empty())
            && !words.iter().any(|word| word.contains('\0'))
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for KeyCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyCommand").finish_non_exhaustive()
    }
}
