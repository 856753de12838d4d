//! Masks secrets in a harness's requests, and stops the calls that would write the mask in their place.

use std::mem;
use std::sync::Arc;

use outboard_providers::Endpoint;
use outboard_sandbox::Sandbox;
use outboard_sandbox::unstable::{MASK, Secrets};
use outboard_tools::unstable::refuse_mask;
use serde_json::{Value, json};

use crate::json::{parse_object, text};

/// Masks all text but the model's own, which holds no secret and may be signed.
pub(super) fn mask_request(secrets: &Secrets, part: &mut Value) {
    const TEXT_FIELDS: [&str; 7] =
        ["system", "instructions", "messages", "input", "content", "output", "text"];
    match part {
        Value::String(_) => secrets.mask_json(part),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_request(secrets, item)),
        Value::Object(fields) => {
            let is = |name: &str, wanted: &str| fields.get(name).is_some_and(|it| it == wanted);
            let is_from_model = is("role", "assistant")
                || is("type", "reasoning")
                || is("type", "custom_tool_call");
            if !is_from_model {
                let texts =
                    fields.iter_mut().filter(|(name, _)| TEXT_FIELDS.contains(&name.as_str()));
                texts.for_each(|(_, inner)| mask_request(secrets, inner));
            }
        }
        _ => {}
    }
}

/// Passes a response on, but for the input of each call that [`refuse_mask`] refuses. That becomes the reason, so
/// the harness finds the call malformed and the model reads why.
pub(super) struct CallFilter {
    sandbox: Sandbox,
    secrets: Secrets,
    endpoint: Arc<Endpoint>,
    is_stream: bool,
    /// An unfinished event, or the body so far if it is no stream.
    buffer: Vec<u8>,
    /// On Messages, the input of the call under way. It is passed on in one piece.
    input: String,
}

impl CallFilter {
    pub(super) fn new(
        sandbox: Sandbox,
        secrets: Secrets,
        endpoint: Arc<Endpoint>,
        is_stream: bool,
    ) -> Self {
        Self { sandbox, secrets, endpoint, is_stream, buffer: Vec::new(), input: String::new() }
    }

    /// The bytes that are ready to be passed on.
    pub(super) async fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut ready = Vec::new();
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.buffer.extend_from_slice(piece);
            let ends_event = self.buffer.ends_with(b"\n\n") || self.buffer.ends_with(b"\n\r\n");
            if self.is_stream && ends_event {
                let event = mem::take(&mut self.buffer);
                ready.extend(self.replacement(&event).await.map_or(event, String::into_bytes));
            }
        }
        ready
    }

    /// The rest, once the response has ended.
    pub(super) async fn finish(&mut self) -> Vec<u8> {
        let rest = mem::take(&mut self.buffer);
        let Some(mut reply) = parse_object(&rest) else { return rest };
        let mut is_changed = false;
        for name in ["content", "output"] {
            for item in reply.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten() {
                is_changed |= self.replace_input(item).await;
            }
        }
        if is_changed { reply.to_string().into_bytes() } else { rest }
    }

    async fn replacement(&mut self, event: &[u8]) -> Option<String> {
        let lines = str::from_utf8(event).ok()?.lines();
        let data: String = lines.filter_map(|line| line.strip_prefix("data:")).collect();
        let mut data = parse_object(data.as_bytes())?;
        match text(&data["type"]) {
            "content_block_delta" if data["delta"]["type"] == "input_json_delta" => {
                self.input += text(&data["delta"]["partial_json"]);
                // An empty piece, so that a long input does not look like a stall.
                Some(input_event(&data["index"], ""))
            }
            "content_block_stop" if !self.input.is_empty() => {
                let mut call = json!({"arguments": mem::take(&mut self.input)});
                self.replace_input(&mut call).await;
                Some(input_event(&data["index"], text(&call["arguments"])) + &encode(&data))
            }
            "error" | "response.failed" => Some(self.endpoint.redact(&encode(&data))),
            // Codex takes its calls from this event alone.
            "response.output_item.done" => {
                self.replace_input(data.get_mut("item")?).await.then(|| encode(&data))
            }
            _ => None,
        }
    }

    /// Returns whether the call was refused.
    async fn replace_input(&self, call: &mut Value) -> bool {
        let name = if call.get("arguments").is_some() { "arguments" } else { "input" };
        let Some(input) = call.get_mut(name).filter(|it| it.to_string().contains(MASK)) else {
            return false;
        };
        let parsed = input.as_str().and_then(|json| parse_object(json.as_bytes()));
        let whole = parsed.as_ref().unwrap_or(input);
        let path = whole["file_path"].as_str();
        let Some(why) = refuse_mask(&self.sandbox, &self.secrets, whole, path).await else {
            return false;
        };
        let reason = json!({"this_call_was_not_run": why});
        *input = if input.is_string() { reason.to_string().into() } else { reason };
        true
    }
}

fn input_event(index: &Value, json: &str) -> String {
    let delta = json!({"type": "input_json_delta", "partial_json": json});
    encode(&json!({"type": "content_block_delta", "index": index, "delta": delta}))
}

fn encode(data: &Value) -> String {
    format!("event: {}\ndata: {data}\n\n", text(&data["type"]))
}
