//! Sound requests, for tests to spoil.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outboard_testkit::rules::{self, Rules};
use outboard_testkit::{Answer, Api, Conversation, Refusal};
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Sample {
    pub(crate) api: Api,
    pub(crate) path: &'static str,
    pub(crate) headers: Vec<(&'static str, &'static str)>,
    pub(crate) body: Value,
}

impl Sample {
    /// A system prompt, a tool, and one user message.
    pub(crate) fn opening(api: Api) -> Self {
        let bearer = ("authorization", "Bearer key");
        let (schema, user) = (json!({"type": "object"}), json!({"role": "user", "content": "go"}));
        let (path, headers, body) = match api {
            Api::Messages => {
                let body = json!({
                    "model": "claude-sonnet-5-6", "max_tokens": 2000, "stream": true, "system": "Be brief.",
                    "thinking": {"type": "adaptive", "display": "summarized"},
                    "tools": [{"name": "exec", "input_schema": schema}], "messages": [user],
                });
                ("/v1/messages", vec![bearer, ("anthropic-version", "2026-10-21")], body)
            }
            Api::Responses => {
                let body = json!({
                    "model": "gpt-6.2-sol", "max_output_tokens": 2000, "stream": true, "instructions": "Be brief.",
                    "tools": [{"type": "function", "name": "exec", "parameters": schema}], "input": [user],
                });
                ("/v1/responses", vec![bearer], body)
            }
            Api::Chat => {
                let body = json!({
                    "model": "any", "max_tokens": 2000, "stream": true,
                    "tools": [{"type": "function", "function": {"name": "exec", "parameters": schema}}],
                    "messages": [{"role": "system", "content": "Be brief."}, user],
                });
                ("/v1/chat/completions", vec![bearer], body)
            }
            Api::Gemini => {
                let body = json!({
                    "systemInstruction": {"parts": [{"text": "Be brief."}]},
                    "generationConfig": {"maxOutputTokens": 2000},
                    "tools": [{"functionDeclarations": [{"name": "exec", "parametersJsonSchema": schema}]}],
                    "contents": [{"role": "user", "parts": [{"text": "go"}]}],
                });
                (
                    "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
                    vec![("x-goog-api-key", "key")],
                    body,
                )
            }
        };
        Self { api, path, headers, body }
    }

    /// Adds a reply with signed reasoning and the calls `a` and `b`, then their results.
    pub(crate) fn with_step(mut self) -> Self {
        let answer = Answer::reasoning("Hm")
            .and_call("exec", json!({}))
            .with_id("a")
            .and_call("exec", json!({}))
            .with_id("b");
        let stream =
            String::from_utf8(rules::render(self.api, &self.check().unwrap(), &answer)).unwrap();
        let events = stream
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
        let events: Vec<Value> = events.collect();
        let find =
            |pointer: &str| events.iter().rev().find_map(|event| event.pointer(pointer)).cloned();
        let both = |make: fn(&str) -> Value| vec![make("a"), make("b")];
        let (list, added) = match self.api {
            Api::Messages => {
                let mut content = vec![
                    json!({"type": "thinking", "thinking": "Hm", "signature": find("/delta/signature")}),
                ];
                content.extend(both(
                    |id| json!({"type": "tool_use", "id": id, "name": "exec", "input": {}}),
                ));
                let results =
                    both(|id| json!({"type": "tool_result", "tool_use_id": id, "content": id}));
                (
                    "messages",
                    vec![
                        json!({"role": "assistant", "content": content}),
                        json!({"role": "user", "content": results}),
                    ],
                )
            }
            Api::Responses => {
                let mut items = find("/response/output").unwrap().as_array().unwrap().clone();
                items.extend(both(
                    |id| json!({"type": "function_call_output", "call_id": id, "output": id}),
                ));
                ("input", items)
            }
            Api::Chat => {
                let calls = both(
                    |id| json!({"id": id, "type": "function", "function": {"name": "exec", "arguments": "{}"}}),
                );
                let mut messages = vec![json!({"role": "assistant", "tool_calls": calls})];
                if let Some(signature) = find("/choices/0/delta/reasoning_details/0/signature") {
                    messages[0]["reasoning_details"] =
                        json!([{"type": "reasoning.text", "text": "Hm", "signature": signature}]);
                }
                messages
                    .extend(both(|id| json!({"role": "tool", "tool_call_id": id, "content": id})));
                ("messages", messages)
            }
            Api::Gemini => {
                let calls: Vec<&Value> = events[..2]
                    .iter()
                    .map(|it| &it["candidates"][0]["content"]["parts"][0])
                    .collect();
                let results = both(
                    |id| json!({"functionResponse": {"id": id, "name": "exec", "response": {"output": id}}}),
                );
                (
                    "contents",
                    vec![
                        json!({"role": "model", "parts": calls}),
                        json!({"role": "user", "parts": results}),
                    ],
                )
            }
        };
        self.body[list].as_array_mut().unwrap().extend(added);
        self
    }

    /// Sets the value at a JSON pointer. A last step of `-` appends, and `null` removes.
    pub(crate) fn set(&self, pointer: &str, value: Value) -> Self {
        let mut changed = self.clone();
        let (parent, last) = pointer.rsplit_once('/').unwrap();
        match changed.body.pointer_mut(parent).unwrap_or_else(|| panic!("nothing at {parent}")) {
            Value::Array(items) if last == "-" => items.push(value),
            Value::Array(items) if value.is_null() => drop(items.remove(last.parse().unwrap())),
            Value::Array(items) => items[last.parse::<usize>().unwrap()] = value,
            Value::Object(fields) if value.is_null() => drop(fields.shift_remove(last).unwrap()),
            parent => parent[last] = value,
        }
        changed
    }

    pub(crate) fn check(&self) -> Result<Conversation, Refusal> {
        self.check_under(&Rules::default())
    }

    pub(crate) fn check_under(&self, rules: &Rules) -> Result<Conversation, Refusal> {
        rules.check(self.api, self.path, &self.headers, self.body.to_string().as_bytes())
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, words: &str) -> Refusal {
        let Err(refusal) = self.check() else {
            panic!("accepted, where \"{words}\" was due: {}", self.body)
        };
        assert!(
            refusal.message.contains(words),
            "refused with \"{refusal}\", where \"{words}\" was due"
        );
        refusal
    }

    /// Each change, made alone, is refused in those words.
    #[track_caller]
    pub(crate) fn refuses(&self, changes: &[(&str, Value, &str)]) {
        self.check().unwrap();
        for (pointer, value, words) in changes {
            self.set(pointer, value.clone()).assert_refused(words);
        }
    }
}

/// The head of a PNG of that size, in base64.
pub(crate) fn png(width: u32, height: u32) -> String {
    STANDARD.encode(
        [
            b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
            &width.to_be_bytes()[..],
            &height.to_be_bytes(),
            &[8, 2, 0, 0, 0],
        ]
        .concat(),
    )
}
