//! Requests of Google's Gemini API.

use serde_json::Value;

use super::{CallResult, Format, Headers, Json, OpenCall, Piece, RequestOptions, Transcript};
use crate::effort::thinking_tokens;
use crate::reply::has;
use crate::{Effort, Image, Model, Thinking, ToolResult, ToolSpec};

pub(super) struct Gemini;

/// Stands in for the signature that the first call of a turn must have.
pub(super) const UNSIGNED: &str = "skip_thought_signature_validator";

impl Format for Gemini {
    fn head(&self, out: &mut Json, _: &Model, system: &str, tools: &[&ToolSpec]) {
        out.raw("{");
        if !tools.is_empty() {
            out.key("tools").raw(r#"[{"functionDeclarations":["#);
            for tool in tools {
                out.item("{").tool(tool, "parametersJsonSchema").raw("}");
            }
            out.raw("]}]");
        }
        if !system.is_empty() {
            out.key("systemInstruction").raw(r#"{"parts":[{"text":"#).string(system).raw("}]}");
        }
        out.key("contents").raw("[");
    }

    fn user(&self, out: &mut Json, _: &Model, texts: &[&str], images: &[&Image]) {
        out.item(r#"{"role":"user","parts":["#);
        for text in texts {
            out.item(r#"{"text":"#).string(text).raw("}");
        }
        images.iter().for_each(|image| write_image(out, image));
        out.raw("]}");
    }

    fn reply(&self, out: &mut Json, _: &Model, pieces: &[Piece]) {
        out.item(r#"{"role":"model","parts":["#);
        let mut first_call = true;
        for piece in pieces {
            match piece {
                Piece::Text { text, extra } => out.item(r#"{"text":"#).string(text).fields(extra),
                Piece::Reasoning { text, extra } => {
                    out.item(r#"{"text":"#).string(text).raw(r#","thought":true"#).fields(extra)
                }
                Piece::Call { call, arguments, extra } => {
                    let mut beside = extra.clone();
                    write_identity(out.item(r#"{"functionCall":{"#), call);
                    out.key("args").raw(arguments);
                    if let Some(Value::Object(inside)) = beside.shift_remove("functionCall") {
                        out.fields(&inside);
                    }
                    if std::mem::take(&mut first_call) && !has(&beside, "thoughtSignature") {
                        beside.insert("thoughtSignature".into(), UNSIGNED.into());
                    }
                    out.raw("}").fields(&beside)
                }
                Piece::Other(extra) => out.item("{").fields(extra),
            };
            out.raw("}");
        }
        out.raw("]}");
    }

    fn results(&self, out: &mut Json, _: &Model, results: &[CallResult]) {
        out.item(r#"{"role":"user","parts":["#);
        for result in results {
            write_identity(out.item(r#"{"functionResponse":{"#), &result.call);
            out.key("response").raw("{");
            out.key(if result.is_error { "error" } else { "output" }).string(&result.text).raw("}");
            out.list("parts", &result.images, write_image);
            out.raw("}}");
        }
        out.raw("]}");
    }

    fn takes_images_inside(&self, model: &Model, _: &ToolResult) -> bool {
        !model.id.trim_start_matches("models/").starts_with("gemini-2.")
    }

    fn options(&self, out: &mut Json, history: &Transcript, options: &RequestOptions) -> Headers {
        let model = &history.model;
        out.key("generationConfig").raw(r#"{"maxOutputTokens":"#).value(&options.max_output);
        let level = options.level(model);
        if level.is_some() || model.facts.is_known_to_reason() {
            let includes_thoughts = level != Some(Effort::None);
            out.key("thinkingConfig").raw(r#"{"includeThoughts":"#).value(&includes_thoughts);
            match (model.facts.thinking, level) {
                (_, None) => &mut *out,
                (Thinking::Budget, Some(Effort::None)) => out.key("thinkingBudget").raw("0"),
                // 512 is the least that all models with a budget take.
                (Thinking::Budget, Some(level)) => out
                    .key("thinkingBudget")
                    .value(&thinking_tokens(level, options.max_output).max(512)),
                (_, Some(Effort::None)) => out.key("thinkingLevel").string("MINIMAL"),
                (_, Some(level)) => out
                    .key("thinkingLevel")
                    .string(&level.min(Effort::Xhigh).as_str().to_uppercase()),
            }
            .raw("}");
        }
        out.raw("}");
        Vec::new()
    }
}

fn write_identity<'a>(out: &'a mut Json, call: &OpenCall) -> &'a mut Json {
    if !call.id.is_empty() {
        out.key("id").string(&call.id);
    }
    out.key("name").string(&call.name)
}

fn write_image(out: &mut Json, image: &&Image) {
    out.item(r#"{"inlineData":{"mimeType":"#).string(&image.media_type);
    out.key("data").image_data(image).raw("}}");
}
