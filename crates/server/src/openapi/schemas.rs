//! Turns the schemas that `schemars` derives into ones that client generators can use.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas};
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

const PATH: &str = "/components/schemas";

/// The enums that are tagged with `type`, and what the names of their variants start with.
const EVENT_UNIONS: [(&str, &str); 2] = [("Event", ""), ("ExecEvent", "Exec")];

/// There are two generators, since a field with a default is optional in a request and always there in a response.
pub(crate) struct Schemas {
    pub requests: SchemaGenerator,
    pub responses: SchemaGenerator,
}

impl Schemas {
    pub(super) fn new() -> Self {
        let mut replace_bools = ReplaceBoolSchemas::default();
        replace_bools.skip_additional_properties = true;
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = PATH.into())
            .with_transform(replace_bools)
            .with_transform(RecursiveTransform(simplify));
        Self {
            requests: settings.clone().for_deserialize().into_generator(),
            responses: settings.for_serialize().into_generator(),
        }
    }

    /// A type that is used in both directions gets the schema of the request, which a response fits too.
    pub(super) fn finish(mut self) -> BTreeMap<String, Value> {
        let mut schemas = BTreeMap::from_iter(self.requests.take_definitions(true));
        for (name, schema) in self.responses.take_definitions(true) {
            allow_new_fields(schemas.entry(name).or_insert(schema));
        }
        for (name, prefix) in EVENT_UNIONS {
            name_variants(&mut schemas, name, prefix);
        }
        schemas
    }
}

fn simplify(schema: &mut Schema) {
    // Generators take a field with a default to be required. Descriptions give the defaults.
    schema.remove("default");
    // Validators do not know Rust's names for integers.
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.ensure_object().entry("maximum").or_insert(u32::MAX.into());
    }
    merge_constants(schema);
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = without_rust_links(text);
    }
}

/// Makes one `enum` of a `oneOf` of string constants, and lists their descriptions in its own.
fn merge_constants(schema: &mut Schema) {
    let Some(variants) = schema.get("oneOf").and_then(Value::as_array) else { return };
    let names = variants.iter().map(|variant| variant["const"].as_str());
    let Some(names) = names.collect::<Option<Vec<_>>>() else { return };
    let mut text =
        without_rust_links(schema.get("description").and_then(Value::as_str).unwrap_or(""));
    text.push('\n');
    for (name, variant) in names.iter().zip(variants) {
        let meaning = without_rust_links(variant["description"].as_str().unwrap_or(""));
        text.push_str(&format!("\n- `{name}`: {}", meaning.replace('\n', " ")));
    }
    *schema = schemars::json_schema!({"description": text, "type": "string", "enum": names});
}

/// A description comes from a doc comment, whose later paragraphs with links are about the Rust API.
fn without_rust_links(text: &str) -> String {
    let mut paragraphs = text.split("\n\n");
    let first = paragraphs.next().into_iter();
    let kept: Vec<_> = first.chain(paragraphs.filter(|text| !text.contains("[`"))).collect();
    kept.join("\n\n").replace("[`", "`").replace("`]", "`")
}

/// Later releases add fields to responses, which older clients must accept.
fn allow_new_fields(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "additionalProperties" || *value != false);
            fields.values_mut().for_each(allow_new_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(allow_new_fields),
        _ => {}
    }
}

/// Gives each variant of a union a schema of its own with all its fields, such as `ToolWaitingEvent`.
fn name_variants(schemas: &mut BTreeMap<String, Value>, union: &str, prefix: &str) {
    let common = schemas[union].clone();
    let (mut references, mut mapping) = (Vec::new(), Map::new());
    for variant in common["oneOf"].as_array().into_iter().flatten() {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for part in [&common, variant] {
            properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
            required.extend(part["required"].as_array().cloned().unwrap_or_default());
        }
        let tag = variant["properties"]["type"]["const"].as_str().expect("a variant has a `type`");
        let words = tag.split(['.', '_']).map(|word| word[..1].to_uppercase() + &word[1..]);
        let name = format!("{prefix}{}Event", String::from_iter(words));
        let reference = format!("#{PATH}/{name}");
        references.push(json!({"$ref": reference}));
        mapping.insert(tag.to_owned(), reference.into());
        let schema = json!({
            "description": variant["description"],
            "type": "object",
            "properties": properties,
            "required": required,
        });
        schemas.insert(name, schema);
    }
    let schema = json!({
        "description": common["description"],
        "oneOf": references,
        "discriminator": {"propertyName": "type", "mapping": mapping},
    });
    schemas.insert(union.to_owned(), schema);
}
