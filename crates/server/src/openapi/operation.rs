use std::collections::BTreeMap;

use axum::http::{Method, StatusCode};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::Verb;
use crate::front::needs_token;
use crate::idempotency::MAX_KEY;

/// A route's entry in the document, while it is being made.
pub(crate) struct Operation<'a> {
    pub entry: Value,
    parameters: Vec<Value>,
    schemas: &'a mut Schemas,
}

/// A handler's argument or answer, which adds itself to the entry.
pub(crate) trait Describe {
    fn describe(_: &mut Operation<'_>) {}
}

/// A handler, all of whose arguments and whose answer describe themselves.
pub(crate) trait Signature<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

/// A field with a default may be left out of a request, and is always there in an answer.
pub(super) struct Schemas {
    inputs: SchemaGenerator,
    pub outputs: SchemaGenerator,
}

impl<'a> Operation<'a> {
    pub(super) fn new(
        schemas: &'a mut Schemas,
        verb: Verb,
        path: &str,
        name: &str,
        summary: &str,
    ) -> Self {
        let tag = path.strip_prefix("/v1/").and_then(|rest| rest.split('/').next());
        let entry =
            json!({"operationId": name, "summary": summary, "tags": [tag.unwrap_or("server")]});
        let mut operation = Self { entry, parameters: Vec::new(), schemas };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            let name = name.trim_start_matches('*');
            operation.parameter(
                json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
            );
        }
        if verb.method() == Method::POST {
            operation.parameter(json!({
                "name": "Idempotency-Key",
                "in": "header",
                "description": "A repeat with the same key does nothing, and gets the first answer.",
                "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY},
            }));
        }
        if !needs_token(path) {
            operation.entry["security"] = json!([]);
        }
        operation
    }

    pub(crate) fn parameter(&mut self, parameter: Value) {
        self.parameters.push(parameter);
    }

    /// A reference to the schema of `T` in a request, and the schema itself.
    pub(crate) fn input<T: JsonSchema>(&mut self) -> (Schema, Schema) {
        (self.schemas.inputs.subschema_for::<T>(), self.fields::<T>())
    }

    /// The schema of `T`, which gets no name in the document.
    pub(crate) fn fields<T: JsonSchema>(&mut self) -> Schema {
        T::json_schema(&mut self.schemas.inputs)
    }

    /// A reference to the schema of `T` in an answer.
    pub(crate) fn output<T: JsonSchema>(&mut self) -> Value {
        self.schemas.outputs.subschema_for::<T>().into()
    }

    pub(crate) fn answer(&mut self, status: u16, media_type: &str, schema: Value) {
        let answer = &mut self.entry["responses"][status.to_string()];
        let reason = StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
        answer["description"] = reason.into();
        answer["content"][media_type] = json!({"schema": schema});
    }

    pub(super) fn finish(mut self) -> Value {
        if self.entry["responses"].get("default").is_none() {
            for class in ["4XX", "5XX"] {
                self.entry["responses"][class] = json!({"$ref": "#/components/responses/Error"});
            }
        }
        if !self.parameters.is_empty() {
            self.entry["parameters"] = self.parameters.into();
        }
        self.entry
    }
}

impl Default for Schemas {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .with_transform(RecursiveTransform(state_bounds))
            .with_transform(RecursiveTransform(drop_rust_notes));
        Self {
            inputs: settings.clone().for_deserialize().into_generator(),
            outputs: settings.for_serialize().into_generator(),
        }
    }
}

impl Schemas {
    /// A type that goes both ways gets the schema of its input, which its output fits too.
    /// Whatever an answer uses is left open, since later releases add fields.
    pub(super) fn finish(mut self) -> BTreeMap<String, Value> {
        let mut schemas: BTreeMap<_, _> = self.inputs.take_definitions(true).into_iter().collect();
        for (name, output) in self.outputs.take_definitions(true) {
            allow_new_fields(schemas.entry(name).or_insert(output));
        }
        schemas
    }
}

fn allow_new_fields(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| {
                name != "additionalProperties" || value.as_bool() != Some(false)
            });
            fields.values_mut().for_each(allow_new_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(allow_new_fields),
        _ => {}
    }
}

/// Validators do not know Rust's names for integers.
fn state_bounds(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.ensure_object().entry("maximum").or_insert(u32::MAX.into());
    }
}

/// A description comes from a doc comment, whose paragraphs with links are about the Rust API.
fn drop_rust_notes(schema: &mut Schema) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        let first = text.split("\n\n").take(1);
        let later = text.split("\n\n").skip(1).filter(|paragraph| !paragraph.contains("[`"));
        *text = first
            .chain(later)
            .collect::<Vec<_>>()
            .join("\n\n")
            .replace("[`", "`")
            .replace("`]", "`");
    }
}

impl<S> Describe for axum::extract::State<S> {}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<F, Answering, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> Answering,
            Answering: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                Answering::Output::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);
signature!(A, B, C, D, E, G);
