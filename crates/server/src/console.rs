//! The web console's files. They need no token, since the page shows no data until it has one.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rust_embed::Embed;

use crate::app::App;
use crate::error::{error_response, not_found};
use crate::sign_in;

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

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(file))
        .route("/console/sign-in", post(sign_in::redeem))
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
