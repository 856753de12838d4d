//! Requests that change something: they finish although their client hangs up, and a repeat with
//! the same `Idempotency-Key` gets the first answer.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use outboard::{Error, ErrorKind, unstable};

use crate::app::{Shared, State};
use crate::error::{ApiError, Result};
use crate::request::read_body;

pub(crate) const MAX_KEY: usize = 255;

/// Runs a request to its end, so that a hang-up never leaves it half done.
pub(crate) async fn finish(app: State, request: Request, next: Next) -> Result<Response> {
    app.tasks.spawn(next.run(request)).await.map_err(|_| ApiError::internal())
}

/// Runs a request that has a key at most once, and to its end. Any other just passes.
pub(crate) async fn once(app: State, request: Request, next: Next) -> Result<Response> {
    keyed(app, request, next, |error| error).await
}

/// Like [`once`], but only a success uses up the key.
pub(crate) async fn until_done(app: State, request: Request, next: Next) -> Result<Response> {
    keyed(app, request, next, |error| {
        Error::new(ErrorKind::Invalid, "invalid_input", error.to_string())
    })
    .await
}

/// `judged` is a failure as the library is to see it when it decides whether to free the key.
async fn keyed(
    app: State,
    request: Request,
    next: Next,
    judged: fn(Error) -> Error,
) -> Result<Response> {
    let Some(key) = key_of(request.headers())? else { return Ok(next.run(request).await) };
    let work = app.tasks.spawn(run_or_repeat(app.0.clone(), key, request, next, judged));
    work.await.map_err(|_| ApiError::internal())?
}

pub(crate) fn key_of(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    match key.to_str() {
        Ok(key) if (1..=MAX_KEY).contains(&key.len()) => Ok(Some(key.to_owned())),
        _ => Err(ApiError::invalid(format!(
            "`Idempotency-Key` must have 1 to {MAX_KEY} ASCII characters; a UUID will do"
        ))),
    }
}

/// An answer is stored as the three digits of its status, then its JSON.
async fn run_or_repeat(
    app: Shared,
    key: String,
    request: Request,
    next: Next,
    judged: fn(Error) -> Error,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let body = read_body(&app, parts.uri.path(), body).await?;
    let identity = [parts.uri.path().as_bytes(), b"\n", &body.bytes].concat();
    parts.extensions.insert(body);
    let named = parts.uri.path().split('/').nth(3).map(str::to_owned);
    let mut refusal = None;
    let work = async {
        let mut response = next.run(Request::from_parts(parts, Body::empty())).await;
        if let Some(error) = response.extensions_mut().remove::<ApiError>() {
            return Err(judged(refusal.insert(error).cause.clone()));
        }
        let status = response.status();
        let json = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        Ok([status.as_str().as_bytes(), &json.map_err(|_| ApiError::internal().cause)?].concat())
    };
    let subject = |answer: &[u8]| made_by(answer).or(named);
    let outcome = unstable::at_most_once(&app.outboard, &key, &identity, work, subject).await;
    let stored = outcome.map_err(|error| refusal.unwrap_or_else(|| error.into()))?;
    let (status, json) = stored.split_at_checked(3).ok_or_else(ApiError::internal)?;
    let status = StatusCode::from_bytes(status).map_err(|_| ApiError::internal())?;
    let headers = [(header::CONTENT_TYPE, "application/json")];
    Ok((status, headers, Body::from(json.to_vec())).into_response())
}

/// The session or sandbox that a stored answer says was made.
fn made_by(answer: &[u8]) -> Option<String> {
    let made: serde_json::Value = serde_json::from_slice(answer.strip_prefix(b"201")?).ok()?;
    made["id"]
        .as_str()
        .filter(|id| id.starts_with("ses_") || id.starts_with("sbx_"))
        .map(Into::into)
}
