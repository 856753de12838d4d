use serde_json::{Value, json};

use crate::answer::Stop;
use crate::rules::Response;
use crate::rules::prefix::sign;
use crate::rules::response::{Piece, Reply};

pub(in crate::rules) fn render(reply: &Reply, out: &mut Response) {
    let Reply { request, usage, .. } = reply;
    let chunk = |choices: Value, usage: Value| {
        let chunk = json!({
            "id": format!("chatcmpl-{}", reply.id), "object": "chat.completion.chunk", "created": 1_800_000_000,
            "model": request.model, "choices": choices, "usage": usage,
        });
        format!("data: {chunk}\n\n")
    };
    let choice = |delta: Value, finish: Option<&str>| {
        chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null)
    };
    let send = |out: &mut Response, delta: Value| out.events.push(choice(delta, None));
    // Claude behind OpenRouter signs its reasoning; other hosts send it bare.
    let signs = request.model.starts_with("anthropic/");
    let details = |field: &str, text: &str| {
        let format = "anthropic-claude-v1";
        json!([{"type": "reasoning.text", field: text, "format": format, "index": 0}])
    };

    out.events.push(": processing\n\n".to_owned());
    send(out, json!({"role": "assistant", "content": ""}));
    let (mut calls, mut reasoning) = (0, String::new());
    for piece in &reply.pieces {
        match piece {
            Piece::Text(text) => out.deltas(text, |out, text| send(out, json!({"content": text}))),
            Piece::Reasoning(text) if signs => {
                reasoning.push_str(text);
                out.deltas(text, |out, text| {
                    send(
                        out,
                        json!({"reasoning": text, "reasoning_details": details("text", text)}),
                    )
                });
            }
            Piece::Reasoning(text) => {
                out.deltas(text, |out, text| send(out, json!({"reasoning_content": text})))
            }
            Piece::Call { id, name, arguments } => {
                let function = json!({"name": name, "arguments": ""});
                send(
                    out,
                    json!({"tool_calls": [{"index": calls, "id": id, "type": "function", "function": function}]}),
                );
                out.deltas(arguments, |out, text| {
                    send(
                        out,
                        json!({"tool_calls": [{"index": calls, "function": {"arguments": text}}]}),
                    );
                });
                calls += 1;
            }
        }
    }
    if !reasoning.is_empty() {
        send(
            out,
            json!({"reasoning_details": details("signature", &sign(request.prefix.hash(), 0, &reasoning))}),
        );
    }
    out.mark_content_end();

    let finish = match reply.stop {
        Stop::Natural if reply.has_calls() => "tool_calls",
        Stop::Natural => "stop",
        Stop::Length => "length",
        Stop::Filtered => "content_filter",
    };
    out.events.push(choice(json!({}), Some(finish)));
    if request.wants_usage {
        let usage = json!({
            "prompt_tokens": usage.prompt(), "completion_tokens": usage.output,
            "total_tokens": usage.prompt() + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        });
        out.events.push(chunk(json!([]), usage));
    }
    out.events.push("data: [DONE]\n\n".to_owned());
}
