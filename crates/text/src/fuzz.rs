use outboard_fuzz::Target;
use serde_json::Value;

use crate::{JsonShape, decode_prose, decode_text, measure_json, parse_json};

#[test]
fn decoded_text_is_clean_and_reads_alike_when_saved_another_way() {
    let seeds: [&[u8]; 4] =
        [b"caf\xc3\xa9\r\nb\r", b"\xff\xfea\0\r\0\n\0\x3d\xd8\x42\xde", b"\0a\0 \0b", b"\x93a\x94"];
    Target::new(seeds).run(|bytes| {
        let Ok(text) = decode_prose(bytes) else { return };
        assert!(!text.contains(['\0', '\r']) && !text.starts_with('\u{feff}'));
        assert!(
            decode_text(bytes)
                .ok()
                .is_none_or(|it| it.split_whitespace().eq(text.split_whitespace()))
        );

        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.as_bytes(), windows.as_bytes(), &wide] {
            assert_eq!(decode_text(saved).as_ref(), Ok(&text));
        }
    });
}

fn shape_of(value: &Value) -> JsonShape {
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter().map(shape_of).collect(),
        Value::Object(fields) => fields.values().map(shape_of).collect(),
        _ => return JsonShape::default(),
    };
    JsonShape {
        depth: 1 + inner.iter().map(|shape| shape.depth).max().unwrap_or(0),
        values: inner.iter().map(|shape| 1 + shape.values).sum(),
    }
}

#[test]
fn json_holds_no_more_than_was_measured() {
    let seeds = [
        r#"{"a":[1,{"b":"\\","c":"\",["}],"d":[[],{}]}"#,
        r#"[{"$serde_json::private::RawValue":"[[[[1,2,3]]]]"}]"#,
        r#"{"\u0024serde_json::private::Raw\u0056alue" :"[[1,2]]"}"#,
    ];
    Target::new(seeds).run(|json| {
        let Ok(value) = parse_json::<Value>(json) else { return };
        let (held, measured) = (shape_of(&value), measure_json(json));
        assert!(held.depth <= measured.depth && held.values <= measured.values);
        assert_eq!(parse_json::<Value>(value.to_string().as_bytes()).unwrap(), value);
    });
}
