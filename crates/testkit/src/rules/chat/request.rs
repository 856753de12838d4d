use serde_json::{Value, json};

use crate::rules::fields::{self, Fields, each, ensure};
use crate::rules::pairing::Pairing;
use crate::rules::prefix::{Verdict, verify};
use crate::rules::{Checked, images};
use crate::{Api, Conversation, Part, Role, ToolResult};

const FIELDS: &str = "model messages stream stream_options tools tool_choice parallel_tool_calls max_tokens \
    max_completion_tokens temperature top_p stop seed n user store metadata response_format reasoning_effort \
    prompt_cache_key prompt_cache_options frequency_penalty presence_penalty service_tier verbosity \
    reasoning thinking usage cache_control session_id";
const UNANSWERED: &str = "An assistant message with 'tool_calls' must be followed by tool messages responding to each \
    'tool_call_id'. The following tool_call_ids did not have response messages:";

pub(in crate::rules) fn check(body: &Value) -> Checked<Conversation> {
    body.only(FIELDS)?;
    fields::streams(body)?;
    let mut conversation = Conversation::new(Api::Chat, body.string("model")?);
    conversation.max_output =
        match (body.at_least("max_tokens", 1)?, body.at_least("max_completion_tokens", 1)?) {
            (Some(_), Some(_)) => {
                return Err(
                    "Setting 'max_tokens' and 'max_completion_tokens' together is not supported."
                        .into(),
                );
            }
            (old, new) => old.or(new),
        };
    let efforts = "none minimal low medium high xhigh max";
    let effort =
        body.one_of("reasoning_effort", efforts)?.or(body["reasoning"].one_of("effort", efforts)?);
    conversation.effort = effort.map(str::to_owned);
    conversation.cache_key = fields::cache_key(body)?;
    conversation.wants_usage = body["stream_options"]["include_usage"] == true;

    if body.optional("tools").is_some() {
        each("tools", body.filled_list("tools")?, |tool| {
            tool.only("type function cache_control")?;
            ensure!(tool["type"] == "function", "type: Input should be 'function'");
            let function = tool.object("function")?;
            function.only("name description parameters strict")?;
            conversation.add_tool(tool, fields::tool(function, "parameters", &conversation.tools)?);
            Ok(())
        })?;
    } else {
        for name in ["tool_choice", "parallel_tool_calls"] {
            ensure!(
                body.optional(name).is_none(),
                "{name}: only allowed when 'tools' are specified"
            );
        }
    }
    let mut reader = Reader { conversation, pairing: Pairing::default() };
    each("messages", body.filled_list("messages")?, |message| reader.message(message))?;
    reader.pairing.check_all_answered(UNANSWERED)?;
    Ok(reader.conversation)
}

struct Reader {
    conversation: Conversation,
    pairing: Pairing,
}

impl Reader {
    fn message(&mut self, message: &Value) -> Checked {
        let role = message
            .one_of("role", "system developer user assistant tool")?
            .ok_or("role: Field required")?;
        if role != "tool" {
            self.pairing.check_all_answered(UNANSWERED)?;
        }
        let mut parts = content(message)?;
        let has_images = parts.iter().any(|part| matches!(part, Part::Image(_)));
        ensure!(
            !has_images || role == "user",
            "content: Image URLs are only allowed for messages with role 'user'"
        );
        // A cache mark needs the list form, so one text reads the same in either form.
        let mut wire = message.clone();
        if let [Part::Text(text)] = &parts[..] {
            wire["content"] = json!(text);
        }
        match role {
            "assistant" => {
                let parts = self.assistant(message, parts)?;
                self.conversation.add(Role::Assistant, &wire, parts);
            }
            "tool" => {
                message.only("role content tool_call_id name cache_control")?;
                message.required("content")?;
                let id = message.string("tool_call_id")?;
                let call = self.pairing.close(id).ok_or_else(|| {
                    format!("messages with role 'tool' must be a response to 'tool_calls', but '{id}' is not")
                })?;
                let result = ToolResult {
                    call,
                    output: joined(&parts),
                    is_error: false,
                    images: Vec::new(),
                };
                self.conversation.add(Role::User, &wire, vec![Part::Result(result)]);
            }
            _ => {
                message.only("role content name")?;
                parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
                ensure!(!parts.is_empty(), "content: must not be empty");
                match role {
                    "user" => self.conversation.add(Role::User, &wire, parts),
                    _ if self.conversation.messages.is_empty() => {
                        self.conversation.add_system(&wire, &joined(&parts))
                    }
                    _ => self.conversation.add(Role::System, &wire, parts),
                }
            }
        }
        Ok(())
    }

    fn assistant(&mut self, message: &Value, mut parts: Vec<Part>) -> Checked<Vec<Part>> {
        message.only(
            "role content name refusal annotations audio function_call tool_calls \
             reasoning reasoning_content reasoning_details",
        )?;
        parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
        if message.optional("tool_calls").is_some() {
            let model = &self.conversation.model;
            ensure!(
                !model.starts_with("deepseek")
                    || model.contains('/')
                    || message.optional("reasoning_content").is_some(),
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            );
            ensure!(
                !model.starts_with("anthropic/") || !self.conversation.tools.is_empty(),
                "`tools` must be specified when the history has tool calls"
            );
            parts.extend(each("tool_calls", message.filled_list("tool_calls")?, |call| {
                self.call(call)
            })?);
        }
        ensure!(!parts.is_empty(), "an assistant message must have content or tool_calls");

        let before = self.conversation.prefix.hash();
        let mut reasoning =
            each("reasoning_details", message.list("reasoning_details")?, |detail| {
                let text = detail.string("text")?;
                match verify(detail.string("signature")?, before, 0, text) {
                    Verdict::Valid => Ok(text),
                    Verdict::OtherPrefix => {
                        Err("Invalid `signature`. The block is bound to a different conversation."
                            .into())
                    }
                    Verdict::Forged => Err("Invalid `signature` in `thinking` block".into()),
                }
            })?;
        reasoning.extend(
            message.optional_string("reasoning_content")?.or(message.optional_string("reasoning")?),
        );
        if let Some(text) = reasoning.first().filter(|text| !text.is_empty()) {
            parts.insert(0, Part::Reasoning((*text).to_owned()));
        }
        Ok(parts)
    }

    fn call(&mut self, call: &Value) -> Checked<Part> {
        call.only("id type function index extra_content")?;
        ensure!(call["type"] == "function", "type: Input should be 'function'");
        let (id, function) = (call.string("id")?, call.object("function")?);
        ensure!(
            (1..=40).contains(&id.len()),
            "id: Expected a string of 1 to 40 characters, but got {}",
            id.len()
        );
        fields::identifier("function.name", function.string("name")?, 128)?;
        self.pairing.open(id, function.string("name")?, fields::arguments(function)?)
    }
}

fn content(message: &Value) -> Checked<Vec<Part>> {
    if let Some(text) = message["content"].as_str() {
        return Ok(vec![Part::Text(text.to_owned())]);
    }
    each("content", message.list("content")?, |part| {
        if part.one_of("type", "text image_url")?.ok_or("type: Field required")? == "text" {
            part.only("type text cache_control prompt_cache_breakpoint")?;
            Ok(Part::Text(part.string("text")?.to_owned()))
        } else {
            part.only("type image_url cache_control prompt_cache_breakpoint")?;
            images::decode_url(part.object("image_url")?.string("url")?).map(Part::Image)
        }
    })
}

fn joined(parts: &[Part]) -> String {
    parts
        .iter()
        .filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
        .collect()
}
