//! One provider as this backend reaches it: its address, headers, key and queue.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outboard_api::{Error, ErrorCode};
use outboard_models::{Failure, OptionalField, Provider, ProviderConfig, Variables};
use outboard_sandbox::unstable::Secrets;
use outboard_tools::unstable::expand_variables;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url};
use sha2::{Digest, Sha256};

use crate::key::{Key, KeyCommand};
use crate::queue::Queue;
use crate::send::root_cause;

const WORKSPACE_VARIABLE: &str = "ANTHROPIC_WORKSPACE_ID";
const WORKSPACE_HEADER: &str = "anthropic-workspace-id";
/// From this length on, a header's value that is not plain words is secret under any name.
const TOKEN_BYTES: usize = 20;

pub struct Endpoint {
    pub(crate) provider: Provider,
    pub(crate) queue: Arc<Queue>,
    pub idle_timeout: Duration,
    /// Whether it has settings beyond a preset's.
    pub(crate) is_configured: bool,
    /// The context window that those settings give its models.
    pub(crate) stated_window: Option<u32>,
    /// The error names the setting that is missing.
    address: Result<String, String>,
    /// Sessions store this once the address has answered, so that the next backend knows that it is right.
    pub(crate) address_digest: String,
    has_answered: AtomicBool,
    key: Option<Arc<Key>>,
    pub(crate) key_command: Option<KeyCommand>,
    pub(crate) headers: Result<HeaderMap, Error>,
    /// Its keys, and the credentials in its headers.
    pub(crate) secrets: Secrets,
    /// Made at first use, since loading the system's certificates takes milliseconds.
    route: OnceLock<Result<Route, Error>>,
    /// By model id, the fields that it has refused.
    pub(crate) refused_fields: Mutex<HashMap<String, Vec<OptionalField>>>,
    /// By model id, the context window that Ollama last gave.
    pub(crate) windows: Mutex<HashMap<String, u32>>,
}

pub(crate) struct Route {
    pub client: Client,
    pub base_url: Url,
    pub host: String,
}

impl Endpoint {
    pub(crate) fn new(
        mut provider: Provider,
        config: &ProviderConfig,
        idle_timeout: Duration,
        variable: Variables,
    ) -> Self {
        let variable = |name: &str| variable(name).map(|value| value.trim().to_owned());
        let address = provider.address(&variable);
        provider.base_url = address.clone().ok();
        // Without the parts that may hold a secret.
        let public =
            address.as_deref().ok().and_then(|url| url.split('?').next()?.rsplit('@').next());
        let mut secrets = Secrets::default();
        let key = provider.key_variable.as_deref().and_then(variable);
        key.iter().for_each(|key| secrets.add(key));
        let key_command = KeyCommand::of(&provider.name, config);
        key_command.iter().for_each(|command| secrets.follow(&command.printed));
        let stated_window = config.defaults.as_ref().and_then(|facts| facts.context_window);
        Self {
            is_configured: *config != ProviderConfig::default(),
            stated_window: stated_window.map(Into::into),
            address_digest: format!("{:.12x}", Sha256::digest(public.unwrap_or_default())),
            address,
            has_answered: AtomicBool::new(false),
            idle_timeout,
            key: key.map(Key::new),
            key_command,
            queue: Queue::new(provider.max_concurrent),
            headers: read_headers(&provider, &variable, &mut secrets),
            secrets,
            provider,
            route: OnceLock::new(),
            refused_fields: Mutex::default(),
            windows: Mutex::default(),
        }
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub(crate) fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
    }

    pub(crate) fn has_key(&self) -> bool {
        self.key.is_some() || self.key_command.is_some()
    }

    /// The key to send. With `refused`, a command is asked for a newer one.
    pub(crate) async fn key(
        &self,
        refused: Option<&Arc<Key>>,
    ) -> Result<Option<Arc<Key>>, Failure> {
        match &self.key_command {
            Some(command) => command.key(refused).await.map(Some),
            None => Ok(self.key.clone()),
        }
    }

    /// Its address, if it has all that a request needs.
    pub(crate) fn check(&self) -> Result<Url, Error> {
        let Provider { name, url_variable, key_variable, key_required, .. } = &self.provider;
        if *key_required && !self.has_key() {
            let example = "\"gcloud auth print-access-token\"";
            let command = format!("`key_command` under [providers.{name}], such as {example}");
            let setting = key_variable.as_ref().unwrap_or(&command);
            let message = format!("the provider {name} needs a key; set {setting}");
            return Err(Error::from_code(ErrorCode::MissingKey, message));
        }
        let address = self.address.as_ref().map_err(|setting| {
            Error::invalid(format!("the provider {name} has no address; set {setting}"))
        })?;
        self.headers.as_ref().map_err(Error::clone)?;
        if self.key.as_ref().is_some_and(|key| !key.is_sendable()) && self.key_command.is_none() {
            let variable = key_variable.as_deref().unwrap_or("the key");
            let message = format!("{variable} holds characters that no key has; set it again");
            return Err(Error::invalid(message));
        }
        // The value is not quoted, since a URL may hold a password.
        let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| {
            let setting = url_variable.as_deref().unwrap_or("its `base_url`");
            Error::invalid(format!("{setting} must be a URL that starts with https:// or http://"))
        })
    }

    /// `text` without the keys and the headers' values: some servers quote what they refuse.
    pub fn redact(&self, text: &str) -> String {
        let headers = self.headers.iter().flatten().filter(|(_, value)| value.is_sensitive());
        let values = headers.filter_map(|(_, value)| str::from_utf8(value.as_bytes()).ok());
        // A value such as `Bearer TOKEN` may be quoted without its first word.
        let forms = values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or(value)]);
        // A shorter one is a placeholder, and could match ordinary words.
        let hidden = forms.filter(|it| it.len() >= 8);
        let text = hidden.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
        self.secrets.mask(&text).into_owned()
    }

    pub(crate) fn route(&self) -> Result<&Route, Error> {
        self.route.get_or_init(|| self.open_route()).as_ref().map_err(Error::clone)
    }

    fn open_route(&self) -> Result<Route, Error> {
        let url = self.check()?;
        // This fails only if the program has installed a crypto provider already, which is then used.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .user_agent(concat!("outboard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            // A redirect would carry the key to wherever it points.
            .redirect(reqwest::redirect::Policy::none());
        let host = url.host_str().unwrap_or_default();
        let is_loopback = host.parse().is_ok_and(|ip: std::net::Ipv4Addr| ip.is_loopback());
        if is_loopback || matches!(host, "localhost" | "[::1]") {
            client = client.no_proxy();
        }
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|cause| {
            let advice = "install the system's CA certificates or set SSL_CERT_FILE to a PEM file, in UTF-8 with no BOM";
            Error::invalid(format!("cannot set up HTTPS: {}; {advice}", root_cause(&cause)))
        })?;
        let host = url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        Ok(Route { client, base_url: url, host })
    }
}

impl Route {
    /// Where `target`, a path and perhaps a query, lies below the base URL.
    pub(crate) fn url(&self, target: &str) -> Url {
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        // A copy is several times cheaper than parsing the host again.
        let mut url = self.base_url.clone();
        url.set_path(&[self.base_url.path().trim_end_matches('/'), path].concat());
        let queries = Vec::from_iter(self.base_url.query().into_iter().chain(query)).join("&");
        url.set_query(Some(queries.as_str()).filter(|queries| !queries.is_empty()));
        url
    }
}

fn read_headers(
    provider: &Provider,
    variable: Variables,
    secrets: &mut Secrets,
) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    for (name, value) in &provider.headers.0 {
        let refuse = |problem: &str| {
            let place = format!("the header {name} in `headers` of [providers.{}]", provider.name);
            Error::invalid(format!("{place} {problem}"))
        };
        let value = expand_variables(value, variable, secrets)
            .map_err(|unset| refuse(&format!("needs a variable; set {unset}")))?;
        secrets.add_named(name, &value);
        if value.len() >= TOKEN_BYTES && !name.to_ascii_lowercase().ends_with("-beta") {
            secrets.add_named("key", &value);
        }
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err(refuse("holds characters that no header has; set it again"));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    if let Some(id) = variable(WORKSPACE_VARIABLE).filter(|_| provider.name == "anthropic") {
        let id = HeaderValue::try_from(id).map_err(|_| {
            Error::invalid(format!("{WORKSPACE_VARIABLE} is not a workspace's id; set it again"))
        })?;
        headers.insert(WORKSPACE_HEADER, id);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use outboard_models::Api;

    use super::*;

    #[test]
    fn a_target_goes_below_the_base_url_and_keeps_both_queries() {
        for (base, target, whole) in [
            ("http://a", "/v1/messages", "http://a/v1/messages"),
            ("http://a/v1/", "/m/x%2Fy:go?alt=sse", "http://a/v1/m/x%2Fy:go?alt=sse"),
            ("http://a/v1?version=2", "/go?alt=sse", "http://a/v1/go?version=2&alt=sse"),
        ] {
            let provider = Provider::new("mine", Api::Chat, base);
            let endpoint =
                Endpoint::new(provider, &ProviderConfig::default(), Duration::MAX, &|_| None);
            assert_eq!(endpoint.route().unwrap().url(target).as_str(), whole);
        }
    }
}
