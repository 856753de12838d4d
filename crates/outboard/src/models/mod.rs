//! Providers and their models, as this backend is set up to reach them.

mod call;
mod caller;
mod forward;
mod gate;
mod gated;
mod info;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outboard_models::{FactOverrides, Model, Provider, presets};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};

pub(crate) use self::caller::Caller;
pub(crate) use self::forward::Rejection;
use self::gate::Gate;
pub(crate) use self::gate::{Pass, Sender};
pub(crate) use self::gated::{CallEvent, GatedCall, nobody_there};
pub use self::info::{ModelInfo, ModelSettings, Prices, ProviderSettings};
use crate::{Error, ErrorKind, input};

const MAX_ID: usize = 256;

pub(crate) struct Providers {
    endpoints: Vec<Endpoint>,
    gates: Vec<Arc<Gate>>,
    overrides: BTreeMap<String, FactOverrides>,
    default_model: Option<String>,
    silence: Duration,
}

struct Endpoint {
    provider: Provider,
    key: Option<SecretString>,
    /// Made at first use, since loading the system's certificates takes milliseconds.
    route: OnceLock<Result<Route, Error>>,
}

struct Route {
    client: Client,
    base_url: Url,
    host: String,
    auth: Option<(HeaderName, HeaderValue)>,
}

impl Providers {
    pub(crate) fn new(
        configured: BTreeMap<String, ProviderSettings>,
        models: BTreeMap<String, ModelSettings>,
        default_model: Option<String>,
        silence: Duration,
        variable: &dyn Fn(&str) -> Option<String>,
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
        let read =
            |name: &Option<String>| variable(name.as_deref()?).map(|value| value.trim().to_owned());
        let endpoints = providers.into_iter().map(|mut provider| {
            provider.base_url = read(&provider.url_variable).or(provider.base_url);
            let key = read(&provider.key_variable).map(Into::into);
            Endpoint { provider, key, route: OnceLock::new() }
        });
        models.iter().try_for_each(|(name, settings)| settings.check(name))?;
        let overrides = models.into_iter().map(|(name, settings)| (name, settings.0)).collect();
        let endpoints: Vec<_> = endpoints.collect();
        let gates = endpoints.iter().map(|endpoint| Gate::new(&endpoint.provider)).collect();
        let providers = Self { endpoints, gates, overrides, default_model, silence };
        providers.overrides.keys().try_for_each(|name| providers.find(name).map(drop))?;
        Ok(providers)
    }

    /// The model called `provider/id`, or the default one, provided that it can be called.
    pub(crate) fn resolve(&self, name: Option<&str>) -> Result<Model, Error> {
        let name = name.map_or_else(|| self.default_name(), |name| Ok(name.to_owned()))?;
        let (endpoint, id) = self.find(&name)?;
        endpoint.check()?;
        Ok(self.corrected(endpoint.provider.model(id)))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.endpoints.iter().filter_map(|endpoint| Some(endpoint.key.as_ref()?.expose_secret()))
    }

    /// Refuses a name that no key or address could make usable.
    pub(crate) fn check_name(&self, name: &str) -> Result<(), Error> {
        self.find(name).map(drop)
    }

    pub(crate) fn list(&self) -> Vec<ModelInfo> {
        let catalog = self.endpoints.iter().flat_map(|endpoint| endpoint.provider.models());
        let mut names: Vec<_> = catalog.map(|model| model.name()).collect();
        let extra: Vec<_> =
            self.overrides.keys().filter(|name| !names.contains(name)).cloned().collect();
        names.extend(extra);
        let found = names.iter().filter_map(|name| self.find(name).ok());
        found
            .map(|(at, id)| {
                ModelInfo::of(self.corrected(at.provider.model(id)), at.check().is_ok())
            })
            .collect()
    }

    pub(crate) fn describe(&self, name: Option<&str>) -> Result<ModelInfo, Error> {
        Ok(ModelInfo::of(self.resolve(name)?, true))
    }

    /// Whether anything answers HTTP at the provider's address. The request has no key.
    async fn is_listening(&self, provider: &str) -> bool {
        let Ok(route) = self.endpoint(provider).and_then(Endpoint::route) else { return false };
        route.client.get(route.base_url.clone()).send().await.is_ok()
    }

    fn corrected(&self, model: Model) -> Model {
        match self.overrides.get(&model.name()) {
            Some(overrides) => model.with_overrides(overrides),
            None => model,
        }
    }

    fn default_name(&self) -> Result<String, Error> {
        let defaults = self.endpoints.iter().filter(|endpoint| endpoint.key.is_some()).filter_map(
            |endpoint| {
                Some(format!(
                    "{}/{}",
                    endpoint.provider.name,
                    endpoint.provider.default_model.as_ref()?
                ))
            },
        );
        self.default_model.clone().into_iter().chain(defaults).next().ok_or_else(|| {
            let message = "no model is set up; set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, \
                           or name a model such as ollama/qwen3 in `model` or OUTBOARD_MODEL";
            Error::new(ErrorKind::Invalid, "missing_key", message)
        })
    }

    fn find<'a>(&self, name: &'a str) -> Result<(&Endpoint, &'a str), Error> {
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

    fn endpoint(&self, name: &str) -> Result<&Endpoint, Error> {
        let names = self.endpoints.iter().map(|endpoint| endpoint.provider.name.as_str());
        let found = self.endpoints.iter().find(|endpoint| endpoint.provider.name == name);
        found.ok_or_else(|| input::unknown("provider", name, names))
    }
}

impl Endpoint {
    fn check(&self) -> Result<Url, Error> {
        let Provider { name, base_url, url_variable, key_variable, key_required, .. } =
            &self.provider;
        let url_setting = url_variable.as_deref().unwrap_or("its `base_url`");
        let Some(base_url) = base_url else {
            return Err(Error::invalid(format!(
                "the provider {name} has no address; set {url_setting}"
            )));
        };
        if *key_required && self.key.is_none() {
            let variable = key_variable.as_deref().unwrap_or("its key");
            let message = format!("the provider {name} needs a key; set {variable}");
            return Err(Error::new(ErrorKind::Invalid, "missing_key", message));
        }
        // The value is not quoted, since a URL may hold a password.
        let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| {
            Error::invalid(format!(
                "{url_setting} must be a URL that starts with https:// or http://"
            ))
        })
    }

    fn route(&self) -> Result<&Route, Error> {
        self.route.get_or_init(|| self.open_route()).as_ref().map_err(Error::clone)
    }

    fn open_route(&self) -> Result<Route, Error> {
        let url = self.check()?;
        let auth = self.key.as_ref().map(|key| {
            let (name, value) = self.provider.auth_header(key.expose_secret());
            let (name, mut value) =
                (HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
            value.set_sensitive(true);
            Some((name, value))
        });
        if auth == Some(None) {
            let variable = self.provider.key_variable.as_deref().unwrap_or("the key");
            return Err(Error::invalid(format!(
                "{variable} holds characters that no key has; set it again"
            )));
        }

        // It fails only if the program has chosen a provider already, and then that one serves.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds quickly everywhere"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .user_agent(concat!("outboard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            // A redirect would carry the key to wherever it points.
            .redirect(reqwest::redirect::Policy::none());
        let host = url.host_str().unwrap_or_default();
        if host == "localhost"
            || host == "[::1]"
            || host.parse().is_ok_and(|ip: std::net::Ipv4Addr| ip.is_loopback())
        {
            client = client.no_proxy();
        }
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|cause| {
            let advice = "install the system's CA certificates or set SSL_CERT_FILE to a PEM file, in UTF-8 with no BOM";
            Error::invalid(format!("cannot set up HTTPS: {}; {advice}", call::causes(&cause)))
        })?;
        let host = url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        Ok(Route { client, base_url: url, host, auth: auth.flatten() })
    }
}

impl Route {
    /// A request with the key, to `target` (a path and perhaps a query) below the base URL.
    fn post(&self, target: &str) -> RequestBuilder {
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        // A copy is several times cheaper than parsing the host again.
        let mut url = self.base_url.clone();
        url.set_path(&[self.base_url.path().trim_end_matches('/'), path].concat());
        let queries = Vec::from_iter(self.base_url.query().into_iter().chain(query)).join("&");
        url.set_query(Some(queries.as_str()).filter(|queries| !queries.is_empty()));
        self.auth.iter().fold(self.client.post(url), |post, (name, value)| post.header(name, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_goes_below_the_base_url_and_keeps_both_queries() {
        for (base, target, whole) in [
            ("http://a", "/v1/messages", "http://a/v1/messages"),
            ("http://a/v1/", "/m/x%2Fy:go?alt=sse", "http://a/v1/m/x%2Fy:go?alt=sse"),
            ("http://a/v1?version=2", "/go?alt=sse", "http://a/v1/go?version=2&alt=sse"),
        ] {
            let provider = Provider { base_url: Some(base.into()), ..presets().remove(0) };
            let endpoint = Endpoint { provider, key: Some("key".into()), route: OnceLock::new() };
            assert_eq!(
                endpoint.route().unwrap().post(target).build().unwrap().url().as_str(),
                whole
            );
        }
    }
}
