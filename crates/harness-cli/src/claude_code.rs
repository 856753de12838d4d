//! Claude Code, by its `stream-json` protocol.

use outboard_api::DeltaKind;
use outboard_engine::MessageRef;
use outboard_models::{Block, Call, Effort, ToolResult};
use serde_json::{Value, json};

use crate::checkpoint::uuid_of;
use crate::json::{list, reasoning, short, text, text_blocks};
use crate::protocol::{Instruction, Launch, Lines, Parsed, Protocol, ProtocolState, Variables};

// It refuses `--resume` without the conversation's file, and `--session-id` with it. It refuses
// both if the file has no message, as after a full disk.
const SCRIPT: &str = r#"how=--session-id
for file in "${CLAUDE_CONFIG_DIR:-$HOME/.claude}"/projects/*/"$CONVERSATION".jsonl; do
  [ -e "$file" ] || continue
  while read -r line; do
    case $line in *'"type":"user"'*|*'"type":"assistant"'*) how=--resume; continue 2; esac
  done < "$file" && rm "$file"
done
ANTHROPIC_BASE_URL="$GATEWAY" exec claude --print --verbose \
  --input-format stream-json --output-format stream-json \
  --include-partial-messages --replay-user-messages \
  --permission-mode bypassPermissions --disallowed-tools WebSearch \
  --append-system-prompt-file "$INSTRUCTIONS" \
  --model "$ANTHROPIC_MODEL" ${EFFORT:+--effort "$EFFORT"} "$how" "$CONVERSATION""#;

/// The gateway serves one model, so every role is set to it.
const MODEL_VARIABLES: [&str; 5] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];

/// The most blocks that are read from one line, which usually has one. Recording calls takes quadratic time.
const MAX_PARTS: usize = 1024;

pub(crate) struct ClaudeCode;

impl Protocol for ClaudeCode {
    fn script(&self, launch: &Launch) -> (&'static str, Variables) {
        let conversation = uuid_of(launch.session);
        let effort = launch.level().map_or("", |level| level.max(Effort::Low).as_str());
        let variables = [
            ("CONVERSATION", conversation.as_str()),
            ("EFFORT", effort),
            ("ANTHROPIC_API_KEY", "added-by-the-gateway"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            // Without it, it refuses to bypass permissions as root.
            ("IS_SANDBOX", "1"),
        ];
        let models = MODEL_VARIABLES.map(|name| (name, launch.model.id.as_str()));
        // It can't see that a cloud is behind the gateway, and those refuse betas that they lack.
        let betas =
            launch.model.dialect.cloud.map(|_| ("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1"));
        let variables = variables.into_iter().chain(models).chain(betas);
        (SCRIPT, variables.map(|(name, it)| (name, it.into())).collect())
    }

    fn read(&self, _: &mut ProtocolState, line: &Value) -> Vec<Parsed> {
        // A subagent's lines belong to the call that started it, and are not shown.
        if !line["parent_tool_use_id"].is_null() {
            return Vec::new();
        }
        let content = list(&line["message"]["content"]).iter().take(MAX_PARTS);
        match text(&line["type"]) {
            "stream_event" => streamed(&line["event"]).into_iter().collect(),
            // It reports its own errors as replies.
            "assistant" if line["message"]["model"] == "<synthetic>" => Vec::new(),
            "assistant" => content.filter_map(block).map(Parsed::Block).collect(),
            "user" => content.filter(|block| block["type"] == "tool_result").map(result).collect(),
            "command_lifecycle" if line["state"] == "started" => {
                vec![Parsed::Took(short(&line["command_uuid"]))]
            }
            "system" if line["subtype"] == "api_retry" => vec![Parsed::Retrying {
                attempt: line["attempt"].as_u64().and_then(|it| it.try_into().ok()).unwrap_or(1),
                delay_ms: line["retry_delay_ms"].as_f64().unwrap_or_default() as u64,
                cause: short(&line["error"]),
            }],
            "result" => {
                let causes = [&line["result"], &line["errors"][0], &line["subtype"]];
                let cause = causes.map(short).into_iter().find(|cause| !cause.is_empty());
                let error = (line["is_error"] == true).then(|| cause.unwrap_or_default());
                let taken = list(&line["user_message_uuids"]).iter().map(short).map(Parsed::Took);
                taken.chain([Parsed::Finished(error)]).collect()
            }
            _ => Vec::new(),
        }
    }

    fn write(&self, _: &ProtocolState, _: &Launch, instruction: Instruction<'_>) -> Vec<Lines> {
        match instruction {
            Instruction::Take(messages) => messages.into_iter().map(message).collect(),
            Instruction::Stop => {
                let request = json!({"subtype": "interrupt", "cancel_queued": true});
                let line =
                    json!({"type": "control_request", "request_id": "stop", "request": request});
                vec![Lines::one("stop", line)]
            }
        }
    }
}

fn message((uuid, message): (String, MessageRef<'_>)) -> Lines {
    let images = message.images.iter().map(|image| {
        let source = json!({"type": "base64", "media_type": image.media_type, "data": image.data});
        json!({"type": "image", "source": source})
    });
    let content: Vec<_> = images.chain(text_blocks(message)).collect();
    let mut line =
        json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": content}});
    // As a command, `/clear` would move it to a conversation that no restart resumes.
    if message.text.starts_with('/') {
        line["client_composed"] = true.into();
    }
    Lines::one(uuid, line)
}

fn streamed(event: &Value) -> Option<Parsed> {
    let delta = |kind, field| Some(Parsed::Delta(kind, text(&event["delta"][field]).into()));
    match (text(&event["type"]), text(&event["delta"]["type"])) {
        (_, "text_delta") => delta(DeltaKind::Text, "text"),
        (_, "thinking_delta") => delta(DeltaKind::Reasoning, "thinking"),
        ("message_start" | "message_stop", _) => Some(Parsed::ReplyEnded),
        _ => None,
    }
}

fn block(block: &Value) -> Option<Block> {
    Some(match text(&block["type"]) {
        "text" => Block::text(text(&block["text"])),
        "thinking" => reasoning(text(&block["thinking"]).into()),
        "tool_use" => {
            let input = block["input"].to_string();
            Block::Call(Call::new(short(&block["id"]), short(&block["name"]), input))
        }
        _ => return None,
    })
}

fn result(block: &Value) -> Parsed {
    let parts = list(&block["content"]).iter().map(|part| match part["text"].as_str() {
        Some(text) => text.to_owned(),
        None => format!("[{}]", short(&part["type"])),
    });
    let output =
        block["content"].as_str().map_or_else(|| Vec::from_iter(parts).join("\n"), str::to_owned);
    let result = ToolResult { is_error: block["is_error"] == true, ..ToolResult::text(output) };
    Parsed::CallFinished { wire_id: short(&block["tool_use_id"]), result }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_cannot_open_or_close_any_number_of_calls() {
        for (kind, part) in [("assistant", "tool_use"), ("user", "tool_result")] {
            let content = vec![json!({"type": part}); 3 * MAX_PARTS];
            let line = json!({"type": kind, "message": {"content": content}});
            assert_eq!(ClaudeCode.read(&mut ProtocolState::default(), &line).len(), MAX_PARTS);
        }
    }
}
