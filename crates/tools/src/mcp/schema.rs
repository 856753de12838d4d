//! Rewrites a JSON Schema of any draft as one that every provider takes. It may allow more than the
//! original, never less: the server checks its own input.

use serde_json::{Map, Value, json};

/// Bounds what references to references can grow to.
const MAX_PARTS: usize = 4096;
const MAX_REFERRED_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 24;

/// Kept as they are, if their value has the right type. All that is not named in this file is dropped.
const TEXTS: [&str; 3] = ["description", "format", "title"];
const NUMBERS: [&str; 9] = [
    "exclusiveMaximum",
    "exclusiveMinimum",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "multipleOf",
];
const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

pub(super) fn portable(schema: &Value) -> Value {
    let mut rewriter = Rewriter { root: schema, within: Vec::new(), parts: 0, referred: 0 };
    let mut root = rewriter.rewrite(schema, 0);
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert_with(|| json!({}));
    root.into()
}

struct Rewriter<'a> {
    root: &'a Value,
    /// The references that are being followed.
    within: Vec<&'a str>,
    parts: usize,
    referred: usize,
}

impl<'a> Rewriter<'a> {
    fn rewrite(&mut self, schema: &'a Value, depth: usize) -> Map<String, Value> {
        self.parts += 1;
        let fields = schema.as_object().filter(|_| depth < MAX_DEPTH && self.parts < MAX_PARTS);
        let Some(fields) = fields else { return Map::new() };
        let mut out = self.follow(&schema["$ref"], depth).unwrap_or_default();
        let mut inner = |schema| Value::from(self.rewrite(schema, depth + 1));
        let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
        for (key, value) in fields {
            let (key, value) = match (key.as_str(), value) {
                ("properties", Value::Object(all)) => {
                    ("properties", all.iter().map(|(name, it)| (name.clone(), inner(it))).collect())
                }
                (key @ ("allOf" | "anyOf" | "oneOf"), Value::Array(all)) if !all.is_empty() => {
                    (key, all.iter().map(&mut inner).collect())
                }
                ("items" | "prefixItems", Value::Array(all)) if !all.is_empty() => {
                    let choices: Vec<_> = all.iter().map(&mut inner).collect();
                    let is_open = schema["items"].is_object();
                    ("items", if is_open { json!({}) } else { json!({"anyOf": choices}) })
                }
                ("items", _) if fields.contains_key("prefixItems") => continue,
                ("additionalProperties", _) if fields.contains_key("patternProperties") => continue,
                (key @ ("items" | "additionalProperties"), Value::Object(_)) => (key, inner(value)),
                ("const", _) => ("enum", json!([value])),
                ("type", Value::Array(all)) if all.iter().all(is_type) => ("type", value.clone()),
                ("type", _) if is_type(value) => ("type", value.clone()),
                (key @ ("enum" | "required"), Value::Array(all)) if !all.is_empty() => {
                    (key, value.clone())
                }
                (key @ "default", _)
                | (key @ ("additionalProperties" | "uniqueItems"), Value::Bool(_)) => {
                    (key, value.clone())
                }
                (key, Value::String(_)) if TEXTS.contains(&key) => (key, value.clone()),
                (key, Value::Number(_)) if NUMBERS.contains(&key) => (key, value.clone()),
                _ => continue,
            };
            out.insert(key.to_owned(), value);
        }
        // Providers compile a `pattern`, each in its own dialect, and refuse the whole request if that fails.
        if let Some(pattern) = schema["pattern"].as_str() {
            let theirs = out.get("description").and_then(Value::as_str).unwrap_or_default();
            let text = format!("{theirs}\nPattern: {pattern}");
            out.insert("description".into(), text.trim_start().into());
        }
        complete(&mut out, schema["nullable"] == true);
        out
    }

    /// Of a type that contains itself, the inner one is left open.
    fn follow(&mut self, reference: &'a Value, depth: usize) -> Option<Map<String, Value>> {
        let path = reference.as_str()?.strip_prefix('#')?;
        if path.is_empty() || self.within.contains(&path) || self.referred > MAX_REFERRED_BYTES {
            return None;
        }
        let target = self.root.pointer(path)?;
        self.referred += target.to_string().len();
        self.within.push(path);
        let rewritten = self.rewrite(target, depth + 1);
        self.within.pop();
        Some(rewritten)
    }
}

/// OpenAI demands the `items` of an array, and Gemini that whatever is required be a property.
fn complete(schema: &mut Map<String, Value>, is_nullable: bool) {
    if let Some(kind) =
        schema.get_mut("type").filter(|it| is_nullable && it.is_string() && *it != "null")
    {
        *kind = json!([kind.take(), "null"]);
    }
    let kind = schema.get("type").unwrap_or(&Value::Null);
    if kind == "array" || kind.as_array().is_some_and(|all| all.contains(&"array".into())) {
        schema.entry("items").or_insert_with(|| json!({}));
    }
    if let Some(Value::Array(mut required)) = schema.shift_remove("required") {
        let mut seen = std::collections::BTreeSet::new();
        let is_known =
            |name: &str| schema.get("properties").is_some_and(|all| all.get(name).is_some());
        required.retain(|name| {
            name.as_str().is_some_and(|it| is_known(it) && seen.insert(it.to_owned()))
        });
        schema.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_some_provider_refuses_is_rewritten() {
        let defs = json!({
            "Id": {"type": "integer", "description": "theirs"},
            "Node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}},
        });
        for (given, wanted) in [
            (
                json!({"$ref": "#/$defs/Id", "description": "ours"}),
                json!({"type": "integer", "description": "ours"}),
            ),
            (
                json!({"$ref": "#/$defs/Node"}),
                json!({"type": "object", "properties": {"next": {}}}),
            ),
            (json!({"$ref": "https://example.com/schema"}), json!({})),
            (json!({"type": "array"}), json!({"type": "array", "items": {}})),
            (json!({"items": [{"type": "null"}]}), json!({"items": {"anyOf": [{"type": "null"}]}})),
            (json!({"const": "a"}), json!({"enum": ["a"]})),
            (
                json!({"minimum": 0, "exclusiveMinimum": true, "required": true}),
                json!({"minimum": 0}),
            ),
            (json!({"type": "string", "nullable": true}), json!({"type": ["string", "null"]})),
            (json!({"type": "file", "x-order": 1}), json!({})),
            (json!(true), json!({})),
            (json!({"pattern": "^\\p{L}+$"}), json!({"description": "Pattern: ^\\p{L}+$"})),
            (
                json!({"pattern": "[[a]", "description": "An id."}),
                json!({"description": "An id.\nPattern: [[a]"}),
            ),
        ] {
            let schema = json!({"$schema": "http://json-schema.org/draft-04/schema#", "$defs": defs,
                "properties": {"const": given}, "required": ["const", "const", "absent"]});
            assert_eq!(
                portable(&schema),
                json!({"type": "object", "properties": {"const": wanted}, "required": ["const"]})
            );
        }
        assert_eq!(portable(&Value::Null), json!({"type": "object", "properties": {}}));
    }

    #[test]
    fn references_that_double_at_each_level_stay_small() {
        let level = |number: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", number + 1)});
            (number.to_string(), json!({"description": "x".repeat(1000), "anyOf": vec![next; 10]}))
        };
        let schema = json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..40).map(level))});
        assert!(portable(&schema).to_string().len() < 2 * MAX_REFERRED_BYTES);
    }
}
