use serde_json::{Value, json};

use crate::answer::Stop;
use crate::rules::Response;
use crate::rules::prefix::sign;
use crate::rules::response::{Piece, Reply};

pub(in crate::rules) fn render(reply: &Reply, out: &mut Response) {
    let Reply { request, usage, .. } = reply;
    let chunk = |part: Value| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}],
            "usageMetadata": {"promptTokenCount": usage.prompt(), "totalTokenCount": usage.prompt()},
            "modelVersion": request.model, "responseId": reply.id,
        })
    };
    let send = |out: &mut Response, chunk: Value| out.events.push(format!("data: {chunk}\r\n\r\n"));
    let mut finish = match reply.stop {
        Stop::Natural => "STOP",
        Stop::Length => "MAX_TOKENS",
        Stop::Filtered => "SAFETY",
    };
    // The first call carries the signature; in a reply without calls, a last part of empty text does.
    let mut signature = Some(sign(request.prefix.hash(), 0, ""));
    let mut signed = |mut part: Value| {
        if let Some(signature) = signature.take() {
            part["thoughtSignature"] = signature.into();
        }
        part
    };
    for piece in &reply.pieces {
        match piece {
            Piece::Text(text) => {
                out.deltas(text, |out, text| send(out, chunk(json!({"text": text}))))
            }
            Piece::Reasoning(text) if request.wants_reasoning_text => {
                out.deltas(text, |out, text| {
                    send(out, chunk(json!({"text": text, "thought": true})))
                });
            }
            Piece::Reasoning(_) => {}
            Piece::Call { id, name, arguments } => {
                let Some(args) = serde_json::from_str(arguments).ok().filter(Value::is_object)
                else {
                    finish = if reply.stop == Stop::Natural {
                        "MALFORMED_FUNCTION_CALL"
                    } else {
                        finish
                    };
                    break;
                };
                let mut call = json!({"name": name, "args": args});
                if !id.is_empty() {
                    call["id"] = json!(id);
                }
                send(out, chunk(signed(json!({"functionCall": call}))));
                out.mark_midway();
            }
        }
    }
    out.mark_content_end();

    let mut last = chunk(if out.events.is_empty() {
        json!({"text": ""})
    } else {
        signed(json!({"text": ""}))
    });
    last["candidates"][0]["finishReason"] = finish.into();
    last["usageMetadata"] = json!({
        "promptTokenCount": usage.prompt(), "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output.saturating_sub(usage.reasoning), "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.prompt() + usage.output,
    });
    send(out, last);
}
