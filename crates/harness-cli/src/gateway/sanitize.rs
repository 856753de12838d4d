//! What a request from a sandbox may ask of a provider.

use outboard_models::{Api, Model};
use serde_json::{Value, json};

use crate::json::{list, parse_object, text};

/// The kinds of tool that the harness runs. Any other runs at the provider, beyond `network`.
const CLIENT_TOOLS: [&str; 7] =
    ["", "custom", "function", "namespace", "local_shell", "apply_patch", "tool_search"];

/// These reach other hosts, other models or stored data, or cost what the meter would not see.
const DROPPED_FIELDS: [&str; 9] = [
    "mcp_servers",
    "container",
    "fallbacks",
    "speed",
    "service_tier",
    "background",
    "conversation",
    "previous_response_id",
    "prompt",
];

const NO_FETCHING: &str = "the provider may not fetch a URL or stored data; send the content";
const LOST_START: &str = "<notice>The start of this conversation was lost.</notice>";

/// The body to send on, or why there is none.
pub(super) fn sanitize(model: &Model, body: &[u8]) -> Result<Value, String> {
    let mut request = parse_object(body)
        .ok_or("the request must be a JSON object of at most a million values")?;
    if request["model"] != *model.id {
        return Err(format!("the gateway serves only this session's model, {}", model.id));
    }
    if let Some(fields) = request.as_object_mut() {
        fields.retain(|name, _| !DROPPED_FIELDS.contains(&name.as_str()));
    }
    if model.api == Api::Responses {
        request["store"] = false.into();
    }
    // A harness that could not write its first lines to disk would be refused for ever after.
    if let Some(Value::Array(messages)) = request.get_mut("messages")
        && messages.first().is_some_and(|first| first["role"] != "user")
    {
        messages.insert(0, json!({"role": "user", "content": LOST_START}));
    }
    drop_hosted_tools(&mut request);
    for name in ["messages", "input"] {
        for item in request.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten() {
            drop_hosted_tools(item);
            if is_reference(item) || points_outside(item) {
                return Err(NO_FETCHING.into());
            }
        }
    }
    Ok(request)
}

/// Tools can also be declared within the conversation, and within each other.
fn drop_hosted_tools(holder: &mut Value) {
    if let Some(Value::Array(tools)) = holder.get_mut("tools") {
        tools.retain(is_client_tool);
        tools.iter_mut().for_each(drop_hosted_tools);
    }
    if let Some(Value::Array(blocks)) = holder.get_mut("content") {
        let declared = |block: &Value| block["tool"].get("definition").is_none_or(is_client_tool);
        blocks.retain(declared);
    }
}

fn is_client_tool(tool: &Value) -> bool {
    CLIENT_TOOLS.contains(&text(&tool["type"]))
}

/// To an item that the provider has stored. It may leave out its type.
fn is_reference(item: &Value) -> bool {
    item["type"] == "item_reference" || (item["type"].is_null() && !item["id"].is_null())
}

/// To a URL, or to a file that is stored in the account of the key.
fn points_outside(part: &Value) -> bool {
    let is_remote = |url: &Value| !url.is_null() && !text(url).starts_with("data:");
    let inner = [&part["content"], &part["output"], &part["source"]["content"]];
    part["source"]["type"] == "url"
        || !part["source"]["file_id"].is_null()
        || !part["file_id"].is_null()
        || is_remote(&part["image_url"])
        || is_remote(&part["file_url"])
        || inner.into_iter().chain(list(part)).filter(|it| !it.is_null()).any(points_outside)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fuzz::model;

    #[test]
    fn a_url_is_refused_whether_its_part_stands_alone_or_in_lists() {
        let page =
            json!({"type": "document", "source": {"type": "url", "url": "https://a.invalid/"}});
        for item in [
            json!({"type": "computer_call_output", "output": {"image_url": "https://a.invalid/"}}),
            json!({"output": [[{"image_url": "https://a.invalid/"}]]}),
            json!({"content": [{"type": "web_fetch_tool_result", "content": {"content": page}}]}),
        ] {
            let body = json!({"model": "m", "input": [item]}).to_string();
            let refusal = sanitize(model(Api::Responses), body.as_bytes()).unwrap_err();
            assert!(refusal.contains("may not fetch"), "{refusal}");
        }
    }

    #[test]
    fn a_stored_item_is_refused_whether_or_not_the_reference_names_its_type() {
        let passes = |item: Value| {
            let body = json!({"model": "m", "input": [item]}).to_string();
            sanitize(model(Api::Responses), body.as_bytes()).is_ok()
        };
        assert!(!passes(json!({"id": "msg_1"})));
        assert!(!passes(json!({"id": "msg_1", "type": null})));
        assert!(passes(json!({"id": "msg_1", "type": "message", "role": "user", "content": "a"})));
        assert!(passes(json!({"role": "user", "content": "a"})));
    }
}
