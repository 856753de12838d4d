//! Streams of Google's Gemini API.

use outboard_api::ErrorCode;
use serde_json::Value;

use super::Result;
use super::draft::{
    Draft, Kind, Part, count, into_fields, take, take_arguments, take_items, take_string,
    without_cached_input,
};
use crate::{Failure, Model, Stop, Usage};

pub(super) fn read(draft: &mut Draft, model: &Model, mut chunk: Value) -> Result<()> {
    let mut candidate = take_items(&mut chunk, "candidates").into_iter().next().unwrap_or_default();
    for part in take_items(&mut take(&mut candidate, "content"), "parts") {
        read_part(draft, part);
    }
    let feedback = &chunk["promptFeedback"];
    if feedback["blockReason"].is_string() {
        draft.stop = Some(Stop::Refused);
        explain(draft, feedback, "blockReason", "blockReasonMessage");
    } else if candidate["finishReason"].is_string() {
        explain(draft, &candidate, "finishReason", "finishMessage");
    }
    draft.stop =
        stop(model, candidate["finishReason"].as_str().unwrap_or_default())?.or(draft.stop);
    let usage = &chunk["usageMetadata"];
    if usage["promptTokenCount"].is_u64() {
        let thoughts = count(&usage["thoughtsTokenCount"]);
        draft.usage = without_cached_input(Usage {
            input_tokens: count(&usage["promptTokenCount"]),
            cache_read_tokens: count(&usage["cachedContentTokenCount"]),
            cache_write_tokens: 0,
            output_tokens: count(&usage["candidatesTokenCount"]).saturating_add(thoughts),
            reasoning_tokens: thoughts,
        });
        // There is no closing event.
        draft.complete = draft.stop.is_some();
    }
    Ok(())
}

fn explain(draft: &mut Draft, details: &Value, reason: &str, message: &str) {
    let ratings = details["safetyRatings"].as_array().into_iter().flatten();
    let blocked = ratings.filter(|rating| rating["blocked"] == true).map(|it| &it["category"]);
    draft.explain_refusal([&details[reason]].into_iter().chain(blocked).chain([&details[message]]));
}

fn read_part(draft: &mut Draft, mut part: Value) {
    if let Some(call) = part.get_mut("functionCall").filter(|call| call.is_object()) {
        let (id, name) = (take_string(call, "id"), take_string(call, "name"));
        // A call arrives whole, so one without arguments was not cut.
        let text = take_arguments(call, "args");
        let text = if text.is_empty() { "{}".into() } else { text };
        if call.as_object().is_some_and(|rest| rest.is_empty()) {
            take(&mut part, "functionCall");
        }
        let fields = into_fields(part);
        draft.start(Part { kind: Kind::Call, id, name, text, fields, ..Part::default() });
        return;
    }
    let has_text = part["text"].is_string();
    let kind = if take(&mut part, "thought") == true { Kind::Reasoning } else { Kind::Text };
    let text = take_string(&mut part, "text");
    let fields = into_fields(part);
    if !has_text && fields.keys().any(|name| name != "thoughtSignature") {
        draft.start(Part { fields, ..Part::default() });
    } else if fields.is_empty()
        && draft.parts.last().is_some_and(|last| last.kind == kind && last.fields.is_empty())
    {
        // A signature must go back on the part that it came on, so only unsigned parts are joined.
        draft.append(draft.parts.len() - 1, text);
    } else if !text.is_empty() || !fields.is_empty() {
        draft.start(Part { kind, text, fields, ..Part::default() });
    }
}

fn stop(model: &Model, reason: &str) -> Result<Option<Stop>> {
    Ok(Some(match reason {
        "" | "FINISH_REASON_UNSPECIFIED" => return Ok(None),
        "MAX_TOKENS" | "CONTINUATION" => Stop::Length,
        "SAFETY"
        | "RECITATION"
        | "LANGUAGE"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT"
        | "ESCALATION"
        | "PUP_LIMITED_DISABLED"
        | "MODEL_ARMOR" => Stop::Refused,
        "MALFORMED_FUNCTION_CALL"
        | "MALFORMED_RESPONSE"
        | "UNEXPECTED_TOOL_CALL"
        | "TOO_MANY_TOOL_CALLS"
        | "OTHER" => {
            return Err(Failure::malformed(
                model,
                &format!("a reply that broke off with {reason}"),
            ));
        }
        "MISSING_THOUGHT_SIGNATURE" => {
            let message = format!(
                "{} misses a thought signature; compact the session or change its model",
                model.name()
            );
            return Err(Failure::fatal(ErrorCode::StaleReasoning, message));
        }
        _ => Stop::Done,
    }))
}
