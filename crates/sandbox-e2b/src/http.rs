//! What the two E2B services have in common.

use std::time::Duration;

use outboard_driver::remote::{one_line, root_cause};
use outboard_driver::{Error, Result};
use reqwest::{Client, RequestBuilder, Response, header::HeaderValue, redirect::Policy};
use serde_json::Value;

/// A stream that is silent for longer, keepalives included, is dead.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(90);
const MAX_BODY_BYTES: usize = 4 << 20;

pub(super) fn client() -> Result<Client> {
    // Without a provider, making a TLS client panics. This fails only if the program has installed its own.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect would carry the key to another host.
    let builder = Client::builder()
        .redirect(Policy::none())
        .user_agent(concat!("outboard/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(15));
    builder.read_timeout(LONGEST_SILENCE).build().map_err(|error| {
        Error::Unavailable(format!(
            "cannot set up TLS ({}); install CA certificates or set SSL_CERT_FILE to a PEM file, in UTF-8 with no BOM",
            root_cause(&error)
        ))
    })
}

/// A header value that `Debug` does not show.
pub(super) fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(super) async fn send(request: RequestBuilder) -> Result<Response> {
    request.send().await.map_err(|error| match error.url().and_then(|url| url.host_str()) {
        Some(host) if error.is_connect() => Error::Unavailable(format!(
            "cannot reach E2B at {host} ({}); check the network, E2B_API_URL and E2B_SANDBOX_URL",
            root_cause(&error)
        )),
        _ => broken(&error),
    })
}

pub(super) async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| broken(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::Failed("E2B's answer is over 4 MiB".into()));
        }
    }
    Ok(body)
}

/// The reason in an error's body.
pub(super) fn message(body: &[u8]) -> String {
    let refusal: Value = serde_json::from_slice(body).unwrap_or_default();
    one_line(refusal["message"].as_str().map_or(body, str::as_bytes))
}

pub(super) fn broken(error: &reqwest::Error) -> Error {
    Error::Disconnected(format!("no answer from E2B: {}", root_cause(error)))
}
