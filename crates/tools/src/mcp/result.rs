//! From the result of `tools/call` to what a model is shown. What is not shown is named.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde_json::Value;

use super::secrets::Secrets;
use crate::ToolOutput;
use crate::text::{count, excerpt, readable};

const MAX_IMAGES: usize = 8;

pub(super) fn output_of(result: &Value, secrets: &Secrets) -> ToolOutput {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let mut images = Vec::new();
    let mut parts: Vec<_> = blocks.iter().map(|block| describe(block, &mut images)).collect();
    let texts: Vec<_> = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
    let structured = &result["structuredContent"];
    if !structured.is_null() && !repeats(&texts, structured) {
        parts.push(structured.to_string());
    }
    let text = secrets.mask(&readable(parts.join("\n").as_bytes())).into_owned();
    ToolOutput { is_error: result["isError"] == true, images, ..ToolOutput::new(text) }
}

/// A block as text. An image is added to `images`.
fn describe(block: &Value, images: &mut Vec<Vec<u8>>) -> String {
    let content = block.get("resource").unwrap_or(block);
    let field = |name| content.get(name).and_then(Value::as_str);
    let heading = field("uri").map(|uri| format!("[{uri}]\n")).unwrap_or_default();
    if block["type"] == "resource_link" {
        let text = ["uri", "name", "title", "description", "mimeType"].map(field);
        let text = text.into_iter().flatten().map(str::to_owned);
        let size = content["size"].as_u64().map(|size| count(size, "byte"));
        return format!("[Link, not fetched: {}]", Vec::from_iter(text.chain(size)).join(", "));
    }
    if let Some(text) = field("text") {
        return heading + text;
    }

    let media_type = field("mimeType").unwrap_or("unknown").to_ascii_lowercase();
    let left_out = |why: &str| {
        format!("{heading}[Content of type {} is left out: {why}]", excerpt(&media_type, 60))
    };
    let Some(bytes) = field("data").or(field("blob")).and_then(decode) else {
        return left_out("it is not valid base64");
    };
    let is_svg = media_type.starts_with("image/svg");
    if !is_svg && (block["type"] == "image" || media_type.starts_with("image/")) {
        if images.len() == MAX_IMAGES {
            return left_out(&format!("a result shows only {MAX_IMAGES} images; ask for fewer"));
        }
        images.push(bytes);
        return format!("{heading}[Image {}]", images.len());
    }
    let may_be_text = block["type"] != "audio" && media_type != "application/pdf";
    match str::from_utf8(&bytes) {
        Ok(text) if may_be_text && !text.contains('\0') => heading + text,
        _ => left_out(&format!(
            "it has {}, and only UTF-8 text and images can be shown",
            count(bytes.len() as u64, "byte")
        )),
    }
}

/// Some servers wrap their lines, or leave out the padding.
fn decode(base64: &str) -> Option<Vec<u8>> {
    let digits = base64.replace(|c: char| c == '=' || c.is_ascii_whitespace(), "");
    BASE64_STANDARD_NO_PAD.decode(digits).ok()
}

/// Whether the text blocks already say all that `structured` does.
fn repeats(texts: &[&str], structured: &Value) -> bool {
    let encodes = |text: &str, value: &Value| {
        value == text || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value)
    };
    // The official Python SDK wraps what is no object in `result`, and gives a list's items a block each.
    let is_wrapped = structured.as_object().is_some_and(|fields| fields.len() == 1);
    let inner = structured.get("result").filter(|_| is_wrapped).unwrap_or(structured);
    let is_item_by_item = inner.as_array().is_some_and(|items| {
        items.len() == texts.len()
            && texts.iter().zip(items).all(|(text, item)| encodes(text, item))
    });
    !texts.is_empty() && is_item_by_item
        || texts.iter().any(|text| encodes(text, structured) || encodes(text, inner))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn output(content: Value, structured: Value) -> ToolOutput {
        output_of(
            &json!({"content": content, "structuredContent": structured}),
            &Secrets::default(),
        )
    }

    #[test]
    fn structured_content_is_shown_unless_the_text_already_has_it() {
        let row = json!({"id": 7, "name": "Ada"});
        for (texts, structured, shown) in [
            (&["one row"][..], row.clone(), "one row\n{\"id\":7,\"name\":\"Ada\"}"),
            (&["{\"id\": 7}"], row.clone(), "{\"id\": 7}\n{\"id\":7,\"name\":\"Ada\"}"),
            (&["{\"name\": \"Ada\", \"id\": 7}"], row, "{\"name\": \"Ada\", \"id\": 7}"),
            (&["done"], json!({"result": "done"}), "done"),
            (&["done"], json!({"result": "done", "id": 7}), "done\n{\"result\":\"done\",\"id\":7}"),
            (&["a", "2"], json!({"result": ["a", 2]}), "a\n2"),
            (&["a"], json!({"result": ["a", 2]}), "a\n{\"result\":[\"a\",2]}"),
            (&[], json!({"result": []}), "{\"result\":[]}"),
            (&["a"], Value::Null, "a"),
        ] {
            let content = texts.iter().map(|text| json!({"type": "text", "text": text}));
            assert_eq!(output(content.collect(), structured).text, shown);
        }
    }

    #[test]
    fn each_kind_of_content_is_shown_or_named() {
        let blob = |media_type, blob| json!({"type": "resource", "resource": {"uri": "a:b", "mimeType": media_type, "blob": blob}});
        for (block, shown) in [
            (json!({"type": "resource", "resource": {"uri": "a:b", "text": "c"}}), "[a:b]\nc"),
            (blob("text/csv", "YSwx"), "[a:b]\na,1"),
            (blob("image/svg+xml", "PHN2Zy8+"), "[a:b]\n<svg/>"),
            (blob("IMAGE/JPG", "AQ\nI"), "[a:b]\n[Image 1]"),
            (
                blob("image/png", "?"),
                "[a:b]\n[Content of type image/png is left out: it is not valid base64]",
            ),
            (
                blob("application/pdf", "JVBERg=="),
                "[a:b]\n[Content of type application/pdf is left out: it has 4 bytes, and only UTF-8 text and images can be shown]",
            ),
            (
                json!({"type": "audio", "mimeType": "audio/wav", "data": "AQI="}),
                "[Content of type audio/wav is left out: it has 2 bytes, and only UTF-8 text and images can be shown]",
            ),
            (
                json!({"type": "resource_link", "uri": "file:///a", "name": "a", "mimeType": "text/csv", "size": 9}),
                "[Link, not fetched: file:///a, a, text/csv, 9 bytes]",
            ),
        ] {
            assert_eq!(output(json!([block]), Value::Null).text, shown);
        }
    }

    #[test]
    fn a_failure_keeps_its_images_and_those_past_the_limit_are_named() {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "AQI="});
        let result = json!({"isError": true, "content": vec![image; 9]});
        let output = output_of(&result, &Secrets::default());
        assert_eq!((output.is_error, output.images), (true, vec![vec![1, 2]; 8]));
        assert!(output.text.ends_with("a result shows only 8 images; ask for fewer]"));
    }
}
