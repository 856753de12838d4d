//! One request to an LFS server, or to an address that it gave.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use reqwest::redirect::Policy;
use reqwest::{Body, Certificate, Client, Method, Proxy, Response, StatusCode, Url, header};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

use super::server::Server;
use crate::error::one_line;
use crate::remote::Remote;
use crate::script::TIME_LIMIT;

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const MAX_RESPONSE_BYTES: u64 = 8 << 20;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// An address, and the headers that are meant for it.
#[derive(Clone, Deserialize)]
pub(crate) struct Action {
    pub(super) href: String,
    pub(super) header: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct ErrorBody {
    #[serde(default)]
    pub(super) message: String,
}

#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    None,
    Json(&'a serde_json::Value),
    File(&'a Path, u64),
}

impl Action {
    pub(super) fn at(href: &str) -> Self {
        Self { href: href.to_owned(), header: None }
    }

    /// Its headers, if `url` has its origin.
    fn headers_for(&self, url: &Url) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        let is_same_origin = Url::parse(&self.href).is_ok_and(|own| own.origin() == url.origin());
        self.header.iter().flatten().filter(move |_| is_same_origin)
    }
}

/// Every request goes through the remote's proxy.
pub(super) fn client(remote: &Remote) -> Result<Client, String> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let proxy = remote.proxy.as_ref().map(|proxy| proxy.url()).unwrap_or_default();
    let proxy = Proxy::all(proxy).map_err(|error| error.to_string())?;
    let agent = concat!("git-lfs/3.0.0 (outboard ", env!("CARGO_PKG_VERSION"), ")");
    let builder =
        || Client::builder().user_agent(agent).proxy(proxy.clone()).redirect(Policy::none());
    let bundle = std::env::var_os("GIT_SSL_CAINFO").and_then(|path| std::fs::read(path).ok());
    let trusted =
        bundle.and_then(|pem| Certificate::from_pem_bundle(&pem).ok()).unwrap_or_default();
    // A system without certificates can still use plain HTTP.
    let client = builder().tls_certs_merge(trusted).build();
    client.or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| error.to_string())
}

impl Server {
    /// Follows redirects itself, so that each credential goes only to the origin that it is meant for.
    pub(super) async fn send(
        &self,
        method: Method,
        action: &Action,
        is_authenticated: Option<bool>,
        content: Content<'_>,
    ) -> Result<Response, String> {
        let mut url =
            Url::parse(&action.href).map_err(|_| "the LFS server gave an invalid address")?;
        let mut retries = 0;
        for _ in 0..10 {
            let origin = url.origin().ascii_serialization();
            let is_own = self.remote.http_url().is_some_and(|own| own.origin() == url.origin());
            // Some servers hand the login back as a header, or in an address.
            let may_send = |text: &str| is_own || self.remote.scrub(text) == text;
            if !may_send(url.as_str()) {
                return Err(format!(
                    "the LFS server gave an address on {origin} that holds `repo.token`"
                ));
            }
            let mut request = self.client.request(method.clone(), url.clone());
            let for_action = action.headers_for(&url).filter(|(_, value)| may_send(value));
            let mut headers: Vec<_> = for_action.collect();
            if !has(&headers, "authorization") && is_authenticated != Some(true) {
                let is_login =
                    |(name, _): &(&String, _)| name.eq_ignore_ascii_case("authorization");
                match self.remote.login.as_ref().filter(|_| is_own) {
                    Some(login) => request = request.basic_auth(&login.user, Some(&login.password)),
                    None => headers.extend(self.batch.headers_for(&url).filter(is_login)),
                }
            }
            let (media_type, time_limit) = match content {
                Content::None => (None, RESPONSE_TIMEOUT),
                Content::Json(value) => {
                    request = request.header(header::ACCEPT, MEDIA_TYPE).body(value.to_string());
                    (Some(MEDIA_TYPE), RESPONSE_TIMEOUT)
                }
                Content::File(path, size) => {
                    let file =
                        tokio::fs::File::open(path).await.map_err(|error| error.to_string())?;
                    let body = Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10));
                    request = request.header(header::CONTENT_LENGTH, size).body(body);
                    (Some("application/octet-stream"), 4 * TIME_LIMIT)
                }
            };
            if let Some(media_type) = media_type.filter(|_| !has(&headers, "content-type")) {
                request = request.header(header::CONTENT_TYPE, media_type);
            }
            for (name, value) in &headers {
                if !["content-length", "transfer-encoding"].contains(&&*name.to_ascii_lowercase()) {
                    request = request.header(*name, *value);
                }
            }

            let failed = |why: String| {
                self.remote.refusal().unwrap_or(format!("cannot reach {origin}: {why}"))
            };
            let response = match tokio::time::timeout(time_limit, request.send()).await {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => {
                    return Err(failed(self.quote(&root_cause(&error.without_url()))));
                }
                Err(_) => return Err(failed("it did not answer in time".to_owned())),
            };
            let status = response.status();
            let location = response.headers().get(header::LOCATION);
            match location.and_then(|it| url.join(it.to_str().ok()?).ok()) {
                _ if status.is_success() => return Ok(response),
                Some(next) if status.is_redirection() => url = next,
                _ if retries < 2 && matches!(status.as_u16(), 429 | 500 | 503 | 504) => {
                    retries += 1;
                    tokio::time::sleep(Duration::from_secs(retries)).await;
                }
                _ => return Err(self.failure(&origin, status, &start_of(response).await)),
            }
        }
        Err("the LFS server redirects without end".to_owned())
    }

    fn failure(&self, origin: &str, status: StatusCode, body: &[u8]) -> String {
        if let Some(refusal) = self.remote.refusal().filter(|_| status == StatusCode::FORBIDDEN) {
            return refusal;
        }
        match serde_json::from_slice::<ErrorBody>(body) {
            Ok(body) => format!("{origin} answered {status}: {}", self.quote(&body.message)),
            Err(_) => format!("{origin} answered {status}"),
        }
    }

    pub(super) fn quote(&self, message: &str) -> String {
        one_line(&self.remote.scrub(message))
    }
}

fn has(headers: &[(&String, &String)], name: &str) -> bool {
    headers.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
}

pub(super) fn body_of(response: Response) -> impl AsyncRead + Unpin {
    let to_io = |error: reqwest::Error| io::Error::other(root_cause(&error.without_url()));
    StreamReader::new(Box::pin(response.bytes_stream().map_err(to_io)))
}

/// As much of the body as comes within the limits. A part of it will not parse.
pub(super) async fn start_of(response: Response) -> Vec<u8> {
    let (mut body, mut bytes) = (body_of(response).take(MAX_RESPONSE_BYTES), Vec::new());
    let _ = tokio::time::timeout(RESPONSE_TIMEOUT, body.read_to_end(&mut bytes)).await;
    bytes
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
