use std::borrow::Cow;

use serde_json::{Value, json};

use super::thinking::{Generation, OnMismatch};
use crate::rules::fields::{self, Fields, each, ensure};
use crate::rules::pairing::Pairing;
use crate::rules::prefix::{Verdict, verify};
use crate::rules::{Checked, Headers, images};
use crate::{Api, Conversation, Image, Part, Role, ToolResult};

const FIELDS: &str = "model max_tokens messages system tools tool_choice stream thinking output_config metadata \
    stop_sequences temperature top_p top_k cache_control service_tier context_management \
    diagnostics inference_geo speed";
const UNANSWERED: &str =
    "`tool_use` ids were found without `tool_result` blocks immediately after:";

pub(in crate::rules) fn check(headers: &Headers, body: &Value) -> Checked<Conversation> {
    body.only(FIELDS)?;
    match headers.get("anthropic-version").ok_or("anthropic-version: header is required")? {
        "2023-06-01" => {}
        "2026-10-21" => {
            for name in ["temperature", "top_p", "top_k"] {
                ensure!(
                    body.optional(name).is_none(),
                    "{name}: is not supported in this API version"
                );
            }
        }
        other => {
            return Err(format!("anthropic-version: \"{other}\" is not a valid version").into());
        }
    }
    let model = body.string("model")?;
    let generation = Generation::of(model);
    let max_tokens = body.at_least("max_tokens", 1)?.ok_or("max_tokens: Field required")?;
    let most = if generation.is_before((4, 6)) { 64_000 } else { 128_000 };
    ensure!(
        max_tokens <= most,
        "max_tokens: {max_tokens} > {most}, which is the maximum allowed for {model}"
    );
    let on_mismatch = match body.optional("thinking") {
        Some(thinking) => generation
            .check_thinking(headers, thinking, max_tokens)
            .map_err(|it| it.within("thinking"))?,
        None => generation.on_mismatch(),
    };
    let forced = matches!(body["tool_choice"]["type"].as_str(), Some("any" | "tool"));
    ensure!(
        !(forced && generation.binds_thinking()),
        "tool_choice: forced tool use is not supported for this model"
    );

    let mut conversation = Conversation::new(Api::Messages, model);
    conversation.max_output = Some(max_tokens);
    conversation.wants_stream = body["stream"] == true;
    conversation.effort = generation.check_effort(body)?;
    conversation.wants_reasoning_text = generation.shows_thinking(body);
    let mut reader = Reader { conversation, pairing: Pairing::default(), on_mismatch, index: 0 };
    each("tools", body.list("tools")?, |tool| reader.tool(tool))?;
    if body["system"] != "" {
        each("system", &blocks(body, "system")?, |block| reader.system(block))?;
    }
    each("messages", body.filled_list("messages")?, |message| reader.message(message))?;
    reader.pairing.check_all_answered(UNANSWERED)?;
    reader.mark(body)?;

    let conversation = reader.conversation;
    let prefill = conversation.messages.last().is_some_and(|last| last.role == Role::Assistant);
    ensure!(
        !prefill || generation.is_before((4, 6)),
        "This model does not support assistant message prefill. The conversation must end with a user message."
    );
    check_marks(&conversation)?;
    check_images(&conversation.images())?;
    Ok(conversation)
}

struct Reader {
    conversation: Conversation,
    pairing: Pairing,
    on_mismatch: OnMismatch,
    /// Of the message being read.
    index: usize,
}

impl Reader {
    fn tool(&mut self, tool: &Value) -> Checked {
        tool.only("type name description input_schema cache_control eager_input_streaming strict input_examples \
            defer_loading")?;
        let schema = tool.object("input_schema")?;
        let combined = ["oneOf", "allOf", "anyOf"].iter().any(|word| schema.get(word).is_some());
        ensure!(
            !combined,
            "input_schema: does not support oneOf, allOf, or anyOf at the top level"
        );
        self.conversation
            .add_tool(tool, fields::tool(tool, "input_schema", &self.conversation.tools)?);
        self.mark(tool)
    }

    fn system(&mut self, block: &Value) -> Checked {
        self.conversation.add_system(block, text(block)?);
        self.mark(block)
    }

    fn message(&mut self, message: &Value) -> Checked {
        message.only(if message["role"] == "system" {
            "role content output_config"
        } else {
            "role content"
        })?;
        let previous = self.conversation.messages.last().map(|last| last.role);
        let role =
            match message.one_of("role", "user assistant system")?.ok_or("role: Field required")? {
                "user" => Role::User,
                "assistant" => Role::Assistant,
                _ => Role::System,
            };
        ensure!(
            role != Role::System || previous == Some(Role::User),
            "role: a system message must follow a user message"
        );
        ensure!(
            role == Role::User || previous.is_some(),
            "role: the first message must use the \"user\" role"
        );
        if role != Role::User && previous != Some(role) {
            self.pairing.check_all_answered(UNANSWERED)?;
        }
        let content = blocks(message, "content")?;
        // Claude Code sends such a message when it has only a setting to change.
        let is_setting = message.optional("output_config").is_some();
        ensure!(
            !content.is_empty() || is_setting,
            "content: all messages must have non-empty content"
        );
        let before = self.conversation.prefix.hash();
        let mut position = 0;
        each("content", &content, |block| {
            let part = match (role, block.string("type")?) {
                (Role::User, "tool_result") => Some(self.result(block)?),
                (Role::Assistant, "tool_use") => Some(self.call(block)?),
                (Role::Assistant, "thinking") => self.thinking(block, before, position)?,
                (Role::Assistant, "text") => Some(Part::Text(text(block)?.to_owned())),
                (Role::User | Role::System, kind @ ("text" | "image")) => {
                    self.pairing.check_all_answered(UNANSWERED)?;
                    Some(if kind == "text" {
                        Part::Text(text(block)?.to_owned())
                    } else {
                        Part::Image(image(block)?)
                    })
                }
                (_, kind) => {
                    return Err(format!("type: '{kind}' is not allowed in this message").into());
                }
            };
            position += 1;
            self.conversation.add(role, block, part.into_iter().collect());
            self.mark(block)
        })?;
        self.index += 1;
        if role == Role::User { self.pairing.check_all_answered(UNANSWERED) } else { Ok(()) }
    }

    fn call(&mut self, block: &Value) -> Checked<Part> {
        block.only("type id name input caller cache_control")?;
        let (id, name) = (block.string("id")?, block.string("name")?);
        fields::identifier("id", id, 64)?;
        ensure!(!name.is_empty(), "name: String should have at least 1 character");
        self.pairing.open(id, name, block.object("input")?.clone())
    }

    fn result(&mut self, block: &Value) -> Checked<Part> {
        block.only("type tool_use_id content is_error cache_control")?;
        let id = block.string("tool_use_id")?;
        let call = self.pairing.close(id).ok_or_else(|| {
            format!("unexpected `tool_use_id` found in `tool_result` blocks: {id}")
        })?;
        let mut result = ToolResult {
            call,
            output: String::new(),
            is_error: block["is_error"] == true,
            images: Vec::new(),
        };
        if let Some(output) = block["content"].as_str() {
            result.output = output.to_owned();
        } else {
            each("content", block.list("content")?, |inner| {
                match inner.string("type")? {
                    "image" => result.images.push(image(inner)?),
                    _ => result.output.push_str(text(inner)?),
                }
                Ok(())
            })?;
        }
        if result.is_error {
            ensure!(
                result.images.is_empty(),
                "content: all content must be type `text` if `is_error` is true"
            );
            ensure!(!result.output.is_empty(), "content: cannot be empty if `is_error` is true");
        }
        Ok(Part::Result(result))
    }

    fn thinking(&mut self, block: &Value, before: u64, position: usize) -> Checked<Option<Part>> {
        block.only("type thinking signature")?;
        let thinking = block.string("thinking")?;
        match (verify(block.string("signature")?, before, position, thinking), self.on_mismatch) {
            (Verdict::Forged, _) => Err("Invalid `signature` in `thinking` block".into()),
            (Verdict::OtherPrefix, OnMismatch::Refuse) => {
                Err("Invalid `signature` in `thinking` block. The block is bound to a different conversation.".into())
            }
            (Verdict::OtherPrefix, OnMismatch::Drop) => {
                self.conversation.drop_reasoning(format!("messages.{}.content.{position}", self.index));
                Ok(None)
            }
            _ => Ok(Some(Part::Reasoning(thinking.to_owned()))),
        }
    }

    /// Puts the cache mark of `holder`, if it has one, on the newest block.
    fn mark(&mut self, holder: &Value) -> Checked {
        let Some(mark) = holder.optional("cache_control") else { return Ok(()) };
        mark.only("type ttl")?;
        ensure!(mark["type"] == "ephemeral", "cache_control.type: Input should be 'ephemeral'");
        self.conversation.prefix.mark(mark.one_of("ttl", "5m 1h")? == Some("1h"));
        Ok(())
    }
}

/// A string stands for one block of text.
fn blocks<'a>(holder: &'a Value, name: &str) -> Checked<Cow<'a, [Value]>> {
    match holder[name].as_str() {
        Some(text) => Ok(vec![json!({"type": "text", "text": text})].into()),
        None => holder.list(name).map(Cow::from),
    }
}

fn text(block: &Value) -> Checked<&str> {
    ensure!(block["type"] == "text", "type: Input should be 'text'");
    block.only("type text citations cache_control")?;
    let text = block.string("text")?;
    ensure!(!text.trim().is_empty(), "text: text content blocks must contain non-whitespace text");
    Ok(text)
}

fn image(block: &Value) -> Checked<Image> {
    block.only("type source transformations cache_control")?;
    let source = block.object("source")?;
    source.only("type media_type data")?;
    ensure!(source["type"] == "base64", "source.type: Input should be 'base64'");
    images::decode(source.string("media_type")?, source.string("data")?)
}

fn check_marks(conversation: &Conversation) -> Checked {
    let marks = &conversation.prefix.marks;
    ensure!(
        marks.len() <= 4,
        "A maximum of 4 blocks with cache_control may be provided. Found {}.",
        marks.len()
    );
    let ordered = marks.is_sorted_by_key(|mark| !mark.one_hour);
    ensure!(
        ordered,
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
    );
    Ok(())
}

fn check_images(images: &[&Image]) -> Checked {
    ensure!(images.len() <= 600, "too many images: {} > 600", images.len());
    let (side, case) =
        if images.len() > 20 { (2000, " for many-image requests") } else { (8000, "") };
    let fit = images.iter().all(|image| image.width.max(image.height) <= side);
    ensure!(
        fit,
        "At least one of the image dimensions exceed max allowed size{case}: {side} pixels"
    );
    Ok(())
}
