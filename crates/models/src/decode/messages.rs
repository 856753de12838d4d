//! Streams of Anthropic's Messages API.

use outboard_text::parse_json;
use serde::Deserialize;
use serde_json::Value;

use super::Result;
use super::draft::{Draft, Kind, Part, accumulate, into_fields, take, take_items, take_string};
use crate::{Failure, Model, Stop};

pub(super) fn read(draft: &mut Draft, model: &Model, name: &str, mut event: Value) -> Result<()> {
    let kind = take(&mut event, "type");
    let index = event["index"].as_u64();
    match kind.as_str().unwrap_or(name) {
        "message_start" => read_usage(draft, &event["message"]["usage"]),
        "content_block_start" => start_block(draft, index, take(&mut event, "content_block")),
        "content_block_delta" => {
            let Some(position) = draft.parts.iter().rposition(|part| part.index == index) else {
                return Err(Failure::malformed(model, "a part of a block that it never began"));
            };
            read_delta(draft, position, take(&mut event, "delta"));
        }
        "message_delta" => {
            read_usage(draft, &event["usage"]);
            read_stop(draft, &event["delta"]);
        }
        "message_stop" => complete(draft),
        // The whole reply, from a server that does not stream.
        "message" if event["content"].is_array() => {
            take_items(&mut event, "content")
                .into_iter()
                .for_each(|block| start_block(draft, None, block));
            read_usage(draft, &event["usage"]);
            draft.stop = Some(Stop::Done);
            read_stop(draft, &event);
            complete(draft);
        }
        _ => {}
    }
    Ok(())
}

/// Nearly all of a stream is plain deltas, which are read here without building a tree of JSON.
///
/// Returns false, having done nothing, for an event that is anything more or less.
pub(super) fn read_plain_delta(draft: &mut Draft, data: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Event<'a> {
        r#type: &'a str,
        index: u64,
        #[serde(borrow)]
        delta: Piece<'a>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Piece<'a> {
        r#type: &'a str,
        text: Option<String>,
        thinking: Option<String>,
        partial_json: Option<String>,
    }
    let Ok(Event { r#type: "content_block_delta", index, delta }) = serde_json::from_str(data)
    else {
        return false;
    };
    let Some(position) = draft.parts.iter().rposition(|part| part.index == Some(index)) else {
        return false;
    };
    let text = match (delta.r#type, draft.parts[position].kind) {
        ("text_delta", Kind::Text) => delta.text,
        ("thinking_delta", Kind::Reasoning) => delta.thinking,
        ("input_json_delta", Kind::Call) => delta.partial_json,
        _ => None,
    };
    text.map(|text| draft.append(position, text)).is_some()
}

fn start_block(draft: &mut Draft, index: Option<u64>, mut block: Value) {
    let mut part = Part { index, ..Part::default() };
    match block["type"].as_str().unwrap_or_default() {
        "text" => (part.kind, part.text) = (Kind::Text, take_string(&mut block, "text")),
        "thinking" => {
            (part.kind, part.text) = (Kind::Reasoning, take_string(&mut block, "thinking"))
        }
        "redacted_thinking" => part.kind = Kind::Reasoning,
        "tool_use" => {
            (part.kind, part.id, part.name) =
                (Kind::Call, take_string(&mut block, "id"), take_string(&mut block, "name"));
        }
        _ => {}
    }
    if matches!(block["type"].as_str(), Some("text" | "thinking" | "tool_use")) {
        take(&mut block, "type");
    }
    draft.start(Part { fields: into_fields(block), ..part });
}

fn read_delta(draft: &mut Draft, position: usize, mut delta: Value) {
    let part = &mut draft.parts[position];
    match (take_string(&mut delta, "type").as_str(), part.kind) {
        ("text_delta", Kind::Text) => draft.append(position, take_string(&mut delta, "text")),
        ("thinking_delta", Kind::Reasoning) => {
            draft.append(position, take_string(&mut delta, "thinking"))
        }
        ("input_json_delta", Kind::Call | Kind::Other) => {
            draft.append(position, take_string(&mut delta, "partial_json"))
        }
        ("citations_delta", Kind::Text) => {
            let citation = take(&mut delta, "citation");
            accumulate(&mut part.fields, Value::from_iter([("citations", vec![citation])]));
        }
        // Most servers send it once, some in pieces, and some again.
        ("signature_delta", _) if part.fields.get("signature") == Some(&delta["signature"]) => {}
        ("signature_delta", Kind::Reasoning) | (_, Kind::Other) => {
            accumulate(&mut part.fields, delta)
        }
        // A guess at how a new kind of delta changes a known block could make the provider refuse the block.
        _ => {}
    }
}

fn complete(draft: &mut Draft) {
    draft.complete = true;
    for part in &mut draft.parts {
        if part.kind == Kind::Call {
            let given_at_start = part.fields.shift_remove("input").unwrap_or_default();
            let has_fields = given_at_start.as_object().is_some_and(|fields| !fields.is_empty());
            if has_fields && part.text.is_empty() {
                part.text = given_at_start.to_string();
            }
        } else if part.kind == Kind::Other
            && let Ok(input) = parse_json(part.text.as_bytes())
        {
            part.fields.insert("input".into(), input);
        }
    }
}

/// Counts are totals so far, and an event may leave any of them out.
fn read_usage(draft: &mut Draft, usage: &Value) {
    let total = &mut draft.usage;
    for (field, reported) in [
        (&mut total.input_tokens, &usage["input_tokens"]),
        (&mut total.cache_read_tokens, &usage["cache_read_input_tokens"]),
        (&mut total.cache_write_tokens, &usage["cache_creation_input_tokens"]),
        (&mut total.output_tokens, &usage["output_tokens"]),
        (&mut total.reasoning_tokens, &usage["output_tokens_details"]["thinking_tokens"]),
    ] {
        *field = reported.as_u64().unwrap_or(*field);
    }
}

fn read_stop(draft: &mut Draft, message: &Value) {
    draft.stop = stop(&message["stop_reason"]).or(draft.stop);
    let details = &message["stop_details"];
    draft.explain_refusal([&details["category"], &details["explanation"]]);
}

fn stop(reason: &Value) -> Option<Stop> {
    Some(match reason.as_str()? {
        "max_tokens" => Stop::Length,
        "pause_turn" => Stop::Pause,
        "refusal" => Stop::Refused,
        "model_context_window_exceeded" => Stop::WindowFull,
        _ => Stop::Done,
    })
}
