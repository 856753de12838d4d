use serde_json::Value;

/// Each takes tens of bytes once parsed, however few it takes as text.
const MAX_VALUES: usize = 1 << 20;

/// The JSON object that a sandbox sent, unless it is something else or has too many parts.
pub(super) fn parse_object(bytes: &[u8]) -> Option<Value> {
    let (mut values, mut in_string, mut is_escaped) = (0, false, false);
    for byte in bytes {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    let parsed = (values <= MAX_VALUES).then(|| serde_json::from_slice(bytes).ok())?;
    parsed.filter(Value::is_object)
}

/// Empty unless it is a string.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// The start of a string, for ids and messages that are stored.
pub(super) fn short(value: &Value) -> String {
    text(value).chars().take(1000).collect()
}
