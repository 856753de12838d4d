//! The format of Vercel's AI Gateway, which is all that fx speaks.

use outboard_models::{Call, Reply, Stop, ToolResult, ToolSpec, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wasm::Response;

/// A request of fx's, in our terms.
#[derive(Debug, Default)]
pub(crate) struct Prompt {
    pub system: String,
    pub messages: Vec<Message>,
    /// The names of the tools that the model may call.
    tools: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum Message {
    /// Also a system message within the conversation.
    User(String),
    /// With the results of its calls, in their order.
    Assistant { text: String, calls: Vec<Call>, results: Vec<Option<ToolResult>> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    prompt: Vec<Entry>,
    #[serde(default)]
    tools: Vec<Part>,
    #[serde(default)]
    tool_choice: Part,
}

#[derive(Deserialize)]
struct Entry {
    role: String,
    content: Content,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    r#type: String,
    text: String,
    name: String,
    tool_call_id: String,
    tool_name: String,
    input: Value,
    output: Value,
}

impl Prompt {
    pub(crate) fn parse(request: &[u8]) -> serde_json::Result<Self> {
        let Body { prompt: entries, tools, tool_choice } = outboard_text::parse_json(request)?;
        let mut prompt = Self::default();
        if tool_choice.r#type != "none" {
            prompt.tools = tools.into_iter().map(|tool| tool.name).collect();
        }
        let mut system = Vec::new();
        for Entry { role, content } in entries {
            let (text, parts) = match content {
                Content::Text(text) => (text, Vec::new()),
                Content::Parts(parts) => {
                    let texts = of_type(&parts, "text").map(|part| part.text.as_str());
                    (texts.collect::<Vec<_>>().join("\n"), parts)
                }
            };
            match (role.as_str(), prompt.messages.last_mut()) {
                ("system", None) => system.push(text),
                // Most providers take no system message within a conversation.
                ("system" | "user", _) => prompt.messages.push(Message::User(text)),
                ("assistant", _) => {
                    let calls: Vec<_> = of_type(&parts, "tool-call").map(Part::call).collect();
                    let results = vec![None; calls.len()];
                    prompt.messages.push(Message::Assistant { text, calls, results });
                }
                ("tool", Some(Message::Assistant { calls, results, .. })) => {
                    for part in of_type(&parts, "tool-result") {
                        let call = calls.iter().position(|call| call.wire_id == part.tool_call_id);
                        call.into_iter().for_each(|call| results[call] = Some(part.result()));
                    }
                }
                _ => {}
            }
        }
        Ok(Self { system: system.join("\n\n"), ..prompt })
    }

    /// Those of ours that fx offers. Any other would run at the provider, outside the `network` policy.
    pub(crate) fn offered(&self, tools: &[ToolSpec]) -> Vec<ToolSpec> {
        tools.iter().filter(|tool| self.tools.contains(&tool.name)).cloned().collect()
    }

    /// Whether it is no step, but for fx's own use, as a summary is: it lacks our prompt or our tools.
    pub(crate) fn is_side_request(&self, system: &str, tools: &[ToolSpec]) -> bool {
        !self.system.contains(system.lines().next().unwrap_or_default())
            || self.tools.is_empty() && !tools.is_empty()
    }
}

impl Part {
    fn call(&self) -> Call {
        Call::new(&self.tool_call_id, &self.tool_name, plain(&self.input))
    }

    fn result(&self) -> ToolResult {
        let kind = self.output["type"].as_str().unwrap_or_default();
        let output = plain(self.output.get("value").unwrap_or(&self.output));
        let is_error = kind.starts_with("error") || kind == "execution-denied";
        ToolResult { is_error, ..ToolResult::text(output) }
    }
}

fn of_type<'a>(parts: &'a [Part], kind: &'a str) -> impl Iterator<Item = &'a Part> {
    parts.iter().filter(move |part| part.r#type == kind)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// What fx knows a call by: its reply's place in the conversation, and its own in the reply.
pub(crate) fn call_id(place: usize, position: usize) -> String {
    format!("call_{place}_{position}")
}

pub(crate) fn place_of(call_id: &str) -> Option<usize> {
    call_id.strip_prefix("call_")?.split_once('_')?.0.parse().ok()
}

/// The reply at `place`, whole. Users have seen it stream already. Its reasoning is left out.
pub(crate) fn reply(place: usize, reply: &Reply) -> Response {
    let calls = reply.calls().enumerate().map(|(position, call)| {
        json!({
            "type": "tool-call",
            "toolCallId": call_id(place, position),
            "toolName": call.name,
            "input": call.input().unwrap_or_else(|_| call.arguments.as_str().into()),
        })
    });
    let calls: Vec<_> = calls.collect();
    let reason = match reply.stop {
        _ if !calls.is_empty() => "tool-calls",
        Stop::Length | Stop::WindowFull => "length",
        _ => "stop",
    };
    stream(&reply.text(), calls, reason, &reply.usage)
}

pub(crate) fn text(text: &str) -> Response {
    stream(text, Vec::new(), "stop", &Usage::default())
}

pub(crate) fn refusal(message: &str) -> Response {
    Response { status: 400, body: json!({"error": {"message": message}}).to_string().into_bytes() }
}

fn stream(text: &str, calls: Vec<Value>, reason: &str, usage: &Usage) -> Response {
    let text = (!text.is_empty()).then(|| json!({"type": "text-delta", "id": "t", "delta": text}));
    let finish = json!({
        "type": "finish",
        "finishReason": {"unified": reason},
        "usage": {
            "inputTokens": {"total": usage.prompt_tokens()},
            "outputTokens": {"total": usage.output_tokens},
        },
    });
    let parts = text.into_iter().chain(calls).chain([finish]);
    let body: String = parts.flat_map(|part| ["data: ".into(), format!("{part}\n\n")]).collect();
    Response { status: 200, body: body.into_bytes() }
}

#[cfg(test)]
mod fuzz {
    use outboard_fuzz::{Target, fields};
    use outboard_models::{Api, Block};

    use super::*;

    #[test]
    fn any_request_gives_each_call_one_place_for_its_result() {
        let seed = r#"{"prompt":[{"role":"system","content":"é"},{"role":"user","content":[{"type":"text","text":"a"}]},
{"role":"assistant","content":[{"type":"tool-call","toolCallId":"call_1_0","toolName":"exec","input":{"a":1}}]},
{"role":"tool","content":[{"type":"tool-result","toolCallId":"call_1_0","output":{"type":"error-text","value":"no"}}]},
{"role":"user","content":"b"}],"tools":[{"name":"exec"},{"name":"search"}],"toolChoice":{"type":"auto"}}"#;
        Target::new([seed]).words_in(include_str!("wire.rs")).rounds(600).run(|request| {
            let Ok(prompt) = Prompt::parse(request) else { return };
            let ours = [ToolSpec {
                name: "exec".into(),
                description: "a".into(),
                input_schema: json!({}),
            }];
            assert!(ours.starts_with(&prompt.offered(&ours)));
            for message in prompt.messages {
                if let Message::Assistant { calls, results, .. } = message {
                    assert_eq!(calls.len(), results.len());
                }
            }
        });
    }

    #[test]
    fn any_reply_reaches_fx_as_it_was_and_adds_no_event() {
        Target::new([r#"exec|{"a":[1]}|é"#, "a|{|\n\ndata: {}\n\n"]).rounds(600).run(|input| {
            let [name, arguments, text] = fields(input).map(String::from_utf8_lossy);
            let call = Call::new("a", &*name, &*arguments);
            let blocks = vec![Block::text(format!(".{text}")), Block::Call(call.clone())];
            let body = reply(
                input.len(),
                &Reply::new(&outboard_models::Provider::new("p", Api::Chat, "").model("m"), blocks),
            )
            .body;
            let events = str::from_utf8(&body).unwrap().split_terminator("\n\n");
            let events = events.map(|it| serde_json::from_str(&it["data: ".len()..]).unwrap());
            let [user_output, called, _]: [Value; 3] =
                events.collect::<Vec<_>>().try_into().unwrap();
            assert_eq!(user_output["delta"], format!(".{text}"));
            assert_eq!(place_of(called["toolCallId"].as_str().unwrap()), Some(input.len()));
            assert_eq!(called["toolName"], *name);
            assert_eq!(called["input"], call.input().unwrap_or(arguments.into()));
        });
    }
}
