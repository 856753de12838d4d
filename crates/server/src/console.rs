//! The web console's files. They are open to all: the page holds nothing until it has the token.

use axum::Router;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rust_embed::Embed;

use crate::app::Shared;
use crate::error::{ApiError, Result};
use crate::sign_in;

/// The page shows hostile text and holds the operator's token. So only its own files run, nothing
/// loads from elsewhere, no string can become markup, and no other page can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const GUARDS: [(HeaderName, &str); 7] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::X_DNS_PREFETCH_CONTROL, "off"),
    (header::REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    // Always checked against the tag, so that no upgrade mixes old modules with new.
    (header::CACHE_CONTROL, "no-cache"),
];

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn router() -> Router<Shared> {
    Router::new()
        .route("/", get(file))
        .route("/console/sign-in", post(sign_in::redeem))
        .route("/console/{*path}", get(file))
}

async fn file(uri: Uri, headers: HeaderMap) -> Result<Response> {
    let name = uri.path().strip_prefix("/console/").unwrap_or("index.html");
    let missing = || ApiError::not_found("the console has no such file; it starts at /");
    let media_type = match name.rsplit_once('.').map(|(_, extension)| extension) {
        // A debug build reads from the disk.
        _ if name.contains("..") || name.starts_with('/') => return Err(missing()),
        Some("html") if uri.path() == "/" => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(missing()),
    };
    let file = Files::get(name).ok_or_else(missing)?;
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let is_cached = headers.get(header::IF_NONE_MATCH).is_some_and(|known| known == &tag);
    let head = (GUARDS, [(header::ETAG, tag)]);
    Ok(if is_cached {
        (StatusCode::NOT_MODIFIED, head, ()).into_response()
    } else {
        (head, [(header::CONTENT_TYPE, media_type)], file.data).into_response()
    })
}
