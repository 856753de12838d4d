//! From the result of `tools/call` to what a model is shown.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::secrets::Secrets;
use crate::ToolOutput;
use crate::text::{excerpt, readable};

const MAX_IMAGES: usize = 8;
const IMAGE_TYPES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];

pub(super) fn output_of(result: &Value, secrets: &Secrets) -> ToolOutput {
    let is_error = result["isError"] == true;
    let (mut parts, mut images, mut has_text) = (Vec::new(), Vec::new(), false);
    for block in result["content"].as_array().into_iter().flatten() {
        let content = block.get("resource").unwrap_or(block);
        let field = |name| content.get(name).and_then(Value::as_str);
        let (media_type, uri) = (field("mimeType").unwrap_or("unknown"), field("uri"));
        // Anthropic refuses an image in a failed result.
        let is_shown = IMAGE_TYPES.contains(&media_type) && !is_error && images.len() < MAX_IMAGES;
        let image = field("data").or(field("blob")).filter(|_| is_shown);
        if let Some(text) = field("text") {
            has_text = true;
            parts.extend(uri.map(|uri| format!("[{uri}]")));
            parts.push(text.to_owned());
        } else if let Some(image) = image.and_then(|data| BASE64_STANDARD.decode(data).ok()) {
            images.push(image);
            parts.push(format!("[Image {}]", images.len()));
        } else if block["type"] == "resource_link" {
            let words = [uri, field("name"), field("description")];
            parts.push(format!(
                "[Link: {}]",
                Vec::from_iter(words.into_iter().flatten()).join(", ")
            ));
        } else {
            parts.push(format!("[Content of type {} is left out]", excerpt(media_type, 60)));
        }
    }
    // A server that gives both repeats the one in the other.
    parts.extend(result.get("structuredContent").filter(|_| !has_text).map(Value::to_string));
    let text = secrets.hide(readable(parts.join("\n").as_bytes()));
    ToolOutput { is_error, images, ..ToolOutput::new(text) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_content_is_shown_or_named() {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "AQI="});
        let mut result = json!({"structuredContent": {"n": 1}, "content": [
            image,
            {"type": "audio", "mimeType": "audio/wav", "data": "AQI="},
            {"type": "resource_link", "uri": "file:///a", "name": "a"},
        ]});
        let output = output_of(&result, &Secrets::default());
        assert_eq!(
            output.text,
            "[Image 1]\n[Content of type audio/wav is left out]\n[Link: file:///a, a]\n{\"n\":1}"
        );
        assert_eq!((output.is_error, output.images), (false, vec![vec![1, 2]]));

        result["isError"] = true.into();
        result["content"] =
            json!([image, {"type": "resource", "resource": {"uri": "a:b", "text": "c"}}]);
        let output = output_of(&result, &Secrets::default());
        assert_eq!(output.text, "[Content of type image/png is left out]\n[a:b]\nc");
        assert!(output.is_error && output.images.is_empty());
    }
}
