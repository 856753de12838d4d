//! What a hostile sandbox may ask of the gateway, and what it is charged.

use outboard_fuzz::{Target, pieces};
use outboard_models::{Api, Usage};
use serde_json::Value;

use super::meter::{Meter, estimate};
use super::sanitize::sanitize;
use crate::fuzz::model;
use crate::process::{Event, Used};

/// Looks wherever a provider takes parts of a conversation, in a list or alone.
fn assert_self_contained(part: &Value) {
    if let Value::Array(parts) = part {
        return parts.iter().for_each(assert_self_contained);
    }
    let Value::Object(fields) = part else { return };
    for (name, value) in fields {
        match &name[..] {
            "content" | "output" => assert_self_contained(value),
            "source" if value.is_object() => {
                assert!(value["type"] != "url" && value["file_id"].is_null(), "{part}");
                assert_self_contained(&value["content"]);
            }
            "file_id" => assert!(value.is_null(), "{part}"),
            "image_url" | "file_url" if !value.is_null() => {
                assert!(value.as_str().is_some_and(|url| url.starts_with("data:")), "{part}");
            }
            _ => {}
        }
    }
}

fn assert_no_hosted_tool(holder: &Value) {
    for tool in holder["tools"].as_array().into_iter().flatten() {
        assert!(tool["type"] != "web_search" && tool["type"] != "mcp", "{tool}");
        assert_no_hosted_tool(tool);
    }
}

#[test]
fn a_sanitized_request_makes_the_provider_fetch_and_run_nothing() {
    let seeds = [
        r#"{"model":"m","mcp_servers":[],"tools":[{"name":"a"},{"type":"web_search"}],"messages":[{"content":[{"type":"tool_result","content":[{"type":"image","source":{"type":"base64"}}]}]}]}"#,
        r#"{"model":"m","store":true,"tools":[{"type":"namespace","tools":[{"type":"mcp"}]}],"input":[{"output":[{"image_url":"data:a"}]},{"tools":[{"type":"mcp"}]}]}"#,
        r#"{"model":"m","input":[{"output":[{"image_url":"https://a.invalid/"}]}]}"#,
        r#"{"model":"m","messages":[{"content":[{"content":[{"source":{"type":"url"}}]}]}]}"#,
    ];
    Target::new(seeds).words_in(include_str!("sanitize.rs")).run(|body| {
        let model = model(if body.len() % 2 == 0 { Api::Messages } else { Api::Responses });
        let Ok(request) = sanitize(model, body) else { return };
        assert!(request["model"] == "m" && request.get("mcp_servers").is_none());
        assert!(model.api == Api::Messages || request["store"] == false);
        assert_no_hosted_tool(&request);
        for item in ["messages", "input"].iter().filter_map(|it| request[it].as_array()).flatten() {
            assert_self_contained(item);
            assert_no_hosted_tool(item);
        }
        assert!(estimate(&request) > 0);
        assert_eq!(sanitize(model, request.to_string().as_bytes()), Ok(request));
    });
}

fn charged<'a>(api: Api, chunks: impl IntoIterator<Item = &'a [u8]>) -> Usage {
    let (events, mut received) = tokio::sync::mpsc::unbounded_channel();
    let input = Usage { input_tokens: 100, ..Usage::default() };
    let mut meter = Meter::new(model(api), input, None, events);
    chunks.into_iter().for_each(|chunk| meter.feed(chunk));
    drop(meter);
    let Ok(Event::Used(Used { usage, .. })) = received.try_recv() else {
        panic!("nothing was charged")
    };
    assert!(received.try_recv().is_err(), "it was charged twice");
    usage
}

#[test]
fn a_response_is_charged_once_and_alike_however_it_arrives() {
    let seeds = [
        r#"data: {"type":"message_start","message":{"usage":{"input_tokens":7}}}

data: {"type":"content_block_start","content_block":{"type":"text","text":"Hello, é"}}

data: {"type":"message_delta","usage":{"output_tokens":3}}

data: {"type":"message_stop"}

"#,
        r#"data: {"type":"response.output_text.delta","delta":"Hello, é"}

data: {"type":"response.completed","response":{"usage":{"input_tokens":7}}}

"#,
    ];
    Target::new(seeds).words_in(r#""error" "response.failed""#).rounds(500).run(|body| {
        for api in [Api::Messages, Api::Responses] {
            assert_eq!(charged(api, pieces(body)), charged(api, [body]));
        }
    });
}
