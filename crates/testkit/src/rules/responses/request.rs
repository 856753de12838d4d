use serde_json::{Value, json};

use super::AFTER_REASONING;
use crate::rules::fields::{self, Fields, each, ensure};
use crate::rules::pairing::Pairing;
use crate::rules::prefix::{Verdict, verify};
use crate::rules::{Checked, Refusal, images, version};
use crate::{Api, Conversation, Part, Role, ToolResult};

const FIELDS: &str = "model input instructions stream stream_options store include tools tool_choice \
    parallel_tool_calls max_output_tokens reasoning text temperature top_p truncation metadata user service_tier \
    safety_identifier prompt_cache_key prompt_cache_options prompt_cache_retention client_metadata";
const UNANSWERED: &str = "No tool output found for function call";

pub(in crate::rules) fn check(body: &Value) -> Checked<Conversation> {
    body.only(FIELDS)?;
    fields::streams(body)?;
    let model = body.string("model")?;
    let version = version(model).filter(|_| model.starts_with("gpt"));
    let mut conversation = Conversation::new(Api::Responses, model);
    conversation.max_output = body.at_least("max_output_tokens", 16)?;
    conversation.cache_key = fields::cache_key(body)?;
    conversation.wants_reasoning_text = body["reasoning"].optional("summary").is_some();
    if let Some(reasoning) = body.optional("reasoning") {
        reasoning.only("effort summary context mode")?;
        reasoning.one_of("summary", "auto concise detailed")?;
        let efforts = match version {
            Some(version) if version < (5, 4) => "none minimal low medium high xhigh",
            Some(version) if version < (5, 6) => "none low medium high xhigh",
            Some(version)
                if model.contains("astra") || model.contains("sol") && version >= (6, 1) =>
            {
                "low medium high xhigh max"
            }
            _ => "none low medium high xhigh max",
        };
        let effort =
            reasoning.one_of("effort", efforts).map_err(|refusal| refusal.within("reasoning"))?;
        conversation.effort = effort.map(str::to_owned);
    }
    if let Some(options) = body.optional("prompt_cache_options") {
        ensure!(
            version.is_none_or(|it| it >= (5, 6)),
            "prompt_cache_options: is not supported on this model"
        );
        options.only("mode ttl comparison_response_id")?;
        options.one_of("mode", "implicit explicit")?;
        options.one_of("ttl", "30m 12h")?;
    }
    each("tools", body.list("tools")?, |tool| {
        // Codex declares these, and no script calls them.
        if matches!(tool["type"].as_str(), Some("custom" | "namespace" | "tool_search")) {
            return tool.only("type name description format execution parameters tools");
        }
        ensure!(tool["type"] == "function", "type: Input should be 'function'");
        tool.only("type name description parameters strict")?;
        conversation.add_tool(tool, fields::tool(tool, "parameters", &conversation.tools)?);
        Ok(())
    })?;
    if let Some(instructions) = body.optional_string("instructions")? {
        conversation.add_system(&body["instructions"], instructions);
    }

    let mut reader = Reader {
        conversation,
        pairing: Pairing::default(),
        binds: version.is_none_or(|it| it >= (6, 2)),
        reply: None,
        reasoning: None,
        altered: false,
    };
    match body["input"].as_str() {
        Some(text) => reader.item(&json!({"role": "user", "content": text}))?,
        None => drop(each("input", body.filled_list("input")?, |item| reader.item(item))?),
    }
    reader.follows_reasoning(None)?;
    reader.pairing.check_all_answered(UNANSWERED)?;
    Ok(reader.conversation)
}

struct Reader {
    conversation: Conversation,
    pairing: Pairing,
    /// Whether the model ties reasoning to what came before it.
    binds: bool,
    /// Within a reply: the hash of all that came before it.
    reply: Option<u64>,
    /// The id of the item just read, if it was reasoning.
    reasoning: Option<String>,
    /// Whether an item of ours came back without a field that it left with.
    altered: bool,
}

impl Reader {
    fn item(&mut self, item: &Value) -> Checked {
        let kind = item.optional_string("type")?.unwrap_or("message");
        let from_model =
            matches!(kind, "reasoning" | "function_call") || item["role"] == "assistant";
        if !from_model {
            self.reply = None;
            self.follows_reasoning(None)?;
        } else if self.reply.is_none() {
            self.pairing.check_all_answered(UNANSWERED)?;
            self.reply = Some(self.conversation.prefix.hash());
        }
        if from_model && kind != "reasoning" {
            self.follows_reasoning(Some(item))?;
        }
        let (role, parts) = match kind {
            "message" => return self.message(item),
            "reasoning" => (Role::Assistant, self.reasoning(item)?.into_iter().collect()),
            "function_call" => (Role::Assistant, vec![self.call(item)?]),
            "function_call_output" => (Role::User, vec![self.output(item)?]),
            _ => return Err(format!("type: Invalid value '{kind}'").into()),
        };
        self.conversation.add(role, item, parts);
        Ok(())
    }

    /// Reasoning and the item that came after it stand or fall together. `next` is that item, if it is the model's.
    fn follows_reasoning(&mut self, next: Option<&Value>) -> Checked {
        let id = next.and_then(|item| item["id"].as_str());
        match (self.reasoning.take(), id) {
            (Some(reasoning), _) if next.is_none() => {
                Err(format!("Item '{reasoning}' was provided without its required following item.")
                    .into())
            }
            (None, Some(id)) if id.ends_with(AFTER_REASONING) => {
                Err(format!("Item '{id}' was provided without its required 'reasoning' item.")
                    .into())
            }
            _ => Ok(()),
        }
    }

    fn message(&mut self, item: &Value) -> Checked {
        item.only("type id role content status phase")?;
        let role = item
            .one_of("role", "system developer user assistant")?
            .ok_or("role: Field required")?;
        item.one_of("phase", "commentary final_answer")?;
        let parts = content(item, "content", role == "assistant")?;
        ensure!(!parts.is_empty(), "content: must not be empty");
        match role {
            "assistant" => {
                self.own_item(item, "msg", "phase")?;
                self.conversation.add(Role::Assistant, item, parts);
            }
            "user" => {
                self.pairing.check_all_answered(UNANSWERED)?;
                self.conversation.add(Role::User, item, parts);
            }
            _ => match &parts[..] {
                [Part::Text(text)] if self.conversation.messages.is_empty() => {
                    self.conversation.add_system(item, text)
                }
                _ => self.conversation.add(Role::System, item, parts),
            },
        }
        Ok(())
    }

    fn reasoning(&mut self, item: &Value) -> Checked<Option<Part>> {
        item.only("type id summary content encrypted_content status")?;
        item.required("summary")?;
        let id = item.string("id")?;
        let Some(encrypted) = item.optional_string("encrypted_content")? else {
            let message = format!(
                "Item with id '{id}' not found. Items are not persisted when `store` is set to false."
            );
            return Err(Refusal::new(404, "not_found", message));
        };
        self.reasoning = Some(id.to_owned());
        let verdict = verify(encrypted, self.reply.unwrap_or_default(), 0, id);
        if verdict == Verdict::Forged {
            let message = format!("The encrypted content for item {id} could not be verified.");
            return Err(Refusal::new(400, "invalid_encrypted_content", message));
        }
        if self.binds && (self.altered || verdict == Verdict::OtherPrefix) {
            self.conversation.drop_reasoning(id.to_owned());
            return Ok(None);
        }
        Ok(Some(Part::Reasoning(
            each("summary", item.list("summary")?, |part| part.string("text"))?.concat(),
        )))
    }

    fn call(&mut self, item: &Value) -> Checked<Part> {
        item.only("type id call_id name arguments status caller namespace")?;
        self.own_item(item, "fc", "status")?;
        let id = item.string("call_id")?;
        ensure!(
            (1..=64).contains(&id.len()),
            "call_id: Expected a string of 1 to 64 characters, but got {}",
            id.len()
        );
        fields::identifier("name", item.string("name")?, 128)?;
        self.pairing.open(id, item.string("name")?, fields::arguments(item)?)
    }

    fn output(&mut self, item: &Value) -> Checked<Part> {
        item.only("type id call_id output status")?;
        let id = item.string("call_id")?;
        let call = self.pairing.close(id);
        let call = call.ok_or_else(|| {
            format!("No tool call found for function call output with call_id {id}.")
        })?;
        let mut result =
            ToolResult { call, output: String::new(), is_error: false, images: Vec::new() };
        for part in content(item, "output", false)? {
            match part {
                Part::Image(image) => result.images.push(image),
                Part::Text(text) => result.output.push_str(&text),
                _ => {}
            }
        }
        Ok(Part::Result(result))
    }

    /// An item with an id claims to be one that the API made, and has to keep the field `kept`.
    fn own_item(&mut self, item: &Value, prefix: &str, kept: &str) -> Checked {
        let Some(id) = item.optional_string("id")? else { return Ok(()) };
        ensure!(
            id.starts_with(prefix),
            "id: Expected an ID that begins with '{prefix}', but got '{id}'"
        );
        self.altered |= item.optional(kept).is_none();
        Ok(())
    }
}

fn content(item: &Value, name: &str, from_model: bool) -> Checked<Vec<Part>> {
    if let Some(text) = item.required(name)?.as_str() {
        return Ok(vec![Part::Text(text.to_owned())]);
    }
    let kinds = if from_model { "output_text refusal" } else { "input_text input_image" };
    each(name, item.list(name)?, |part| {
        match part.one_of("type", kinds)?.ok_or("type: Field required")? {
            "input_image" => {
                part.only("type image_url detail prompt_cache_breakpoint")?;
                images::decode_url(part.string("image_url")?).map(Part::Image)
            }
            "refusal" => Ok(Part::Text(part.string("refusal")?.to_owned())),
            _ => {
                part.only("type text annotations logprobs prompt_cache_breakpoint")?;
                Ok(Part::Text(part.string("text")?.to_owned()))
            }
        }
    })
}
