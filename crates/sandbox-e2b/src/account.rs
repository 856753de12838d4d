//! E2B's control plane. The API key goes here and nowhere else.

use std::{collections::BTreeMap, time::Duration};

use outboard_driver::{Context, Error, Listed, Network, Result, Settings, Target};
use reqwest::{Client, Method, RequestBuilder, Url, header::HeaderValue};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{envd::Envd, http};

const DEFAULT_TEMPLATE: &str = "base";
/// E2B has none with a browser, so each team builds this from `docker/e2b-browser.Dockerfile`.
const BROWSER_TEMPLATE: &str = "outboard-browser";
const STORE_KEY: &str = "outboard-site";
const LOCATION_KEY: &str = "outboard-location";
const SANDBOX_KEY: &str = "outboard-sandbox";
/// These serve every sandbox's envd from one host name.
const SHARED_HOST_DOMAINS: [&str; 3] = ["e2b.app", "e2b.dev", "e2b.pro"];
/// The `error_code` of a sandbox that was paused while its envd hung.
const UNRESPONSIVE: &str = "sandbox_snapshot_guest_agent_unresponsive";
const ATTEMPTS: u32 = 5;
const GET_A_KEY: &str = "set it to a key from https://e2b.dev/dashboard";

pub(super) struct Account {
    client: Client,
    key: HeaderValue,
    api_url: String,
    sandbox_url: Option<String>,
    domain: String,
    /// The store's label, escaped.
    label: String,
    lifetime: Duration,
}

/// What E2B calls a sandbox: a virtual machine, which holds one of ours.
#[derive(Deserialize)]
pub(super) struct Vm {
    #[serde(rename = "sandboxID")]
    pub(super) id: String,
    #[serde(rename = "envdAccessToken")]
    token: Option<String>,
    #[serde(rename = "envdVersion")]
    envd_version: Option<String>,
    #[serde(rename = "cpuCount")]
    cpus: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    domain: Option<String>,
    state: Option<String>,
    metadata: Option<BTreeMap<String, String>>,
}

impl Vm {
    pub(super) fn is_paused(&self) -> bool {
        self.state.as_deref() == Some("paused")
    }

    fn label(&self, key: &str) -> Option<&String> {
        self.metadata.as_ref()?.get(key)
    }

    fn sandbox_id(&self) -> Option<String> {
        Some(self.label(SANDBOX_KEY)?.replace('-', "_"))
    }

    /// Whether it has each size that is set.
    pub(super) fn has_size_of(&self, settings: &Settings) -> bool {
        settings.cpus.is_none_or(|cpus| self.cpus == Some(cpus))
            && settings.memory_mb.is_none_or(|size| self.memory_mb == Some(size))
    }
}

/// Whether a request that may have taken effect can be sent again.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Safe,
    /// Also while the sandbox is between two states.
    AlsoOnConflict,
    Never,
}

struct Reply {
    status: u16,
    retry_after: Option<Duration>,
    next_page: Option<String>,
    body: Vec<u8>,
}

/// How long a sandbox runs on without renewal, before E2B pauses it.
pub(super) fn lifetime(context: &Context) -> Result<Duration> {
    const NAME: &str = "OUTBOARD_E2B_LIFETIME_SECONDS";
    let seconds = context.variable(NAME).map_or(Some(300), |text| text.trim().parse().ok());
    let seconds = seconds.filter(|seconds| (10..=86_400).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| Error::Unavailable(format!("{NAME} is not valid; use 10 to 86400")))
}

impl Account {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let no_key = |why| Error::Unavailable(format!("E2B_API_KEY is {why}; {GET_A_KEY}"));
        let key = context.variable("E2B_API_KEY").ok_or_else(|| no_key("not set"))?;
        let key = http::secret(key.trim()).ok_or_else(|| no_key("not a key"))?;
        let is_url =
            |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let url = |name| match context.variable(name) {
            Some(url) if !is_url(&url) => {
                Err(Error::Unavailable(format!("{name} is not a URL; start it with https://")))
            }
            url => Ok(url.map(|url| url.trim().trim_end_matches('/').to_owned())),
        };
        let domain =
            context.variable("E2B_DOMAIN").unwrap_or_else(|| SHARED_HOST_DOMAINS[0].into());
        // E2B decodes a filter several times, so a label keeps to characters that decoding leaves alone.
        let escape = |byte: u8| {
            if byte.is_ascii_alphanumeric() {
                char::from(byte).into()
            } else {
                format!("-{byte:02x}")
            }
        };
        Ok(Self {
            key,
            api_url: url("E2B_API_URL")?.unwrap_or_else(|| format!("https://api.{domain}")),
            sandbox_url: url("E2B_SANDBOX_URL")?,
            domain,
            label: context.label.bytes().map(escape).collect(),
            lifetime: lifetime(context)?,
            client: http::client()?,
        })
    }

    /// Fails with [`Error::Disconnected`] when there is no telling whether the sandbox was made.
    pub(super) async fn create(&self, target: &Target, idempotency_key: &str) -> Result<Vm> {
        let default = if target.settings.browser { BROWSER_TEMPLATE } else { DEFAULT_TEMPLATE };
        let template = target.settings.image.as_deref().unwrap_or(default);
        let Settings { cpus, memory_mb, .. } = target.settings;
        let mut body = json!({
            "templateID": template,
            "timeout": self.lifetime.as_secs(),
            "autoPause": true,
            "metadata": {STORE_KEY: self.label, LOCATION_KEY: target.location, SANDBOX_KEY: target.id.replace('_', "-")},
            // Other policies are the proxy's to enforce, and ports are reached through the guest.
            "allow_internet_access": target.settings.network == Network::Direct,
            "network": {"allowPublicTraffic": false},
        });
        if let Some(cpus) = cpus {
            body["cpuCount"] = (cpus as u64).into();
        }
        if let Some(size) = memory_mb {
            body["memoryMB"] = size.into();
        }
        let request = self.post("/v2/sandboxes", &body).header("Idempotency-Key", idempotency_key);
        let answer = send(request, Retry::Never).await?;
        let message = http::message(&answer.body);
        match answer.status {
            400 if cpus.is_some() || memory_mb.is_some() => Err(Error::StartFailed(format!(
                "E2B refused it ({message}); set `cpus` and `memory_mb` to a size that the template {template:?} offers, or leave them out"
            ))),
            404 if template == BROWSER_TEMPLATE => Err(Error::StartFailed(format!(
                "E2B has no template {template:?} for this key; build it from Outboard's docker/e2b-browser.Dockerfile"
            ))),
            404 => Err(Error::StartFailed(format!(
                "E2B has no template {template:?} for this key ({message}); set `image` to one of your team's templates"
            ))),
            // With 409, an earlier request with this key is under way, or its outcome is unknown.
            status @ (409 | 500..) => {
                Err(Error::Disconnected(format!("E2B answered {status}: {message}")))
            }
            _ => answer.json(),
        }
    }

    /// Wakes it if it is paused, and gives it a whole lifetime. `None` if it is gone.
    pub(super) async fn resume(&self, vm: &str) -> Result<Option<Vm>> {
        let path = format!("/v2/sandboxes/{vm}/connect");
        let mut body = json!({"timeout": self.lifetime.as_secs()});
        let mut answer = send(self.post(&path, &body), Retry::AlsoOnConflict).await?;
        if answer.has_code(UNRESPONSIVE) {
            tracing::warn!(vm, "E2B paused this machine while it hung, so it starts from its disk");
            body["memory"] = false.into();
            answer = send(self.post(&path, &body), Retry::AlsoOnConflict).await?;
        }
        answer.unless_gone().map(Reply::json).transpose()
    }

    pub(super) async fn inspect(&self, vm: &str) -> Result<Option<Vm>> {
        let request = self.request(Method::GET, &format!("/sandboxes/{vm}"));
        send(request, Retry::Safe).await?.unless_gone().map(Reply::json).transpose()
    }

    pub(super) async fn pause(&self, vm: &str) -> Result<()> {
        let request = self.post(&format!("/sandboxes/{vm}/pause"), &json!({}));
        let answer = send(request, Retry::Safe).await?;
        let was_paused = answer.status == 409;
        if was_paused { Ok(()) } else { answer.done_or_gone() }
    }

    /// One that has been paused meanwhile counts as gone here. Its pipe has broken, and the next one resumes it.
    pub(super) async fn renew(&self, vm: &str) -> Result<()> {
        let body = json!({"timeout": self.lifetime.as_secs()});
        let request = self.post(&format!("/sandboxes/{vm}/timeout"), &body);
        send(request, Retry::Safe).await?.done_or_gone()
    }

    pub(super) async fn delete(&self, vm: &str) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("/sandboxes/{vm}"));
        send(request, Retry::AlsoOnConflict).await?.done_or_gone()
    }

    /// The store's label is not asked for, since an adopted sandbox has that of another store.
    pub(super) async fn find(&self, id: &str) -> Result<Vec<Vm>> {
        self.list(Some(&format!("{SANDBOX_KEY}={}", id.replace('_', "-"))), "running,paused").await
    }

    /// The sandboxes of every store.
    pub(super) async fn all(&self) -> Result<Vec<Listed>> {
        let listed = |vm: Vm| {
            Some(Listed {
                id: vm.sandbox_id()?,
                location: vm.label(LOCATION_KEY).cloned(),
                has_other_label: vm.label(STORE_KEY) != Some(&self.label),
                is_running: !vm.is_paused(),
            })
        };
        Ok(self.list(None, "running,paused").await?.into_iter().filter_map(listed).collect())
    }

    /// Our ids for the sandboxes of this store that run.
    pub(super) async fn running(&self) -> Result<Vec<String>> {
        let vms = self.list(Some(&format!("{STORE_KEY}={}", self.label)), "running").await?;
        Ok(vms.iter().filter_map(Vm::sandbox_id).collect())
    }

    pub(super) fn envd(&self, vm: &Vm) -> Result<Envd> {
        let token = vm.token.as_deref().and_then(http::secret).ok_or_else(|| {
            Error::StartFailed(
                "E2B gave no access token for it; rebuild the template named in `image`".into(),
            )
        })?;
        let domain =
            vm.domain.as_deref().filter(|domain| !domain.is_empty()).unwrap_or(&self.domain);
        let url = self.sandbox_url.clone().unwrap_or_else(|| envd_url(&vm.id, domain));
        Ok(Envd::new(self.client.clone(), url, vm.id.clone(), token, vm.envd_version.as_deref()))
    }

    async fn list(&self, filter: Option<&str>, state: &str) -> Result<Vec<Vm>> {
        let (mut found, mut page) = (Vec::new(), None::<String>);
        loop {
            let query =
                [("metadata", filter), ("state", Some(state)), ("nextToken", page.as_deref())];
            let request = self.request(Method::GET, "/v2/sandboxes").query(&query);
            let mut answer = send(request, Retry::Safe).await?;
            let next = answer.next_page.take();
            page = next.filter(|next| !next.is_empty() && page.as_ref() != Some(next));
            found.extend(answer.json::<Vec<Vm>>()?);
            if page.is_none() {
                return Ok(found);
            }
        }
    }

    fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).json(body)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.api_url);
        self.client.request(method, url).header("X-API-Key", &self.key)
    }
}

async fn send(request: RequestBuilder, retry: Retry) -> Result<Reply> {
    let may_repeat = retry != Retry::Never;
    for attempt in 1..ATTEMPTS {
        // Only a malformed request has no copy, and sending it gives the reason.
        let Some(copy) = request.try_clone() else { break };
        let backoff = Duration::from_millis(100 << attempt);
        let wait = match Reply::fetch(copy).await {
            // The rate limiter refuses before anything is done. A full quota names no time.
            Ok(Reply { status: 429, retry_after: Some(wait), .. }) if wait.as_secs() <= 30 => wait,
            Ok(answer) if answer.has_code(UNRESPONSIVE) => return Ok(answer),
            Ok(Reply { status: 409, .. }) if retry == Retry::AlsoOnConflict => backoff,
            Ok(Reply { status: 500.., .. }) | Err(Error::Disconnected(_)) if may_repeat => backoff,
            last => return last,
        };
        tokio::time::sleep(wait).await;
    }
    Reply::fetch(request).await
}

fn envd_url(vm: &str, domain: &str) -> String {
    if SHARED_HOST_DOMAINS.contains(&domain) {
        format!("https://sandbox.{domain}")
    } else {
        format!("https://{}-{vm}.{domain}", Envd::PORT)
    }
}

impl Reply {
    async fn fetch(request: RequestBuilder) -> Result<Self> {
        let response = http::send(request).await?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let seconds = header("retry-after").and_then(|seconds| seconds.parse().ok());
        Ok(Self {
            status: response.status().as_u16(),
            retry_after: seconds.map(Duration::from_secs),
            next_page: header("x-next-token").map(str::to_owned),
            body: http::body(response).await?,
        })
    }

    /// A 404 from anything but E2B itself, such as a proxy, says nothing about a sandbox.
    fn unless_gone(self) -> Option<Self> {
        (self.status != 404 || self.field("code") != 404).then_some(self)
    }

    fn has_code(&self, code: &str) -> bool {
        self.status >= 400 && self.field("error_code") == code
    }

    fn field(&self, name: &str) -> Value {
        serde_json::from_slice::<Value>(&self.body).unwrap_or_default()[name].clone()
    }

    fn done_or_gone(self) -> Result<()> {
        self.unless_gone().map_or(Ok(()), |answer| answer.check())
    }

    fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.check()?;
        // The parser's own message could quote a token.
        serde_json::from_slice(&self.body)
            .map_err(|_| Error::Unavailable("the answer is not E2B's; check E2B_API_URL".into()))
    }

    fn check(&self) -> Result<()> {
        let (cause, fix) = match self.status {
            200..300 => return Ok(()),
            401 => return Err(Error::Unavailable(format!("E2B refused E2B_API_KEY; {GET_A_KEY}"))),
            429 if self.retry_after.is_some() => ("E2B's rate limit is reached", "try again later"),
            429 => (
                "your E2B quota of running sandboxes is full",
                "sleep or delete some, lower `idle_seconds`, or raise your plan's limit",
            ),
            500.. => ("E2B is failing", "try again later"),
            _ => ("E2B refused the request", "check E2B_API_URL, `image` and your plan's limits"),
        };
        let message = http::message(&self.body);
        Err(Error::Unavailable(format!("{cause} ({}: {message}); {fix}", self.status)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_self_hosted_domain_has_a_host_name_for_each_sandbox() {
        assert_eq!(envd_url("abc", "e2b.app"), "https://sandbox.e2b.app");
        assert_eq!(envd_url("abc", "boxes.example"), "https://49983-abc.boxes.example");
    }
}
