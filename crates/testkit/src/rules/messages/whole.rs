//! A reply in one piece, which Claude Code asks for when a stream has broken.

use serde_json::Value;

use crate::rules::Response;

/// Puts the events of a stream together, as a client would.
pub(in crate::rules) fn whole(stream: &Response) -> Response {
    let (mut message, mut blocks) = (Value::Null, Vec::<Value>::new());
    let data = stream.events.iter().filter_map(|event| event.split_once("data: "));
    for mut event in data.filter_map(|(_, data)| serde_json::from_str::<Value>(data).ok()) {
        match (event["type"].take().as_str(), blocks.last_mut()) {
            (Some("message_start"), _) => message = event["message"].take(),
            (Some("content_block_start"), _) => blocks.push(event["content_block"].take()),
            (Some("content_block_delta"), Some(block)) => {
                for field in ["text", "thinking", "signature", "partial_json"] {
                    if let Some(piece) = event["delta"][field].as_str() {
                        let before = block[field].as_str().unwrap_or_default();
                        block[field] = format!("{before}{piece}").into();
                    }
                }
            }
            (Some("content_block_stop"), Some(Value::Object(block))) => {
                let json = block.remove("partial_json").unwrap_or_default();
                let input = serde_json::from_str(json.as_str().unwrap_or_default());
                block.extend(input.map(|input| ("input".to_owned(), input)));
            }
            (Some("message_delta"), _) => {
                message["stop_reason"] = event["delta"]["stop_reason"].take();
                message["stop_details"] = event["delta"]["stop_details"].take();
                message["usage"]["output_tokens"] = event["usage"]["output_tokens"].take();
            }
            _ => {}
        }
    }
    message["content"] = blocks.into();
    Response::whole(200, message.to_string())
}
