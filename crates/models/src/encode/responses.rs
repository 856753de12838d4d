//! Requests of OpenAI's Responses API, used without its server-side state.

use super::{CallResult, Format, Headers, Json, Piece, RequestOptions, Transcript};
use crate::{Effort, Image, Model, ToolResult, ToolSpec};

pub(super) struct Responses;

const MIN_OUTPUT: u32 = 16;

impl Format for Responses {
    fn head(&self, out: &mut Json, model: &Model, system: &str, tools: &[&ToolSpec]) {
        out.raw(r#"{"model":"#).string(&model.id).raw(r#","stream":true,"store":false"#);
        if !model.facts.efforts.is_empty() {
            out.raw(r#","include":["reasoning.encrypted_content"]"#);
        }
        out.list("tools", tools, |out, tool| {
            out.item(r#"{"type":"function""#).tool(tool, "parameters");
            // The default would make every optional field required.
            out.raw(r#","strict":false}"#);
        });
        if !system.is_empty() {
            out.key("instructions").string(system);
        }
        out.key("input").raw("[");
    }

    fn user(&self, out: &mut Json, _: &Model, texts: &[&str], images: &[&Image]) {
        write_content(out.item(r#"{"type":"message","role":"user","content":"#), texts, images);
        out.raw("}");
    }

    fn reply(&self, out: &mut Json, _: &Model, pieces: &[Piece]) {
        for piece in pieces {
            match piece {
                Piece::Text { text, extra } if extra.contains_key("content") => {
                    // The decoder moved the text out of the item, so that the journal holds it once.
                    let mut item = extra.clone();
                    let hole = item["content"].pointer_mut("/0/text");
                    if let Some(hole) = hole.filter(|text| text.is_null()) {
                        *hole = (*text).into();
                    }
                    out.item("{").fields(&item)
                }
                Piece::Text { text, extra } => out
                    .item(r#"{"type":"message","role":"assistant","content":"#)
                    .string(text)
                    .fields(extra),
                Piece::Call { call, arguments, extra } => {
                    out.item(r#"{"type":"function_call","call_id":"#).string(&call.id);
                    out.key("name")
                        .string(&call.name)
                        .key("arguments")
                        .string(arguments)
                        .fields(extra)
                }
                Piece::Reasoning { extra, .. } | Piece::Other(extra) => out.item("{").fields(extra),
            };
            out.raw("}");
        }
    }

    fn results(&self, out: &mut Json, _: &Model, results: &[CallResult]) {
        for result in results {
            out.item(r#"{"type":"function_call_output","call_id":"#).string(&result.call.id);
            out.key("output");
            if result.images.is_empty() {
                out.string(&result.text);
            } else {
                write_content(out, &[&result.text], &result.images);
            }
            out.raw("}");
        }
    }

    fn takes_images_inside(&self, _: &Model, _: &ToolResult) -> bool {
        true
    }

    fn options(&self, out: &mut Json, history: &Transcript, options: &RequestOptions) -> Headers {
        let model = &history.model;
        out.key("max_output_tokens").value(&options.max_output.max(MIN_OUTPUT));
        match options.level(model) {
            Some(Effort::None) => out.key("reasoning").raw(r#"{"effort":"none"}"#),
            Some(level) => {
                out.key("reasoning").raw(r#"{"effort":"#).value(&level).raw(r#","summary":"auto"}"#)
            }
            None if model.facts.is_known_to_reason() => {
                out.key("reasoning").raw(r#"{"summary":"auto"}"#)
            }
            None => out,
        };
        options.write_cache_key(out, model);
        Vec::new()
    }
}

fn write_content(out: &mut Json, texts: &[&str], images: &[&Image]) {
    out.raw("[");
    for text in texts {
        out.item(r#"{"type":"input_text","text":"#).string(text).raw("}");
    }
    for image in images {
        out.item(r#"{"type":"input_image","detail":"auto","image_url":"#).image_url(image).raw("}");
    }
    out.raw("]");
}
