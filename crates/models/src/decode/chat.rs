//! Streams of Chat Completions and of compatible servers.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::draft::{
    Draft, Kind, Part, accumulate, count, filtered_categories, into_fields, take, take_arguments,
    take_items, take_string, without_cached_input,
};
use super::{Delta, Result};
use crate::{Failure, Model, Stop, Usage};

pub(super) fn read(draft: &mut Draft, model: &Model, mut chunk: Value) -> Result<()> {
    let mut choice = take_items(&mut chunk, "choices").into_iter().next().unwrap_or_default();
    let usages = [&chunk["usage"], &choice["usage"], &chunk["x_groq"]["usage"]];
    if let Some(usage) = usages.into_iter().find(|usage| usage.is_object()) {
        read_usage(draft, usage);
    }
    if !choice["error"].is_null() {
        return Err(Failure::in_stream(model, &choice));
    }
    // A server that does not stream sends `message`, and some put an empty `delta` beside it.
    let is_whole = choice["message"].is_object()
        && draft.parts.is_empty()
        && (choice["delta"].is_null() || choice["finish_reason"].is_string());
    // OpenRouter says `tool_calls` also when the last call was cut.
    let was_cut = matches!(
        choice["native_finish_reason"].as_str(),
        Some("length" | "max_tokens" | "max_output_tokens" | "MAX_TOKENS")
    );
    read_delta(draft, take(&mut choice, if is_whole { "message" } else { "delta" }), is_whole);
    let stop = match choice["finish_reason"].as_str().unwrap_or_default() {
        "" if !is_whole => return Ok(()),
        "length" | "max_tokens" => Stop::Length,
        _ if was_cut => Stop::Length,
        "model_length" | "model_context_window_exceeded" => Stop::WindowFull,
        "content_filter" | "refusal" => {
            let categories = filtered_categories(&choice["content_filter_results"]);
            let reason = choice.get("native_finish_reason").filter(|reason| reason.is_string());
            draft.explain_refusal([reason.unwrap_or(&choice["finish_reason"]), &categories]);
            Stop::Refused
        }
        reason @ ("error" | "network_error" | "abort" | "insufficient_system_resource") => {
            let what = format!("a reply that broke off with `{reason}`");
            return Err(Failure::malformed(model, &what));
        }
        _ => Stop::Done,
    };
    if draft.stop.is_none_or(|earlier| earlier == Stop::Done) {
        draft.stop = Some(stop);
    }
    Ok(())
}

fn read_delta(draft: &mut Draft, mut delta: Value, is_whole: bool) {
    take(&mut delta, "role");
    // Hosts that send both send the same text twice.
    let reasoning =
        ["reasoning_content", "reasoning"].map(|field| (field, take_string(&mut delta, field)));
    if let Some((field, text)) = reasoning.into_iter().find(|(_, text)| !text.is_empty()) {
        let position = part_of_kind(draft, Kind::Reasoning);
        draft.parts[position].fields.entry("field").or_insert_with(|| field.into());
        draft.append(position, text);
    }
    match take(&mut delta, "content") {
        Value::String(text) => append(draft, Kind::Text, text),
        Value::Array(parts) => {
            for mut part in parts {
                for mut thought in take_items(&mut part, "thinking") {
                    append(draft, Kind::Reasoning, take_string(&mut thought, "text"));
                }
                append(draft, Kind::Text, take_string(&mut part, "text"));
            }
        }
        _ => {}
    }
    let refusal = take_string(&mut delta, "refusal");
    if !refusal.is_empty() {
        draft.stop = Some(Stop::Refused);
        append(draft, Kind::Text, refusal);
    }
    for (number, mut fragment) in (0..).zip(take_items(&mut delta, "tool_calls")) {
        let index = take(&mut fragment, "index").as_u64();
        read_call(draft, if is_whole { Some(number) } else { index }, fragment);
    }
    for detail in take_items(&mut delta, "reasoning_details") {
        let position = part_of_kind(draft, Kind::Other);
        merge_detail(&mut draft.parts[position].fields, detail);
    }
    if delta.as_object().is_some_and(|rest| rest.values().any(|value| !value.is_null())) {
        let position = part_of_kind(draft, Kind::Other);
        accumulate(&mut draft.parts[position].fields, delta);
    }
}

/// The position of the one part of this kind, which is made if need be.
fn part_of_kind(draft: &mut Draft, kind: Kind) -> usize {
    let position = draft.parts.iter().position(|part| part.kind == kind);
    position.unwrap_or_else(|| draft.start(Part { kind, ..Part::default() }))
}

fn append(draft: &mut Draft, kind: Kind, text: String) {
    if !text.is_empty() {
        let position = part_of_kind(draft, kind);
        draft.append(position, text);
    }
}

/// Servers leave out `index`, send 0 for every call, leave out ids, repeat them, and repeat the name in each fragment.
fn read_call(draft: &mut Draft, index: Option<u64>, mut fragment: Value) {
    take(&mut fragment, "type");
    let id = take_string(&mut fragment, "id");
    let mut function = take(&mut fragment, "function");
    let (name, arguments) =
        (take_string(&mut function, "name"), take_arguments(&mut function, "arguments"));

    let is_at_index =
        |part: &Part| part.kind == Kind::Call && (index.is_none() || part.index == index);
    let same_id =
        draft.parts.iter().rposition(|part| is_at_index(part) && (id.is_empty() || part.id == id));
    let latest = same_id.or_else(|| draft.parts.iter().rposition(is_at_index));
    let mut is_repeat = false;
    let continued = latest.filter(|&position| {
        let call = &draft.parts[position];
        let is_finished = || {
            call.text.trim_end().ends_with('}')
                && serde_json::from_str::<IgnoredAny>(&call.text).is_ok()
        };
        if same_id.is_none() {
            return name.is_empty() && !is_finished() || call.id.is_empty() && call.name.is_empty();
        }
        if name.is_empty() || call.name.is_empty() {
            return true;
        }
        is_repeat = name == call.name;
        is_repeat
            && !((arguments.is_empty() || arguments.trim_start().starts_with('{')) && is_finished())
    });
    let position = match continued {
        Some(position) => {
            let call = &mut draft.parts[position];
            if call.id.is_empty() {
                call.id = id;
            }
            if call.name.is_empty() && !name.is_empty() {
                call.name.clone_from(&name);
                draft.deltas.push(Delta::CallNamed(name));
            }
            position
        }
        None if id.is_empty() && name.is_empty() && arguments.is_empty() => return,
        None => {
            draft.start(Part { kind: Kind::Call, index, id, name, is_repeat, ..Part::default() })
        }
    };
    draft.append(position, arguments);
    let fields = into_fields(fragment).into_iter().filter(|(_, value)| !value.is_null());
    draft.parts[position].fields.extend(fields);
}

/// OpenRouter streams each reasoning block in fragments, and takes it back only in one piece.
fn merge_detail(fields: &mut Map<String, Value>, detail: Value) {
    let details = fields.entry("reasoning_details").or_insert(Value::Array(Vec::new()));
    let Value::Array(details) = details else { return };

    let continues = |last: &&mut Value| {
        matches!(detail["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
            && last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && last["signature"].as_str().is_none_or(str::is_empty)
    };
    let Some(Value::Object(last)) = details.last_mut().filter(continues) else {
        return details.push(detail);
    };
    for (name, value) in into_fields(detail) {
        match (last.get_mut(&name), value) {
            (_, Value::Null) => {}
            (Some(Value::String(text)), Value::String(more))
                if name == "text" || name == "summary" =>
            {
                text.push_str(&more)
            }
            (_, value) => drop(last.insert(name, value)),
        }
    }
}

fn read_usage(draft: &mut Draft, usage: &Value) {
    let details = &usage["prompt_tokens_details"];
    let prompt = count(&usage["prompt_tokens"]);
    let cached =
        [&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
    // Some hosts count reasoning in the total only.
    let output = count(&usage["completion_tokens"])
        .max(count(&usage["total_tokens"]).saturating_sub(prompt));
    draft.usage = without_cached_input(Usage {
        input_tokens: prompt,
        cache_read_tokens: cached.into_iter().map(count).max().unwrap_or(0),
        cache_write_tokens: count(&details["cache_write_tokens"])
            .max(count(&usage["cache_creation_input_tokens"])),
        output_tokens: output,
        reasoning_tokens: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
    });
}
