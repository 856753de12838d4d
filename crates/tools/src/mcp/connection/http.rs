//! Streamable HTTP. No error here quotes the URL, which may hold a credential.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, Url};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};

use super::{Failure, MAX_MESSAGE, Result, Settings, TOO_LARGE};

/// Less than servers keep one: a call that meets a closing connection could not be repeated.
const KEEP_IDLE: Duration = Duration::from_secs(2);
const MAX_AT_ONCE: usize = 256;

pub(super) fn transport(settings: &Settings) -> Result<StreamableHttpClientTransport<Client>> {
    let unusable = |what: &str| Failure::Unreachable(format!("has {what}; set it again"));
    let url = Url::parse(settings.url.as_deref().unwrap_or_default()).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| unusable("a `url` that is no http(s) URL"))?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .max_concurrent_requests(MAX_AT_ONCE)
        .max_sse_event_size(MAX_MESSAGE)
        .max_json_response_size(MAX_MESSAGE);
    for (name, value) in &settings.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, mut value) =
            header.ok_or_else(|| unusable(&format!("a header {name} that can't be sent")))?;
        value.set_sensitive(true);
        config.custom_headers.insert(name, value);
    }

    #[allow(deprecated, reason = "model calls use it too; a program's own choice stands")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(concat!("outboard/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(settings.start_timeout())
        .pool_idle_timeout(KEEP_IDLE)
        .redirect(Policy::custom(redirect));
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    let needs_https = |error| Failure::Unreachable(format!("needs HTTPS: {}", root_cause(&error)));
    Ok(StreamableHttpClientTransport::with_client(client.build().map_err(needs_https)?, config))
}

pub(super) fn classify(error: &StreamableHttpError<reqwest::Error>) -> Failure {
    use StreamableHttpError as HttpError;
    match error {
        HttpError::Client(error) if error.is_connect() => {
            Failure::Unreachable(format!("cannot be reached: {}", root_cause(error)))
        }
        HttpError::Client(error) => Failure::Broken(format!("broke off: {}", root_cause(error))),
        HttpError::ResponseBodyTooLarge { .. } => Failure::Unusable(TOO_LARGE.into()),
        HttpError::HttpStatus(answer) if answer.status == 429 => {
            Failure::Refused("is busy and ran nothing; try again later".into())
        }
        HttpError::AuthRequired(_) | HttpError::InsufficientScope(_) => {
            Failure::Unreachable("refused the credentials; check its `headers`".into())
        }
        HttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 4") => {
            Failure::Unreachable(format!("answered {text}"))
        }
        error => Failure::Broken(format!("failed: {error}")),
    }
}

/// Only to the same origin, such as from `/mcp` to `/mcp/`: the headers would go along.
fn redirect(attempt: Attempt) -> reqwest::redirect::Action {
    let is_same_origin =
        attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
    if is_same_origin && keeps_body && attempt.previous().len() < 5 {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}
