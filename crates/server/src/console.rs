//! The web console's files and its sign-in. The files need no token, since the page shows no data until it has one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use outboard::{Error, ErrorCode};
use parking_lot::Mutex;
use rust_embed::Embed;
use serde_json::json;

use crate::Token;
use crate::app::App;
use crate::error::{error_response, not_found};
use crate::response::json;

/// The page shows hostile text and holds the operator's token. So only its own files run, nothing
/// loads from elsewhere, no string can become markup, and no other page can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 7] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::X_DNS_PREFETCH_CONTROL, "off"),
    (header::REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    // Always checked against the ETag, so that no upgrade mixes old modules with new.
    (header::CACHE_CONTROL, "no-cache"),
];

/// Short, because a link that is never opened stays in a terminal's history.
const CODE_LIFETIME: Duration = Duration::from_secs(60 * 60);

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(file))
        .route("/console/sign-in", post(sign_in))
        .route("/console/{*path}", get(file))
}

async fn file(uri: Uri, headers: HeaderMap) -> Response {
    let name = uri.path().strip_prefix("/console/").unwrap_or("index.html");
    let missing = || error_response(not_found("the console has no such file; it starts at /"));
    let media_type = match name.rsplit_once('.').map(|(_, extension)| extension) {
        // A debug build reads from the disk.
        _ if name.contains("..") || name.starts_with('/') => return missing(),
        Some("html") if uri.path() == "/" => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return missing(),
    };
    let Some(file) = Files::get(name) else { return missing() };
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let is_cached = headers.get(header::IF_NONE_MATCH).is_some_and(|known| known == &tag);
    let head = (HEADERS, [(header::ETAG, tag)]);
    if is_cached {
        (StatusCode::NOT_MODIFIED, head, ()).into_response()
    } else {
        (head, [(header::CONTENT_TYPE, media_type)], file.data).into_response()
    }
}

/// The codes of unused sign-in links, and when each was made.
///
/// A browser keeps every address that it visits, so a link holds a code that works once, and not the token.
#[derive(Debug, Default)]
pub(crate) struct SignInCodes(Mutex<Vec<(Token, Instant)>>);

impl SignInCodes {
    /// The code is in the fragment, which reaches no server's or proxy's log.
    pub(crate) fn link(&self, url: &str) -> String {
        let code = Token::random();
        let link = format!("{}/#code={}", url.trim_end_matches('/'), code.expose());
        self.0.lock().push((code, Instant::now()));
        link
    }

    fn take(&self, authorization: &[u8], now: Instant) -> bool {
        let mut codes = self.0.lock();
        codes.retain(|(_, made)| now < *made + CODE_LIFETIME);
        let found = codes.iter().position(|(code, _)| code.matches(authorization));
        found.map(|index| codes.swap_remove(index)).is_some()
    }
}

/// Gives the token for a code that is sent in its place.
async fn sign_in(app: State<Arc<App>>, headers: HeaderMap) -> Response {
    let code = headers.get(header::AUTHORIZATION);
    if !code.is_some_and(|code| app.sign_in_codes.take(code.as_bytes(), Instant::now())) {
        let message = "This link has been used, or is too old. Paste the token.";
        return error_response(Error::from_code(ErrorCode::Unauthorized, message));
    }
    let response = json(StatusCode::OK, &json!({"token": app.token.expose()}));
    ([(header::CACHE_CONTROL, "no-store")], response).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_good_for_an_hour() {
        let codes = SignInCodes::default();
        let [soon, late] = [(); 2].map(|()| codes.link("").replace("/#code=", "Bearer "));
        assert!(codes.take(soon.as_bytes(), Instant::now()));
        assert!(!codes.take(late.as_bytes(), Instant::now() + CODE_LIFETIME));
    }
}
