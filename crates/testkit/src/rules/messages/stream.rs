use serde_json::{Value, json};

use crate::answer::Stop;
use crate::rules::Response;
use crate::rules::prefix::sign;
use crate::rules::response::{Piece, Reply};

pub(in crate::rules) fn render(reply: &Reply, out: &mut Response) {
    let Reply { request, usage, .. } = reply;
    let mut message = json!({
        "id": format!("msg_{}", reply.id), "type": "message", "role": "assistant", "model": request.model,
        "content": [], "stop_reason": null, "stop_sequence": null,
        "usage": {
            "input_tokens": usage.input, "cache_creation_input_tokens": usage.cache_write,
            "cache_read_input_tokens": usage.cache_read, "output_tokens": 1,
        },
    });
    if request.dropped_reasoning > 0 {
        let dropped = |path| json!({"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"});
        message["input_transformations"] = request.dropped.iter().map(dropped).collect();
    }
    out.event(json!({"type": "message_start", "message": message}));
    out.event(json!({"type": "ping"}));

    // Blank text can't be replayed, so it does not count towards the position that a signature names.
    let mut position = 0;
    for (index, piece) in reply.pieces.iter().enumerate() {
        let start = |block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
        let delta = |kind: &str, field: &str, text: &str| {
            let delta = json!({"type": kind, field: text});
            json!({"type": "content_block_delta", "index": index, "delta": delta})
        };
        match piece {
            Piece::Text(text) => {
                out.event(start(json!({"type": "text", "text": ""})));
                out.deltas(text, |out, text| out.event(delta("text_delta", "text", text)));
            }
            Piece::Reasoning(text) => {
                let text = if request.wants_reasoning_text { text } else { "" };
                out.event(start(json!({"type": "thinking", "thinking": "", "signature": ""})));
                out.deltas(text, |out, text| out.event(delta("thinking_delta", "thinking", text)));
                out.event(delta(
                    "signature_delta",
                    "signature",
                    &sign(request.prefix.hash(), position, text),
                ));
            }
            Piece::Call { id, name, arguments } => {
                out.event(start(json!({"type": "tool_use", "id": id, "name": name, "input": {}})));
                out.event(delta("input_json_delta", "partial_json", ""));
                // A call with no arguments streams nothing more.
                let arguments = if arguments == "{}" { "" } else { arguments };
                out.deltas(arguments, |out, text| {
                    out.event(delta("input_json_delta", "partial_json", text))
                });
            }
        }
        position += usize::from(!matches!(piece, Piece::Text(text) if text.trim().is_empty()));
        out.event(json!({"type": "content_block_stop", "index": index}));
    }
    out.mark_content_end();

    let stop = match reply.stop {
        Stop::Natural if reply.has_calls() => "tool_use",
        Stop::Natural => "end_turn",
        Stop::Length => "max_tokens",
        Stop::Filtered => "refusal",
    };
    let details = (reply.stop == Stop::Filtered).then(
        || json!({"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}),
    );
    out.event(json!({
        "type": "message_delta",
        "delta": {"stop_reason": stop, "stop_sequence": null, "stop_details": details},
        "usage": {"input_tokens": usage.input, "output_tokens": usage.output},
    }));
    out.event(json!({"type": "message_stop"}));
}
