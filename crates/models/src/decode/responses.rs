//! Streams of OpenAI's Responses API.

use serde_json::{Value, json};

use super::Result;
use super::draft::{
    Draft, Kind, Part, count, filtered_categories, into_fields, take, take_arguments, take_items,
    take_string, without_cached_input,
};
use crate::reply::has;
use crate::{Failure, Model, Stop, Usage};

pub(super) fn read(draft: &mut Draft, model: &Model, name: &str, mut event: Value) -> Result<()> {
    if event["object"] == "response" {
        return complete(draft, model, event);
    }
    let kind = take(&mut event, "type");
    let index = event["output_index"].as_u64();
    match kind.as_str().unwrap_or(name).trim_start_matches("response.") {
        "output_item.added" => {
            draft.start(partial_item(index, take(&mut event, "item")));
        }
        "output_item.done" => {
            let part = final_item(index, take(&mut event, "item"));
            let is_same = |open: &Part| !open.done && open.kind == part.kind && open.index == index;
            let by_id = draft.parts.iter().position(|open| is_same(open) && open.id == part.id);
            finalize(draft, by_id.or_else(|| draft.parts.iter().position(is_same)), part);
        }
        "output_text.delta" | "refusal.delta" => append(draft, Kind::Text, event),
        "reasoning_summary_text.delta" | "reasoning_text.delta" => {
            append(draft, Kind::Reasoning, event)
        }
        "reasoning_summary_part.added" if count(&event["summary_index"]) > 0 => {
            draft.emit_delta(Kind::Reasoning, "\n\n".into());
        }
        "function_call_arguments.delta" => append(draft, Kind::Call, event),
        "completed" | "incomplete" | "done" => {
            return complete(draft, model, take(&mut event, "response"));
        }
        "failed" => return Err(Failure::in_stream(model, &event["response"])),
        _ => {}
    }
    Ok(())
}

/// llama.cpp sends no `output_index`, and refers to a call by its `call_id`.
fn append(draft: &mut Draft, kind: Kind, mut event: Value) {
    let index = event["output_index"].as_u64();
    let is_open =
        |part: &Part| !part.done && part.kind == kind && (index.is_none() || part.index == index);
    let by_id =
        draft.parts.iter().rposition(|part| is_open(part) && event["item_id"] == part.id.as_str());
    let position = match by_id.or_else(|| draft.parts.iter().rposition(is_open)) {
        Some(position) => position,
        None if kind == Kind::Call => return,
        None => draft.start(Part { kind, index, ..Part::default() }),
    };
    draft.append(position, take_string(&mut event, "delta"));
}

/// An item that is still being written, in a form that can be replayed if its final form never comes.
fn partial_item(index: Option<u64>, item: Value) -> Part {
    let mut part = Part { done: false, ..final_item(index, item) };
    part.fields.shift_remove("encrypted_content");
    if let Some(status) = part.fields.get_mut("status") {
        *status = "incomplete".into();
    }
    if part.kind == Kind::Text {
        let content = json!([{"type": "output_text", "text": null, "annotations": []}]);
        part.fields.insert("content".into(), content);
    }
    part
}

fn final_item(index: Option<u64>, mut item: Value) -> Part {
    let mut part = Part { index, done: true, ..Part::default() };
    match item["type"].as_str().unwrap_or_default() {
        "message" => {
            part.kind = Kind::Text;
            part.text = texts(&item["content"]).concat();
            if let Some([only]) =
                item.get_mut("content").and_then(Value::as_array_mut).map(Vec::as_mut_slice)
                && let Some(text) = only.get_mut("text")
            {
                *text = Value::Null;
            }
        }
        "reasoning" => {
            part.kind = Kind::Reasoning;
            let summary = texts(&item["summary"]);
            let shown = if summary.is_empty() { texts(&item["content"]) } else { summary };
            part.text = shown.join("\n\n");
        }
        "function_call" => {
            take(&mut item, "type");
            part.kind = Kind::Call;
            part.id = take_string(&mut item, "call_id");
            part.name = take_string(&mut item, "name");
            part.text = take_arguments(&mut item, "arguments");
        }
        _ => {}
    }
    Part { fields: into_fields(item), ..part }
}

fn texts(parts: &Value) -> Vec<&str> {
    let parts = parts.as_array().into_iter().flatten();
    parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect()
}

/// Puts an item's final form in the place of what was streamed of it.
fn finalize(draft: &mut Draft, position: Option<usize>, mut part: Part) {
    let Some(position) = position else {
        draft.start(part);
        return;
    };
    let streamed = std::mem::take(&mut draft.parts[position].text);
    if streamed.is_empty() {
        draft.emit_delta(part.kind, part.text.clone());
    } else if part.text.is_empty() && part.kind == Kind::Call {
        part.text = streamed;
    }
    draft.parts[position] = part;
}

fn complete(draft: &mut Draft, model: &Model, mut response: Value) -> Result<()> {
    if response["status"] == "failed" {
        return Err(Failure::in_stream(model, &response));
    }
    for (position, item) in take_items(&mut response, "output").into_iter().enumerate() {
        let mut listed = final_item(None, item);
        match draft.parts.get_mut(position) {
            None => finalize(draft, None, listed),
            Some(part) if part.kind != listed.kind => {}
            Some(part) if !part.done => finalize(draft, Some(position), listed),
            // Azure sends the encrypted reasoning only here.
            Some(part) if !has(&part.fields, "encrypted_content") => {
                part.fields.extend(listed.fields.shift_remove_entry("encrypted_content"));
            }
            Some(_) => {}
        }
    }
    let usage = &response["usage"];
    draft.usage = without_cached_input(Usage {
        input_tokens: count(&usage["input_tokens"]),
        cache_read_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
    });
    let refuses = |part: &Part| {
        part.fields.get("content").is_some_and(|content| content[0]["type"] == "refusal")
    };
    let filters = response["content_filters"].as_array().into_iter().flatten();
    let categories =
        Vec::from_iter(filters.map(|it| filtered_categories(&it["content_filter_results"])));
    let reason = &response["incomplete_details"]["reason"];
    draft.explain_refusal([reason].into_iter().chain(&categories));
    draft.stop = Some(match reason.as_str() {
        Some("content_filter") => Stop::Refused,
        _ if response["status"] == "incomplete" => Stop::Length,
        _ if draft.parts.iter().any(refuses) => Stop::Refused,
        _ => Stop::Done,
    });
    draft.complete = true;
    Ok(())
}
