//! Where a session's models are served. The module knows how a key is sent, and never the key.

use std::collections::BTreeMap;

use outboard_models::{FactOverrides, Model, Provider, ProviderConfig, presets};

use crate::error::{Code, Result, require};
use crate::params::Params;

pub(crate) struct Providers {
    configured: Vec<Provider>,
    overrides: BTreeMap<String, FactOverrides>,
}

impl Providers {
    pub(crate) fn read(params: &mut Params) -> Result<Self> {
        let configs: BTreeMap<String, ProviderConfig> = params.or_default("providers")?;
        let configured = configs.into_iter().map(|(name, config)| {
            require(
                config.url_variable.is_none()
                    && config.key_variable.is_none()
                    && !config.headers.0.values().any(|value| value.contains("${")),
                format_args!("`providers.{name:.64}`: the module reads no variables; set `base_url`, and give the key to the host"),
            )?;
            require(
                config.key_command.is_none(),
                format_args!("`providers.{name:.64}`: the module runs no `key_command`; give the key to the host"),
            )?;
            // Natively a required key needs a variable to come from. Here the host supplies it.
            let provider = ProviderConfig { key_required: None, ..config.clone() }
                .resolve(&name)
                .map_err(|error| Code::BadParams.error(error))?;
            let key_required = config.key_required.unwrap_or(provider.key_required);
            Ok(Provider { key_required, ..provider })
        });
        let configured = configured.collect::<Result<_>>()?;
        Ok(Self { configured, overrides: params.or_default("models")? })
    }

    /// Resolves `provider/id`.
    pub(crate) fn model(&self, name: &str) -> Result<Model> {
        let (provider, id) =
            name.split_once('/').filter(|(_, id)| !id.is_empty()).ok_or_else(|| {
                Code::BadParams.error("`model` must look like anthropic/claude-sonnet-5-6")
            })?;
        let (provider, _) = self.find(provider).map_err(|why| Code::BadParams.error(why))?;
        // An error says to check the key there, and no variable is read here.
        let key_variable = Some(format!("the host's `keys.{}`", provider.name));
        let model = Model { key_variable, ..provider.model(id) };
        Ok(match self.overrides.get(name) {
            Some(overrides) => model.with_overrides(overrides),
            None => model,
        })
    }

    /// A provider and its base URL, or what to set so that it has one.
    pub(crate) fn find(&self, name: &str) -> Result<(Provider, String), String> {
        let mut all = self.configured.iter().cloned().chain(presets());
        let found = all.find(|provider| provider.name == name);
        found.and_then(|it| it.address(&|_| None).ok().map(|url| (it, url))).ok_or_else(|| {
            let ready = presets().into_iter().filter(|preset| preset.base_url.is_some());
            let ready: Vec<_> = ready.map(|preset| preset.name).collect();
            format!(
                "the provider `{name:.64}` has no address; set `providers.{name:.64}.base_url`, or use one of: {}",
                ready.join(", ")
            )
        })
    }
}
