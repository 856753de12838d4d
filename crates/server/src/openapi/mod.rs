//! The OpenAPI document, made from the table of routes and the signatures of their handlers.
//!
//! It does not use `utoipa`, which would add 31,000 lines to the build, a second derive to some 80 types that have
//! `JsonSchema` already, and to each of 48 handlers an attribute that repeats its signature.

mod schemas;

use std::sync::LazyLock;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};

use self::schemas::Schemas;
use crate::error::ErrorBody;
use crate::idempotency::MAX_KEY_BYTES;
use crate::middleware::needs_token;
use crate::router::Route;
use crate::routes::{ExecEvent, ROUTES};

pub(crate) static DOCUMENT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", document()));

/// A route's entry in the document, to which its handler's arguments and result add themselves.
pub(crate) struct Operation<'a> {
    pub entry: Value,
    pub parameters: Vec<Value>,
    pub schemas: &'a mut Schemas,
}

impl Operation<'_> {
    pub(crate) fn response(&mut self, status: u16, media_type: &str, schema: Value) {
        let response = &mut self.entry["responses"][status.to_string()];
        let reason = StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
        response["description"] = reason.into();
        response["content"][media_type] = json!({"schema": schema});
    }
}

pub(crate) fn binary_schema() -> Value {
    json!({"type": "string", "format": "binary"})
}

fn document() -> Value {
    let (mut paths, mut schemas) = (json!({}), Schemas::new());
    for route in ROUTES.iter() {
        let method = route.kind.method().as_str().to_lowercase();
        paths[route.path.replace("{*", "{")][method] = describe(route, &mut schemas);
    }
    let error = schemas.responses.subschema_for::<ErrorBody>();
    // No route returns these as JSON, but clients need their types for event streams.
    schemas.responses.subschema_for::<ExecEvent>();
    schemas.responses.subschema_for::<outboard::Delta>();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Outboard",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Durable agents and their sandboxes. \
                            Expect new fields, event types and enum values. \
                            A request with a field that is not listed is refused.",
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": {
                "description": "The request failed.",
                "content": {"application/json": {"schema": error}},
            }},
            "schemas": schemas.finish(),
        },
    })
}

fn describe(route: &Route, schemas: &mut Schemas) -> Value {
    let tag = route.path.strip_prefix("/v1/").and_then(|rest| rest.split('/').next());
    let tags = [tag.unwrap_or("server")];
    let mut entry =
        json!({"operationId": route.operation_id, "summary": route.summary, "tags": tags});
    if !needs_token(route.path) {
        entry["security"] = json!([]);
    }
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters = Vec::from_iter(names.map(|name| {
        let name = name.trim_start_matches('*');
        json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})
    }));
    if route.kind.method() == Method::POST {
        parameters.push(json!({
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A repeat with the same key does nothing, and gets the first answer.",
            "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES},
        }));
    }

    let mut operation = Operation { entry, parameters, schemas };
    (route.describe)(&mut operation);
    let Operation { mut entry, parameters, .. } = operation;
    if entry["responses"].get("default").is_none() {
        for class in ["4XX", "5XX"] {
            entry["responses"][class] = json!({"$ref": "#/components/responses/Error"});
        }
    }
    if !parameters.is_empty() {
        entry["parameters"] = parameters.into();
    }
    entry
}
