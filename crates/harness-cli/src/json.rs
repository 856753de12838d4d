//! Reads and writes the JSON that both harnesses use.

use outboard_engine::MessageRef;
use outboard_models::{Block, Extra, Image};
use outboard_text::{measure_json, parse_json};
use serde_json::{Value, json};

const MAX_VALUES: usize = 1 << 20;

/// The JSON object that a sandbox sent, unless it is something else or has too many parts.
pub(crate) fn parse_object(bytes: &[u8]) -> Option<Value> {
    let parsed = (measure_json(bytes).values <= MAX_VALUES).then(|| parse_json(bytes).ok())?;
    parsed.filter(Value::is_object)
}

/// Empty unless it is a string.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// The start of a string, for ids and messages that are stored.
pub(crate) fn short(value: &Value) -> String {
    text(value).chars().take(1000).collect()
}

/// A message's text, after what the model must know of its images.
pub(crate) fn text_blocks(message: MessageRef<'_>) -> impl Iterator<Item = Value> {
    let text = (!message.text.trim().is_empty()).then(|| message.text.to_owned());
    let texts = Image::notes(message.images).into_iter().chain(text);
    texts.map(|text| json!({"type": "text", "text": text}))
}

pub(crate) fn reasoning(text: String) -> Block {
    Block::Reasoning { text, extra: Extra::default() }
}
