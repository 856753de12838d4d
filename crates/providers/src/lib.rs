//! Internal to Outboard: sends requests to models' providers. [`Providers`] is the runtime's real [`ModelClient`].
//!
//! A request passes these in order:
//!
//! 1. The engine, or for other requests `retry`, decides when to make an attempt and when to give up.
//! 2. `queue` holds the attempt until the provider can take it, and adapts to how it ends.
//! 3. `attempt` runs it and decodes the reply, or for another harness passes the reply on as it is.
//! 4. `send` adds the `endpoint`'s headers and `key`, has `ollama` check that the prompt fits, and posts it.

#![allow(missing_docs)]

mod attempt;
mod diagnose;
mod endpoint;
mod key;
mod ollama;
mod queue;
mod retry;
mod send;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use outboard_api::unstable::unknown;
use outboard_api::{Error, ErrorCode, ModelInfo};
use outboard_models::{FactOverrides, Flavor, Model, ProviderConfig, Usage, Variables, presets};
use outboard_runtime::{Attempt, ModelClient, ModelEvent, ModelProgress};
use outboard_sandbox::unstable::Secrets;

use self::attempt::ModelCall;
pub use self::diagnose::ProviderInfo;
use self::diagnose::describe;
pub use self::endpoint::Endpoint;
use self::ollama::Ollama;
pub use self::queue::Permit;
pub use self::retry::RetryingClient;
pub use self::send::Rejection;
pub use self::settings::{ModelSettings, ProviderSettings};

const MAX_ID: usize = 256;

pub struct Providers {
    endpoints: Vec<Arc<Endpoint>>,
    overrides: BTreeMap<String, FactOverrides>,
    default_model: Option<String>,
    /// How long a provider may send nothing.
    pub idle_timeout: Duration,
}

#[async_trait]
impl ModelClient for Providers {
    fn find_model(&self, name: &str) -> Result<Model, Error> {
        self.resolve(Some(name))
    }

    fn send(self: Arc<Self>, attempt: Attempt<'_>) -> BoxStream<'static, ModelProgress> {
        let Attempt { session, model, request, failures } = attempt;
        match self.enqueue(session, &model, request.content_length(), failures) {
            Ok(permit) => {
                let next = async |mut call: ModelCall| Some((call.next().await, call));
                stream::unfold(ModelCall::new(permit, model, request), next).boxed()
            }
            Err(failure) => {
                let (event, streamed) = (ModelEvent::Finished(Err(failure)), Usage::default());
                stream::iter([ModelProgress { event, streamed, is_answered: false }]).boxed()
            }
        }
    }

    fn answered_address(&self, model: &Model) -> Option<&str> {
        let endpoint = self.endpoint(&model.provider).ok()?;
        endpoint.has_answered().then_some(&endpoint.address_digest)
    }

    async fn prepare(&self, model: &Model, answered_address: &str) {
        self.learn_window(model).await;
        let endpoint = self.endpoint(&model.provider).ok();
        if let Some(endpoint) = endpoint.filter(|it| it.address_digest == answered_address) {
            endpoint.note_answer();
        }
    }
}

impl Providers {
    pub fn new(
        configured: BTreeMap<String, ProviderSettings>,
        models: BTreeMap<String, ModelSettings>,
        default_model: Option<String>,
        idle_timeout: Duration,
        variable: Variables,
    ) -> Result<Self, Error> {
        let mut providers = presets();
        for (name, settings) in &configured {
            let provider =
                settings.0.resolve(name).map_err(|cause| Error::invalid(cause.to_string()))?;
            match providers.iter_mut().find(|preset| preset.name == *name) {
                Some(preset) => *preset = provider,
                None => providers.push(provider),
            }
        }
        let unset = ProviderConfig::default();
        let endpoints = providers.into_iter().map(|provider| {
            let config = configured.get(&provider.name).map_or(&unset, |settings| &settings.0);
            Arc::new(Endpoint::new(provider, config, idle_timeout, variable))
        });
        models.iter().try_for_each(|(name, settings)| settings.check(name))?;
        let overrides = models.into_iter().map(|(name, settings)| (name, settings.0)).collect();
        let providers =
            Self { endpoints: endpoints.collect(), overrides, default_model, idle_timeout };
        providers.overrides.keys().try_for_each(|name| providers.check_name(name))?;
        Ok(providers)
    }

    /// The model called `provider/id`, or the default one, provided that it can be called.
    pub fn resolve(&self, name: Option<&str>) -> Result<Model, Error> {
        let name = name.map_or_else(|| self.default_name(), |name| Ok(name.to_owned()))?;
        let (endpoint, id) = self.find(&name)?;
        endpoint.check()?;
        Ok(self.model(endpoint, id))
    }

    /// Lets [`Self::resolve`] know a model's real window, where its server can tell at once.
    pub async fn learn_window(&self, model: &Model) {
        if model.dialect.flavor == Flavor::Ollama
            && let Ok(endpoint) = self.endpoint(&model.provider)
            && let (Ok(route), None) = (endpoint.route(), &endpoint.key_command)
            && let Ok(key) = endpoint.key(None).await
        {
            Ollama { endpoint, route, model, key: key.as_deref() }.learn_window_if_loaded().await;
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secrets> {
        self.endpoints.iter().map(|endpoint| &endpoint.secrets)
    }

    /// Refuses a name that no key or address could make usable.
    pub fn check_name(&self, name: &str) -> Result<(), Error> {
        self.find(name).map(drop)
    }

    pub fn list(&self) -> Vec<ModelInfo> {
        let catalog = self.endpoints.iter().flat_map(|endpoint| endpoint.provider.models());
        let mut names: Vec<_> = catalog.map(|model| model.name()).collect();
        for name in self.overrides.keys().cloned().chain(self.defaults()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let found = names.iter().filter_map(|name| self.find(name).ok());
        found.map(|(at, id)| describe(self.model(at, id), at.check().is_ok())).collect()
    }

    pub fn describe(&self, name: Option<&str>) -> Result<ModelInfo, Error> {
        Ok(describe(self.resolve(name)?, true))
    }

    fn model(&self, endpoint: &Endpoint, id: &str) -> Model {
        let mut model = endpoint.provider.model(id);
        if let Some(&window) = endpoint.windows.lock().get(id) {
            let context_window = window.try_into().ok();
            FactOverrides { context_window, ..FactOverrides::default() }.apply(&mut model.facts);
        }
        match self.overrides.get(&model.name()) {
            Some(overrides) => model.with_overrides(overrides),
            None => model,
        }
    }

    /// The default models of the providers that have a key. The clouds come last, as their keys often serve other programs.
    fn defaults(&self) -> impl Iterator<Item = String> {
        let mut keyed = Vec::from_iter(self.endpoints.iter().filter(|at| at.has_key()));
        keyed.sort_by_key(|at| at.provider.dialect.cloud.is_some());
        keyed.into_iter().filter_map(|at| {
            Some(format!("{}/{}", at.provider.name, at.provider.default_model.as_ref()?))
        })
    }

    fn default_name(&self) -> Result<String, Error> {
        self.default_model.clone().into_iter().chain(self.defaults()).next().ok_or_else(|| {
            let message = "no model is set up; set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, \
                           or name a model such as ollama/qwen3 in `model` or OUTBOARD_MODEL";
            Error::from_code(ErrorCode::MissingKey, message)
        })
    }

    fn find<'a>(&self, name: &'a str) -> Result<(&Arc<Endpoint>, &'a str), Error> {
        let is_id = |id: &str| {
            (1..=MAX_ID).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let Some((provider, id)) = name.trim().split_once('/').filter(|(_, id)| is_id(id)) else {
            let name: String = name.chars().take(80).collect();
            let advice = "write it as provider/id, such as anthropic/claude-sonnet-5-6";
            return Err(Error::invalid(format!("{name:?} is not the name of a model; {advice}")));
        };
        Ok((self.endpoint(provider)?, id))
    }

    fn endpoint(&self, name: &str) -> Result<&Arc<Endpoint>, Error> {
        let names = self.endpoints.iter().map(|endpoint| endpoint.provider.name.as_str());
        let found = self.endpoints.iter().find(|endpoint| endpoint.provider.name == name);
        found.ok_or_else(|| unknown("provider", name, names))
    }
}
