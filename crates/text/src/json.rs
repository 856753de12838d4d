//! Guards for parsing untrusted JSON.

use memchr::memmem;
use serde::Deserialize;
use serde::de::Error;

/// Under this key, `serde_json::Value` parses a string as more JSON, which gets round every limit on
/// depth and number of values. Other libraries turn on the feature that does this.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// `serde_json::from_slice`, safe for any input. Use it for all that Outboard did not write itself.
pub fn parse_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    if has_reserved_key(json) {
        return Err(Error::custom(format!("the key `{RESERVED_KEY}` is reserved")));
    }
    serde_json::from_slice(json)
}

fn has_reserved_key(json: &[u8]) -> bool {
    // To hide any of these letters takes an escape.
    if memmem::find(json, b"RawValue").is_none() && memmem::find(json, br"\u00").is_none() {
        return false;
    }
    let is_reserved = |name: &[u8]| {
        (RESERVED_KEY.len()..=6 * RESERVED_KEY.len()).contains(&name.len())
            && serde_json::from_slice::<String>(&[b"\"", name, b"\""].concat())
                .is_ok_and(|name| name == RESERVED_KEY)
    };
    let between_quotes = || json.split(|byte| *byte == b'"');
    between_quotes()
        .zip(between_quotes().skip(1))
        .any(|(name, after)| after.trim_ascii_start().starts_with(b":") && is_reserved(name))
}

/// What a JSON text would cost to hold: a value takes tens of bytes, however few it takes as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonShape {
    /// How deep its lists and objects nest.
    pub depth: usize,
    /// An upper bound on the number of values inside the outermost one.
    pub values: usize,
}

/// Measures a text without parsing it.
pub fn measure_json(json: &[u8]) -> JsonShape {
    let (mut shape, mut depth, mut is_quoted) = (JsonShape::default(), 0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (is_quoted, byte) {
            (_, b'"') => is_quoted = !is_quoted,
            (true, b'\\') => _ = bytes.next(),
            (false, b'[' | b'{') => {
                depth += 1;
                shape = JsonShape { depth: shape.depth.max(depth), values: shape.values + 1 };
            }
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => shape.values += 1,
            _ => {}
        }
    }
    shape
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn json_within_a_string_cannot_get_round_the_limit_of_depth() {
        for key in [RESERVED_KEY, r"\u0024serde_json::private::Raw\u0056alue"] {
            let nested = (0..200).fold("0".to_owned(), |inner, _| {
                let inner = inner.replace('\\', r"\u005c").replace('"', r"\u0022");
                format!("{}{{\"{key}\" : \"{inner}\"}}{}", "[".repeat(120), "]".repeat(120))
            });
            let refusal = parse_json::<Value>(nested.as_bytes()).unwrap_err().to_string();
            assert!(refusal.contains("is reserved"), "{refusal}");
        }
    }

    #[test]
    fn the_reserved_key_may_be_talked_about() {
        let call =
            json!({"pattern": RESERVED_KEY, "content": format!("{{\"{RESERVED_KEY}\": 1}}")});
        assert_eq!(parse_json::<Value>(call.to_string().as_bytes()).unwrap(), call);
    }
}
