//! Requests of Anthropic's Messages API.

use super::{CACHE_MARK, CallResult, Format, Headers, Json, Piece, RequestOptions, Transcript};
use crate::cloud::VERTEX_VERSION;
use crate::effort::thinking_tokens;
use crate::{Cloud, Effort, Image, Model, Thinking, ToolResult, ToolSpec};

pub(super) struct Messages;

const VERSION: &str = "2026-10-21";
const MIN_BUDGET: u32 = 1024;

impl Format for Messages {
    fn head(&self, out: &mut Json, model: &Model, system: &str, tools: &[&ToolSpec]) {
        if model.dialect.cloud == Some(Cloud::Vertex) {
            let version = model.dialect.version.as_deref().unwrap_or(VERTEX_VERSION);
            out.raw(r#"{"anthropic_version":"#).string(version);
        } else {
            out.raw(r#"{"model":"#).string(&model.id);
        }
        out.raw(r#","stream":true"#);
        out.list("tools", tools, |out, tool| {
            out.item("{").tool(tool, "input_schema");
            // Otherwise nothing is streamed until a long argument is whole. Other hosts may not know the field.
            if model.provider == "anthropic" {
                out.key("eager_input_streaming").value(&true);
            }
            out.raw("}");
        });
        if !system.is_empty() {
            let mark = if model.dialect.no_cache_hints { "" } else { CACHE_MARK };
            out.key("system").raw(r#"[{"type":"text","text":"#).string(system).raw(mark).raw("}]");
        }
        out.key("messages").raw("[");
    }

    fn user(&self, out: &mut Json, _: &Model, texts: &[&str], images: &[&Image]) {
        out.item(r#"{"role":"user","content":["#);
        write_content(out, texts, images);
        out.raw("]}");
    }

    fn reply(&self, out: &mut Json, _: &Model, pieces: &[Piece]) {
        out.item(r#"{"role":"assistant","content":["#);
        for piece in pieces {
            match piece {
                Piece::Text { text, extra } => {
                    out.item(r#"{"type":"text","text":"#).string(text).fields(extra)
                }
                Piece::Reasoning { text, extra } if !extra.contains_key("type") => {
                    out.item(r#"{"type":"thinking","thinking":"#).string(text).fields(extra)
                }
                Piece::Call { call, arguments, extra } => {
                    out.item(r#"{"type":"tool_use","id":"#).string(&call.id);
                    out.key("name").string(&call.name).key("input").raw(arguments).fields(extra)
                }
                Piece::Reasoning { extra, .. } | Piece::Other(extra) => out.item("{").fields(extra),
            };
            out.raw("}");
        }
        out.raw("]}");
    }

    fn results(&self, out: &mut Json, _: &Model, results: &[CallResult]) {
        out.item(r#"{"role":"user","content":["#);
        for result in results {
            out.item(r#"{"type":"tool_result","tool_use_id":"#).string(&result.call.id);
            out.key("content");
            if result.images.is_empty() {
                out.string(&result.text);
            } else {
                write_content(out.raw("["), &[&result.text], &result.images);
                out.raw("]");
            }
            out.raw(if result.is_error { r#","is_error":true"# } else { "" }).close_markable();
        }
        out.raw("]}");
    }

    fn takes_images_inside(&self, _: &Model, result: &ToolResult) -> bool {
        !result.is_error
    }

    fn options(&self, out: &mut Json, history: &Transcript, options: &RequestOptions) -> Headers {
        let model = &history.model;
        out.key("max_tokens").value(&options.max_output);
        let mut headers = Headers::new();
        if model.dialect.cloud != Some(Cloud::Vertex) {
            let version = model.dialect.version.as_deref().unwrap_or(VERSION);
            headers.push(("anthropic-version", version.into()));
        }
        let mut binding = "";
        if model.dialect.drop_stale_reasoning {
            binding = r#","block_binding":{"prefix_mismatch_behavior":"drop_block"}"#;
            headers.push(("anthropic-beta", "thinking-binding-controls-2026-08-01".into()));
        }
        match (model.facts.thinking, options.level(model)) {
            _ if model.facts.efforts.is_empty() => {}
            (Thinking::Unknown | Thinking::Budget, None) => {}
            (Thinking::Budget, Some(level)) => {
                let budget = thinking_tokens(level, options.max_output);
                if budget >= MIN_BUDGET {
                    out.key("thinking").raw(r#"{"type":"enabled","budget_tokens":"#);
                    out.value(&budget).raw(binding).raw("}");
                }
            }
            (Thinking::BetweenTools, Some(Effort::None)) => {
                out.key("thinking").raw(r#"{"type":"between_tools"}"#);
            }
            (_, Some(Effort::None)) => {
                out.key("thinking").raw(r#"{"type":"disabled"}"#);
            }
            (_, level) => {
                // Without `display`, what the newer models say between calls arrives empty.
                out.key("thinking").raw(r#"{"type":"adaptive","display":"summarized""#);
                out.raw(binding).raw("}");
                if let Some(level) = level {
                    out.key("output_config").raw(r#"{"effort":"#).value(&level).raw("}");
                }
            }
        }
        headers
    }
}

fn write_content(out: &mut Json, texts: &[&str], images: &[&Image]) {
    for text in texts {
        out.item(r#"{"type":"text","text":"#).string(text).close_markable();
    }
    for image in images {
        out.item(r#"{"type":"image","source":{"type":"base64","media_type":"#)
            .string(&image.media_type);
        out.key("data").image_data(image).raw("}").close_markable();
    }
}
