use serde_json::{Value, json};

use super::AFTER_REASONING;
use crate::Conversation;
use crate::answer::Stop;
use crate::rules::Response;
use crate::rules::prefix::sign;
use crate::rules::response::{Piece, Reply};

pub(in crate::rules) fn render(reply: &Reply, out: &mut Response) {
    let Reply { request, usage, .. } = reply;
    let mut response = envelope(request, "in_progress");
    send(out, "created", json!({"response": response}));
    send(out, "in_progress", json!({"response": response}));
    let output: Vec<Value> = (0..reply.pieces.len()).map(|index| item(reply, index, out)).collect();
    out.mark_content_end();

    let (status, reason) = match reply.stop {
        Stop::Natural => ("completed", None),
        Stop::Length => ("incomplete", Some("max_output_tokens")),
        Stop::Filtered => ("incomplete", Some("content_filter")),
    };
    response["status"] = status.into();
    response["incomplete_details"] = reason.map(|reason| json!({"reason": reason})).into();
    response["output"] = output.into();
    response["usage"] = json!({
        "input_tokens": usage.prompt(),
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output, "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt() + usage.output,
    });
    if request.dropped_reasoning > 0 {
        let dropped = |id| json!({"type": "reasoning", "id": id, "action": "removed", "reason": "prefix_mismatch"});
        response["input_transformations"] = request.dropped.iter().map(dropped).collect();
    }
    send(out, status, json!({"response": response}));
}

pub(in crate::rules) fn render_failure(request: &Conversation, out: &mut Response) {
    let mut response = envelope(request, "failed");
    response["error"] = json!({"code": "server_error", "message": "Overloaded"});
    send(out, "failed", json!({"response": response}));
}

/// Streams one output item and returns its final form.
fn item(reply: &Reply, index: usize, out: &mut Response) -> Value {
    let bound = index > 0 && matches!(reply.pieces[index - 1], Piece::Reasoning(_));
    let (prefix, mut item) = match &reply.pieces[index] {
        Piece::Reasoning(_) => ("rs", json!({"type": "reasoning", "summary": []})),
        Piece::Text(_) => {
            let phase = if reply.has_calls() { "commentary" } else { "final_answer" };
            (
                "msg",
                json!({"type": "message", "status": "in_progress", "role": "assistant", "phase": phase, "content": []}),
            )
        }
        Piece::Call { id, name, .. } => (
            "fc",
            json!({"type": "function_call", "status": "in_progress", "call_id": id, "name": name, "arguments": ""}),
        ),
    };
    let mut id = format!("{prefix}_{}{index}", reply.id);
    id.extend(bound.then_some(AFTER_REASONING));
    item["id"] = json!(id);
    let within = |out: &mut Response, kind: &str, mut fields: Value| {
        fields["item_id"] = json!(id);
        fields["output_index"] = index.into();
        send(out, kind, fields);
    };

    send(out, "output_item.added", json!({"output_index": index, "item": item}));
    match &reply.pieces[index] {
        Piece::Reasoning(text) => {
            if reply.request.wants_reasoning_text {
                let part = |text: &str| json!({"type": "summary_text", "text": text});
                within(
                    out,
                    "reasoning_summary_part.added",
                    json!({"summary_index": 0, "part": part("")}),
                );
                out.deltas(text, |out, text| {
                    within(
                        out,
                        "reasoning_summary_text.delta",
                        json!({"summary_index": 0, "delta": text}),
                    );
                });
                within(
                    out,
                    "reasoning_summary_text.done",
                    json!({"summary_index": 0, "text": text}),
                );
                within(
                    out,
                    "reasoning_summary_part.done",
                    json!({"summary_index": 0, "part": part(text)}),
                );
                item["summary"] = json!([part(text)]);
            }
            item["encrypted_content"] = sign(reply.request.prefix.hash(), 0, &id).into();
        }
        Piece::Text(text) => {
            let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
            within(out, "content_part.added", json!({"content_index": 0, "part": part("")}));
            out.deltas(text, |out, text| {
                within(
                    out,
                    "output_text.delta",
                    json!({"content_index": 0, "delta": text, "logprobs": []}),
                );
            });
            within(
                out,
                "output_text.done",
                json!({"content_index": 0, "text": text, "logprobs": []}),
            );
            within(out, "content_part.done", json!({"content_index": 0, "part": part(text)}));
            item["content"] = json!([part(text)]);
        }
        Piece::Call { name, arguments, .. } => {
            out.deltas(arguments, |out, text| {
                within(out, "function_call_arguments.delta", json!({"delta": text}))
            });
            within(
                out,
                "function_call_arguments.done",
                json!({"name": name, "arguments": arguments}),
            );
            item["arguments"] = json!(arguments);
        }
    }
    if let Some(status) = item.get_mut("status") {
        let cut_short = reply.stop != Stop::Natural && index + 1 == reply.pieces.len();
        *status = if cut_short { "incomplete" } else { "completed" }.into();
    }
    send(out, "output_item.done", json!({"output_index": index, "item": item}));
    item
}

fn envelope(request: &Conversation, status: &str) -> Value {
    json!({
        "id": format!("resp_{:016x}", request.prefix.hash()), "object": "response", "created_at": 1_800_000_000,
        "status": status, "model": request.model, "error": null, "incomplete_details": null, "output": [],
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": null,
    })
}

fn send(out: &mut Response, kind: &str, mut fields: Value) {
    fields["type"] = format!("response.{kind}").into();
    fields["sequence_number"] = out.events.len().into();
    out.event(fields);
}
