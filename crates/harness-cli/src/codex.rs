//! Codex, by the JSON-RPC of `codex app-server`.

use outboard_api::DeltaKind;
use outboard_engine::MessageRef;
use outboard_models::{Block, Call, ToolResult};
use serde_json::{Value, json};

use crate::json::{list, reasoning, short, text, text_blocks};
use crate::protocol::{Instruction, Launch, Lines, Parsed, Protocol, ProtocolState, Variables};

// Killed in its first start, it leaves a lock in its index that stops the next ones, so an index of no
// threads is removed. Its own sandbox cannot start inside ours. The rest keeps it from calling
// anything but the gateway.
const SCRIPT: &str = r#"home="${CODEX_HOME:-$HOME/.codex}"
mkdir -p "$home"
set -- "$home"/sessions/*
[ -e "$1" ] || rm -f "$home"/state_*.sqlite*
exec codex app-server -c 'model_provider="outboard"' \
  -c "model_providers.outboard={name=\"outboard\",base_url=\"$GATEWAY/v1\",wire_api=\"responses\"}" \
  -c 'approval_policy="never"' -c 'sandbox_mode="danger-full-access"' \
  -c 'web_search="disabled"' -c check_for_update_on_startup=false \
  -c analytics.enabled=false -c feedback.enabled=false \
  -c features.plugins=false -c features.apps=false"#;

pub(crate) struct Codex;

impl Protocol for Codex {
    fn script(&self, _: &Launch) -> (&'static str, Variables) {
        (SCRIPT, Vec::new())
    }

    fn read(&self, state: &mut ProtocolState, line: &Value) -> Vec<Parsed> {
        let Some(method) = line["method"].as_str() else {
            return read_response(state, line).into_iter().collect();
        };
        let params = &line["params"];
        // Its subagents have threads of their own.
        if params["threadId"].as_str() != state.thread.as_deref() {
            return Vec::new();
        }
        let item = &params["item"];
        let delta = |kind| vec![Parsed::Delta(kind, text(&params["delta"]).to_owned())];
        let block = |block| vec![Parsed::Block(block)];
        match (method, text(&item["type"])) {
            ("item/started", "userMessage") => {
                state.turn = Some(short(&params["turnId"]));
                vec![Parsed::Took(short(&item["clientId"]))]
            }
            ("item/agentMessage/delta", _) => delta(DeltaKind::Text),
            ("item/reasoning/summaryTextDelta", _) => delta(DeltaKind::Reasoning),
            ("item/completed", "agentMessage") => block(Block::text(text(&item["text"]))),
            ("item/completed", "reasoning") => {
                let parts: Vec<_> = list(&item["summary"]).iter().map(text).collect();
                block(reasoning(parts.join("\n\n")))
            }
            ("item/started", _) => {
                call(item).map_or(Vec::new(), |call| vec![Parsed::Block(call), Parsed::ReplyEnded])
            }
            ("item/completed", _) if call(item).is_some() => {
                let output = item["aggregatedOutput"].as_str().unwrap_or(text(&item["status"]));
                let is_error = matches!(text(&item["status"]), "failed" | "declined");
                let result = ToolResult { is_error, ..ToolResult::text(output) };
                vec![Parsed::CallFinished { wire_id: short(&item["id"]), result }]
            }
            ("thread/tokenUsage/updated", _) => vec![Parsed::ReplyEnded],
            ("error", _) if params["willRetry"] == true => {
                let cause = short(&params["error"]["message"]);
                vec![Parsed::Retrying { attempt: 1, delay_ms: 0, cause }]
            }
            ("turn/completed", _) => {
                let turn = &params["turn"];
                let cause = turn["error"].get("message").unwrap_or(&turn["status"]);
                match (state.turn.take(), (turn["status"] != "completed").then(|| short(cause))) {
                    (None, Some(cause)) => vec![Parsed::Refused(cause)],
                    (_, error) => vec![Parsed::Finished(error)],
                }
            }
            _ => Vec::new(),
        }
    }

    fn write(
        &self,
        state: &ProtocolState,
        launch: &Launch,
        instruction: Instruction<'_>,
    ) -> Vec<Lines> {
        let thread = &state.thread;
        match (instruction, &state.turn) {
            (Instruction::Take(_), _) if !state.is_ready => open(state, launch),
            (Instruction::Take(messages), Some(turn)) => {
                let steer = |(uuid, message): (String, MessageRef<'_>)| {
                    let params = json!({"threadId": thread, "expectedTurnId": turn,
                        "clientUserMessageId": uuid, "input": input(message)});
                    // One that came too late for this turn is sent again, under another name.
                    Lines::one(format!("{uuid}.{turn:.40}"), request("turn/steer", params))
                };
                messages.into_iter().map(steer).collect()
            }
            (Instruction::Take(messages), None) => {
                let start = |(uuid, message): (String, MessageRef<'_>)| {
                    let params = json!({"threadId": thread, "clientUserMessageId": uuid,
                        "input": input(message), "effort": launch.level().map(|level| level.as_str())});
                    Lines::one(uuid, request("turn/start", params))
                };
                messages.into_iter().take(1).map(start).collect()
            }
            (Instruction::Stop, turn) => {
                // An interrupt alone leaves its commands running.
                let lines = vec![
                    request("turn/interrupt", json!({"threadId": thread, "turnId": turn})),
                    request("thread/backgroundTerminals/clean", json!({"threadId": thread})),
                ];
                vec![Lines { name: "stop".into(), lines }]
            }
        }
    }
}

/// The method serves as the id, since a response names only the id.
fn request(method: &str, params: Value) -> Value {
    json!({"id": method, "method": method, "params": params})
}

fn open(state: &ProtocolState, launch: &Launch) -> Vec<Lines> {
    let client = json!({"name": "outboard", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
    let lines = vec![request("initialize", hello), json!({"method": "initialized"})];
    let mut params =
        json!({"model": launch.model.id, "developerInstructions": launch.instructions});
    let mut method = "thread/start";
    if let Some(thread) = &state.thread {
        (method, params["threadId"]) = ("thread/resume", json!(thread));
        params["excludeTurns"] = true.into();
    }
    vec![Lines { name: "initialize".into(), lines }, Lines::one(method, request(method, params))]
}

fn read_response(state: &mut ProtocolState, line: &Value) -> Option<Parsed> {
    match (text(&line["id"]), line.get("error")) {
        ("thread/start" | "thread/resume", None) => {
            (state.thread, state.is_ready) = (Some(short(&line["result"]["thread"]["id"])), true);
        }
        ("thread/resume", Some(error)) if is_unresumable(text(&error["message"])) => {
            state.thread = None;
        }
        ("initialize" | "thread/start" | "thread/resume" | "turn/start", Some(error)) => {
            return Some(Parsed::Refused(short(&error["message"])));
        }
        _ => {}
    }
    None
}

/// The thread's file was never written, went with its sandbox, or was damaged by a full disk. Codex has
/// many messages for that. An OS error, such as a disk that is still full, may be transient.
fn is_unresumable(message: &str) -> bool {
    message.contains("failed to read session metadata")
        || message.contains("rollout") && !message.contains("os error")
}

fn input(message: MessageRef<'_>) -> Vec<Value> {
    let images = message.images.iter().map(|image| {
        json!({"type": "image", "url": format!("data:{};base64,{}", image.media_type, image.data)})
    });
    images.chain(text_blocks(message)).collect()
}

fn call(item: &Value) -> Option<Block> {
    let (name, input) = match text(&item["type"]) {
        "commandExecution" => {
            ("exec_command", json!({"command": item["command"], "cwd": item["cwd"]}))
        }
        "fileChange" => ("apply_patch", json!({"changes": item["changes"]})),
        "imageView" => ("view_image", json!({"path": item["path"]})),
        _ => return None,
    };
    Some(Block::Call(Call::new(short(&item["id"]), name, input.to_string())))
}
