use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use outboard::input;
use outboard_text::{decode_unicode, measure_json, parse_json};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::whole::{KeptRoom, WholeBody, read_body};
use crate::app::Shared;
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};

/// Half of what the parser takes, so that a value can be read back from inside a stored record.
const MAX_DEPTH: usize = 64;
/// A parsed value takes far more memory than its text, so size alone is not enough of a limit.
const MAX_VALUES: usize = 250_000;
/// Parsing more than this would hold up other requests.
const INLINE_BYTES: usize = 256 << 10;

/// A JSON object, whatever the `Content-Type` says. No body at all counts as `{}`.
pub(crate) struct Json<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Shared> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Shared) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let WholeBody { bytes, reservation } = match parts.extensions.remove() {
            Some(whole) => whole,
            None => read_body(app, parts.uri.path(), body).await?,
        };
        if let Some(KeptRoom(kept)) = parts.extensions.get() {
            kept.get_or_init(|| reservation.clone());
        }
        let is_small = bytes.len() <= INLINE_BYTES;
        let read = move || {
            // Parsing goes on if the client hangs up.
            let _room = reservation;
            let object = parse(&bytes)?;
            drop(bytes);
            Ok(Self(input::from_json(object)?))
        };
        match is_small {
            true => read(),
            false => tokio::task::spawn_blocking(read).await.map_err(|_| ApiError::internal())?,
        }
    }
}

/// Reads a field in which null means something, so that only a missing one is `None`.
pub(crate) fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

fn parse(bytes: &[u8]) -> Result<Value> {
    let broken = |cause: &dyn std::fmt::Display| {
        let message = format!("the body is not JSON: {cause}");
        ApiError::new(StatusCode::BAD_REQUEST, "bad_json", message)
    };
    let text = decode_unicode(bytes).map_err(|cause| broken(&cause))?;
    let text = text.as_bytes();
    if text.trim_ascii().is_empty() {
        return Ok(Map::new().into());
    }
    let shape = measure_json(text);
    if shape.depth > MAX_DEPTH || shape.values > MAX_VALUES {
        return Err(ApiError::invalid(format!(
            "the body is past the limit of {MAX_DEPTH} levels of nesting or {MAX_VALUES} values"
        )));
    }
    match parse_json(text).map_err(|cause| broken(&cause))? {
        object @ Value::Object(_) => Ok(object),
        _ => Err(ApiError::invalid("the body must be a JSON object")),
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let (reference, schema) = operation.input::<T>();
        operation.entry["requestBody"] = json!({
            "required": schema.get("required").is_some(),
            "content": {"application/json": {"schema": reference}},
        });
    }
}
