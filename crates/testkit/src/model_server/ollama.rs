//! Ollama's own API, as far as a client needs it to learn the context window.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde_json::{Value, json};

pub(super) struct Ollama {
    window: u64,
    loaded: Mutex<BTreeSet<String>>,
}

impl Ollama {
    pub(super) fn new(window: u64) -> Self {
        Self { window, loaded: Mutex::default() }
    }

    /// The status and body of the answer to a request below `/api/`.
    pub(super) fn answer(&self, method: &str, operation: &str, body: &[u8]) -> (u16, Value) {
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        let model = request["model"].as_str().unwrap_or_default();
        let tagged = if model.contains(':') { model.into() } else { format!("{model}:latest") };
        match (method, operation) {
            ("GET", "ps") => {
                let entry =
                    |name| json!({"name": name, "model": name, "context_length": self.window});
                (
                    200,
                    json!({"models": Vec::from_iter(self.loaded.lock().iter().cloned().map(entry))}),
                )
            }
            ("POST", _) if model.is_empty() => (400, json!({"error": "model is required"})),
            // What the model was trained for, which is not what it runs with.
            ("POST", "show") => (200, json!({"model_info": {"llama.context_length": 131_072}})),
            ("POST", "generate") if request["prompt"].is_null() => {
                self.loaded.lock().insert(tagged);
                (200, json!({"model": model, "response": "", "done": true, "done_reason": "load"}))
            }
            ("POST", "chat") => {
                self.loaded.lock().insert(tagged);
                self.chat(&request)
            }
            _ => (404, json!({"error": "not modelled"})),
        }
    }

    /// Whether Ollama would drop a part of this request's prompt, before or while it answers.
    pub(super) fn would_cut(&self, request: &Value) -> bool {
        prompt_tokens(request) + request["max_tokens"].as_u64().unwrap_or(0) > self.window
    }

    fn chat(&self, request: &Value) -> (u16, Value) {
        let is_native = |message: &Value| {
            let mut calls = message["tool_calls"].as_array().into_iter().flatten();
            message["content"].is_string()
                && calls.all(|it| it["function"]["arguments"].is_object())
        };
        if !request["messages"].as_array().into_iter().flatten().all(is_native) {
            return (400, json!({"error": "json: cannot unmarshal into ChatRequest.messages"}));
        }
        let (tokens, window) = (prompt_tokens(request), self.window);
        if tokens > window && request["truncate"] == false {
            let error = format!(
                "request ({tokens} tokens) exceeds the available context size ({window} tokens)"
            );
            return (400, json!({"error": error}));
        }
        let message = json!({"role": "assistant", "content": "A"});
        (200, json!({"message": message, "done": true, "prompt_eval_count": tokens.min(window)}))
    }
}

/// As in many open models, each digit is a token, so a prompt's size does not give its tokens.
fn prompt_tokens(request: &Value) -> u64 {
    let messages = request["messages"].as_array().into_iter().flatten();
    let text: String = messages.filter_map(|message| message["content"].as_str()).collect();
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    (digits + (text.len() - digits + request["tools"].to_string().len()) / 4) as u64
}
