//! A repeat of a request with the same `Idempotency-Key` does nothing, and gets the first response.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use outboard::unstable;

use crate::error::{Result, internal, invalid};
use crate::handler::{Context, Extract};
use crate::request::{path_id, read_body};
use crate::router::{Kind, Route};

pub(crate) const MAX_KEY_BYTES: usize = 255;

pub(crate) struct IdempotencyKey(pub Option<String>);

impl Extract for IdempotencyKey {
    async fn extract(context: &mut Context) -> Result<Self> {
        match context.parts.headers.get("idempotency-key").map(|key| key.to_str()) {
            None => Ok(Self(None)),
            Some(Ok(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Self(Some(key.into()))),
            _ => Err(invalid(format!(
                "`Idempotency-Key` must have 1 to {MAX_KEY_BYTES} ASCII characters; a UUID will do"
            ))),
        }
    }
}

/// Runs the handler, or replays its stored response: the three digits of the status, then the JSON.
pub(crate) async fn run_once(route: &Route, mut context: Context, key: String) -> Result<Response> {
    let (app, uri) = (context.app.clone(), context.parts.uri.clone());
    let identity =
        [uri.path().as_bytes(), b"\n", read_body(&mut context).await?.bytes.as_ref()].concat();
    let mut failure = None;
    let work = async {
        let response = (route.handler)(context).await.map_err(|error| {
            let error = failure.insert(error);
            // The library frees the key after invalid input, but not after an error that may have had an effect.
            let frees_key = route.kind == Kind::PostIdempotent;
            if frees_key { invalid(error.to_string()) } else { error.clone() }
        })?;
        let status = response.status();
        let json = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        Ok([status.as_str().as_bytes(), &json.map_err(|_| internal())?].concat())
    };
    let subject = |stored: &[u8]| created_id(stored).or(path_id(&uri).map(Into::into));
    let stored = unstable::at_most_once(&app.outboard, &key, &identity, work, subject).await;
    let stored = stored.map_err(|error| failure.unwrap_or(error))?;

    let (status, json) = stored.split_at_checked(3).ok_or_else(internal)?;
    let status = StatusCode::from_bytes(status).map_err(|_| internal())?;
    Ok((status, [(header::CONTENT_TYPE, "application/json")], json.to_vec()).into_response())
}

/// The id of the session or sandbox that a stored 201 response describes.
fn created_id(stored: &[u8]) -> Option<String> {
    let created: serde_json::Value = serde_json::from_slice(stored.strip_prefix(b"201")?).ok()?;
    let id = created["id"].as_str()?;
    (id.starts_with("ses_") || id.starts_with("sbx_")).then(|| id.to_owned())
}
