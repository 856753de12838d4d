//! A reply under construction, and lenient ways to take JSON apart.

use serde_json::{Map, Value};

use super::Delta;
use crate::failure::one_line;
use crate::{Api, Block, Call, Model, Reply, Stop, Usage};

#[derive(Default)]
pub(super) struct Draft {
    pub(super) parts: Vec<Part>,
    pub(super) deltas: Vec<Delta>,
    pub(super) usage: Usage,
    pub(super) stop: Option<Stop>,
    /// Why the provider refused, if it did.
    refusal: Option<String>,
    /// The last event has come.
    pub(super) complete: bool,
}

#[derive(Default)]
pub(super) struct Part {
    pub(super) kind: Kind,
    /// The number by which events refer to it.
    pub(super) index: Option<u64>,
    /// Its text, or a call's arguments.
    pub(super) text: String,
    pub(super) id: String,
    pub(super) name: String,
    pub(super) fields: Map<String, Value>,
    /// Responses: its final form has come.
    pub(super) done: bool,
    /// Chat: it repeats the previous call's id and name, and is only a call if arguments follow.
    pub(super) is_repeat: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Reasoning,
    #[default]
    Other,
    Text,
    Call,
}

impl Draft {
    /// Adds `part`, emits deltas for what it already holds, and returns its position.
    pub(super) fn start(&mut self, part: Part) -> usize {
        if part.kind == Kind::Call && !part.name.is_empty() && !part.is_repeat {
            self.deltas.push(Delta::CallNamed(part.name.clone()));
        }
        self.emit_delta(part.kind, part.text.clone());
        self.parts.push(part);
        self.parts.len() - 1
    }

    pub(super) fn append(&mut self, position: usize, text: String) {
        let part = &mut self.parts[position];
        part.text.push_str(&text);
        let kind = part.kind;
        self.emit_delta(kind, text);
    }

    pub(super) fn emit_delta(&mut self, kind: Kind, text: String) {
        match kind {
            Kind::Text if !text.is_empty() => self.deltas.push(Delta::Text(text)),
            Kind::Reasoning if !text.is_empty() => self.deltas.push(Delta::Reasoning(text)),
            _ => {}
        }
    }

    /// Notes the reasons for a refusal, which are those of `details` that are text.
    pub(super) fn explain_refusal<'a>(&mut self, details: impl IntoIterator<Item = &'a Value>) {
        let stated = details.into_iter().filter_map(Value::as_str);
        let stated = Vec::from_iter(stated.filter(|text| !text.trim().is_empty()));
        if !stated.is_empty() {
            self.refusal = Some(one_line(&stated.join(": ")));
        }
    }

    /// About how many bytes it holds.
    pub(super) fn size(&self) -> usize {
        let texts = |part: &Part| part.text.len() + part.id.len() + part.name.len();
        self.parts.iter().map(|part| texts(part) + fields_size(&part.fields)).sum()
    }

    pub(super) fn into_reply(mut self, model: &Model) -> Reply {
        self.parts.retain(|part| !(part.is_repeat && part.text.is_empty()));
        if model.api == Api::Chat {
            // Its fields have no order, and reasoning must not seem to depend on the calls.
            self.parts.sort_by_key(|part| part.kind);
        }
        let stop = match self.stop.unwrap_or(Stop::Done) {
            Stop::Done | Stop::Calls if self.parts.iter().any(|part| part.kind == Kind::Call) => {
                Stop::Calls
            }
            Stop::Calls => Stop::Done,
            stop => stop,
        };
        let may_be_cut = (!matches!(stop, Stop::Calls)).then(|| self.parts.len().saturating_sub(1));
        let blocks = self.parts.into_iter().enumerate().map(|(position, part)| {
            let Part { kind, mut text, id, name, fields, .. } = part;
            let extra = fields.into();
            match kind {
                Kind::Text => Block::Text { text, extra },
                Kind::Reasoning => Block::Reasoning { text, extra },
                Kind::Other => Block::Other { extra },
                Kind::Call => {
                    // A tool without parameters gets no arguments, or `null` from Groq. But a call
                    // that was cut right after its name has none either.
                    if text == "null" || text.trim().is_empty() && may_be_cut != Some(position) {
                        text = "{}".into();
                    }
                    Block::Call(Call { wire_id: id, name, arguments: text, extra })
                }
            }
        });
        Reply {
            model: model.name(),
            api: model.api,
            blocks: blocks.collect(),
            stop,
            refusal: self.refusal.filter(|_| stop == Stop::Refused),
            usage: self.usage,
        }
    }
}

fn fields_size(fields: &Map<String, Value>) -> usize {
    fields.iter().map(|(name, value)| name.len() + value_size(value)).sum()
}

fn value_size(value: &Value) -> usize {
    match value {
        Value::String(text) => 8 + text.len(),
        Value::Array(items) => 8 + items.iter().map(value_size).sum::<usize>(),
        Value::Object(fields) => 8 + fields_size(fields),
        _ => 8,
    }
}

/// Moves a field out of `value`, which may be anything.
pub(super) fn take(value: &mut Value, name: &str) -> Value {
    value.as_object_mut().and_then(|fields| fields.shift_remove(name)).unwrap_or_default()
}

pub(super) fn take_string(value: &mut Value, name: &str) -> String {
    if let Value::String(text) = take(value, name) { text } else { String::new() }
}

pub(super) fn take_items(value: &mut Value, name: &str) -> Vec<Value> {
    if let Value::Array(items) = take(value, name) { items } else { Vec::new() }
}

/// Arguments should be JSON text, but some servers send the object itself.
pub(super) fn take_arguments(value: &mut Value, name: &str) -> String {
    match take(value, name) {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub(super) fn into_fields(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

/// Adds the fields of a delta: strings and lists grow, and anything else is replaced.
pub(super) fn accumulate(fields: &mut Map<String, Value>, delta: Value) {
    for (name, value) in into_fields(delta) {
        match (fields.get_mut(&name), value) {
            (_, Value::Null) => {}
            (Some(Value::String(text)), Value::String(more)) => text.push_str(&more),
            (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
            (_, value) => drop(fields.insert(name, value)),
        }
    }
}

/// The categories that Azure's content filter has stopped, as one text.
pub(super) fn filtered_categories(results: &Value) -> Value {
    let results = results.as_object().into_iter().flatten();
    let stopped = results.filter(|(_, result)| result["filtered"] == true);
    Vec::from_iter(stopped.map(|(category, _)| category.as_str())).join(", ").into()
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// For the APIs whose count of the input includes the cached tokens.
pub(super) fn without_cached_input(usage: Usage) -> Usage {
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    Usage { input_tokens: usage.input_tokens.saturating_sub(cached), ..usage }
}
