use outboard::{Error, ErrorCode, input};
use outboard_text::{decode_unicode, measure_json, parse_json};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::read_body;
use crate::error::{Result, internal, invalid};
use crate::handler::{Context, Extract};
use crate::openapi::Operation;

/// Half of what the parser takes, so that a value can be read back from inside a stored record.
const MAX_DEPTH: usize = 64;
/// A parsed value takes far more memory than its text, so size alone is not enough of a limit.
const MAX_VALUES: usize = 250_000;
/// Parsing more than this on an async thread would hold up other requests.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// A JSON object, whatever the `Content-Type` says. No body at all counts as `{}`.
pub(crate) struct Json<T>(pub T);

impl<T: DeserializeOwned + JsonSchema + Send> Extract for Json<T> {
    async fn extract(context: &mut Context) -> Result<Self> {
        input::from_json(read_object(context).await?).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        let schemas = &mut operation.schemas.requests;
        operation.entry["requestBody"] = json!({
            "required": T::json_schema(schemas).get("required").is_some(),
            "content": {"application/json": {"schema": schemas.subschema_for::<T>()}},
        });
    }
}

/// Deserializes a field in which null has a meaning, so that only a missing one is `None`.
pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

async fn read_object(context: &mut Context) -> Result<Value> {
    let body = read_body(context).await?;
    let (bytes, reservation) = (std::mem::take(&mut body.bytes), body.reservation.clone());
    if bytes.len() <= MAX_INLINE_BYTES {
        return parse_object(&bytes);
    }
    let parsing = tokio::task::spawn_blocking(move || {
        // This thread goes on, and uses memory, even if the client disconnects.
        let _reservation = reservation;
        parse_object(&bytes)
    });
    parsing.await.map_err(|_| internal())?
}

fn parse_object(bytes: &[u8]) -> Result<Value> {
    let not_json = |cause: &dyn std::fmt::Display| {
        Error::from_code(ErrorCode::BadJson, format!("the body is not JSON: {cause}"))
    };
    let text = decode_unicode(bytes).map_err(|cause| not_json(&cause))?;
    let text = text.as_bytes();
    if text.trim_ascii().is_empty() {
        return Ok(Map::new().into());
    }
    let shape = measure_json(text);
    if shape.depth > MAX_DEPTH || shape.values > MAX_VALUES {
        return Err(invalid(format!(
            "the body is past the limit of {MAX_DEPTH} levels of nesting or {MAX_VALUES} values"
        )));
    }
    match parse_json(text).map_err(|cause| not_json(&cause))? {
        object @ Value::Object(_) => Ok(object),
        _ => Err(invalid("the body must be a JSON object")),
    }
}
