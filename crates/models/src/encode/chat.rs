//! Requests of Chat Completions, in the form that most compatible servers take.

use serde_json::{Map, Value};

use super::{
    CACHE_MARK, CallResult, Format, Headers, Json, Piece, RequestOptions, Transcript, gemini,
};
use crate::{Effort, Flavor, Image, Model, ToolResult, ToolSpec, catalog::family_name};

pub(super) struct Chat;

const NO_TOOLS: &str = r#","tools":[{"type":"function","function":{"name":"unavailable","description":"Do not call this.","parameters":{"type":"object","properties":{}}}}],"tool_choice":"none""#;

impl Format for Chat {
    fn head(&self, out: &mut Json, model: &Model, system: &str, tools: &[&ToolSpec]) {
        out.raw(r#"{"model":"#).string(&model.id).raw(r#","stream":true"#);
        if model.dialect.flavor != Flavor::Mistral {
            out.raw(r#","stream_options":{"include_usage":true}"#);
        }
        out.list("tools", tools, |out, tool| {
            out.item(r#"{"type":"function","function":{"#).tool(tool, "parameters").raw("}}");
        });
        out.key("messages").raw("[");
        if system.is_empty() {
            return;
        }
        out.raw(r#"{"role":"system","content":"#);
        if takes_cache_marks(model) {
            out.raw(r#"[{"type":"text","text":"#).string(system).raw(CACHE_MARK).raw("}]}");
        } else {
            out.string(system).raw("}");
        }
    }

    fn user(&self, out: &mut Json, model: &Model, texts: &[&str], images: &[&Image]) {
        write_content(out.item(r#"{"role":"user","content":"#), model, texts, images);
        out.raw("}");
    }

    fn reply(&self, out: &mut Json, model: &Model, pieces: &[Piece]) {
        let (mut said, mut calls) = (String::new(), Vec::new());
        for piece in pieces {
            match piece {
                Piece::Text { text, .. } => said += text,
                Piece::Call { call, arguments, extra } => calls.push((call, arguments, extra)),
                Piece::Reasoning { .. } | Piece::Other(_) => {}
            }
        }
        out.item(r#"{"role":"assistant","content":"#).value(&(!said.is_empty()).then_some(said));
        out.fields(&reasoning_fields(model, pieces));
        let mut needs_signature = model.dialect.flavor == Flavor::Gemini;
        out.list("tool_calls", &calls, |out, (call, arguments, extra)| {
            out.item(r#"{"id":"#).string(&call.id).raw(r#","type":"function","function":{"#);
            out.key("name").string(&call.name).key("arguments").string(arguments).raw("}");
            out.fields(extra);
            if std::mem::take(&mut needs_signature) && !extra.contains_key("extra_content") {
                out.key("extra_content").raw(r#"{"google":{"thought_signature":"#);
                out.string(gemini::UNSIGNED).raw("}}");
            }
            out.raw("}");
        });
        out.raw("}");
    }

    fn results(&self, out: &mut Json, model: &Model, results: &[CallResult]) {
        for result in results {
            out.item(r#"{"role":"tool","tool_call_id":"#).string(&result.call.id).key("content");
            write_content(out, model, &[&result.text], &[]);
            out.raw("}");
        }
    }

    fn takes_images_inside(&self, _: &Model, _: &ToolResult) -> bool {
        false
    }

    fn options(&self, out: &mut Json, history: &Transcript, options: &RequestOptions) -> Headers {
        let model = &history.model;
        let flavor = model.dialect.flavor;
        // Claude behind a proxy refuses calls without tools, and other hosts refuse an empty list.
        if model.id.contains("claude") && !history.has_tools && !history.call_ids.is_empty() {
            out.raw(NO_TOOLS);
        }
        let version = model.id.strip_prefix("gpt-").unwrap_or_default();
        let is_gpt = version.starts_with(|c: char| c.is_ascii_digit());
        let limit =
            if flavor == Flavor::OpenAi || is_gpt { "max_completion_tokens" } else { "max_tokens" };
        out.key(limit).value(&options.max_output);
        match (flavor, options.level(model)) {
            (_, None) => &mut *out,
            (Flavor::OpenRouter, Some(level)) => {
                out.key("reasoning").raw(r#"{"effort":"#).value(&level).raw("}")
            }
            (Flavor::DeepSeek, Some(Effort::None)) => {
                out.key("thinking").raw(r#"{"type":"disabled"}"#)
            }
            (Flavor::DeepSeek, Some(level)) => {
                out.raw(r#","thinking":{"type":"enabled"},"reasoning_effort":"#).value(&level)
            }
            (_, Some(level)) => out.key("reasoning_effort").value(&level),
        };
        if flavor == Flavor::OpenAi {
            options.write_cache_key(out, model);
        }
        Vec::new()
    }
}

fn takes_cache_marks(model: &Model) -> bool {
    model.dialect.flavor == Flavor::OpenRouter
        && model.id.starts_with("anthropic/")
        && !model.dialect.no_cache_hints
}

fn write_content(out: &mut Json, model: &Model, texts: &[&str], images: &[&Image]) {
    let marks = takes_cache_marks(model);
    if let ([text], [], false) = (texts, images, marks) {
        out.string(text);
        return;
    }
    out.raw("[");
    for text in texts {
        out.item(r#"{"type":"text","text":"#).string(text);
        if marks {
            out.close_markable();
        } else {
            out.raw("}");
        }
    }
    for image in images {
        out.item(r#"{"type":"image_url","image_url":{"url":"#).image_url(image).raw("}}");
    }
    out.raw("]");
}

/// Of a message's other fields only those about reasoning go back: some hosts refuse fields that they sent themselves.
fn reasoning_fields(model: &Model, pieces: &[Piece]) -> Map<String, Value> {
    const WORDS: [&str; 4] = ["reasoning", "thinking", "signature", "extra_content"];
    let is_reasoning = |name: &str| WORDS.iter().any(|word| name.contains(word));
    let mut fields = Map::new();
    for piece in pieces {
        match piece {
            Piece::Reasoning { text, extra } => {
                let name =
                    extra.get("field").and_then(Value::as_str).unwrap_or("reasoning_content");
                fields.insert(name.into(), (*text).into());
            }
            Piece::Other(other) => {
                fields.extend(other.clone().into_iter().filter(|(name, _)| is_reasoning(name)))
            }
            Piece::Text { .. } | Piece::Call { .. } => {}
        }
    }
    if let Some(Value::Array(details)) = fields.get_mut("reasoning_details") {
        // Claude refuses thinking that was cut before its signature.
        details.retain(|detail| {
            let is_claudes =
                detail["format"].as_str().is_some_and(|name| name.starts_with("anthropic"));
            !is_claudes || detail["type"] != "reasoning.text" || detail["signature"].is_string()
        });
        fields.shift_remove("reasoning");
    }
    let flavor = model.dialect.flavor;
    if flavor == Flavor::DeepSeek
        || flavor == Flavor::Plain && family_name(&model.id).starts_with("deepseek-")
    {
        fields.entry("reasoning_content").or_insert("".into());
    }
    if flavor == Flavor::Mistral {
        fields.clear();
    }
    fields
}
