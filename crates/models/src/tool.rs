use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A tool as the model sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// See [`ToolSpec::wire_name`] for the names that providers take.
    pub name: String,
    pub description: String,
    /// The JSON Schema of its input, an object.
    pub input_schema: Value,
}

const MAX_NAME: usize = 64;
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const REFUSED_AT_ROOT: [&str; 5] = ["allOf", "anyOf", "oneOf", "enum", "not"];

impl ToolSpec {
    /// `name` itself if it matches `[A-Za-z_][A-Za-z0-9_-]{0,63}`, which every provider takes; else the nearest name that does.
    ///
    /// The model sees and calls a tool by this name, so register tools under it.
    pub fn wire_name(name: &str) -> Cow<'_, str> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if starts_well && name.len() <= MAX_NAME && name.chars().all(allowed) {
            return name.into();
        }
        let prefix = (!starts_well).then_some('_');
        let letters = name.chars().map(|c| if allowed(c) { c } else { '_' });
        prefix.into_iter().chain(letters).take(MAX_NAME).collect()
    }

    /// The schema with a plain object at its root, as providers demand. Alternatives become optional properties.
    pub(crate) fn wire_schema(&self) -> Cow<'_, Value> {
        let schema = &self.input_schema;
        let plain = REFUSED_AT_ROOT.iter().all(|key| schema.get(key).is_none());
        if plain && schema["type"] == "object" && schema["properties"].is_object() {
            return Cow::Borrowed(schema);
        }
        let mut root = schema.as_object().cloned().unwrap_or_default();
        root.retain(|key, _| !REFUSED_AT_ROOT.contains(&key.as_str()));
        let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        for combinator in COMBINATORS {
            for branch in schema[combinator].as_array().into_iter().flatten() {
                let path = branch["$ref"].as_str().and_then(|path| path.strip_prefix('#'));
                let branch = path.and_then(|path| schema.pointer(path)).unwrap_or(branch);
                merge_properties(&mut properties, branch);
                for name in branch["required"].as_array().into_iter().flatten() {
                    if combinator == "allOf" && !required.contains(name) {
                        required.push(name.clone());
                    }
                }
            }
        }
        root.insert("type".into(), "object".into());
        root.insert("properties".into(), properties.into());
        if !required.is_empty() {
            root.insert("required".into(), required.into());
        }
        Cow::Owned(root.into())
    }
}

fn merge_properties(properties: &mut Map<String, Value>, branch: &Value) {
    for (name, schema) in branch["properties"].as_object().into_iter().flatten() {
        let known = properties.entry(name).or_insert_with(|| schema.clone());
        if known == schema {
            continue;
        }
        match known.get_mut("anyOf").and_then(Value::as_array_mut) {
            Some(choices) => choices.push(schema.clone()),
            None => *known = json!({"anyOf": [known.take(), schema]}),
        }
    }
}
