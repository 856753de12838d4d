use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use outboard::{Page, unstable};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::app::Shared;
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};

const MAX_PAGE: usize = 1000;

/// The query string.
pub(crate) struct Query<T>(pub T);

/// Which part of a list to give.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many; 1000 by default.
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
}

pub(crate) fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    // Else a wrong byte would be replaced, and a path would name another file.
    if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(ApiError::invalid("the query is not UTF-8; percent-encode its UTF-8 bytes"));
    }
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| {
        let problem = unstable::explain(&error.inner().to_string());
        ApiError::invalid(match error.path().to_string() {
            name if name == "." || problem.starts_with("unknown field") => {
                format!("in the query: {problem}")
            }
            name => format!("`{name}` in the query: {problem}"),
        })
    })
}

/// For routes that change something and read no query, which would else act without what it asks for.
pub(crate) async fn refuse_query(request: Request, next: Next) -> Result<Response> {
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(ApiError::invalid("this route takes no query; any fields go in the JSON body"));
    }
    Ok(next.run(request).await)
}

impl<T: DeserializeOwned> FromRequestParts<Shared> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self> {
        parse_query(parts.uri.query().unwrap_or_default()).map(Self)
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let all = Value::from(operation.fields::<T>());
        for (name, field) in all["properties"].as_object().into_iter().flatten() {
            let required = all["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            // A query has no null: what is optional is left out.
            let mut schema = field["anyOf"].get(0).unwrap_or(field).clone();
            if let Some(kind) = field["type"].get(0) {
                schema["type"] = kind.clone();
            }
            schema.as_object_mut().map(|schema| schema.shift_remove("description"));
            operation.parameter(json!({
                "name": name,
                "in": "query",
                "description": field["description"],
                "required": required,
                "schema": schema,
            }));
        }
    }
}

impl Paging {
    pub(crate) fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(MAX_PAGE) {
            limit @ 1..=MAX_PAGE => Ok(limit),
            _ => Err(ApiError::invalid(format!("`limit` must be from 1 to {MAX_PAGE}"))),
        }
    }

    /// A part of a whole list, in which `key` tells the items apart.
    pub(crate) fn of<T>(&self, mut all: Vec<T>, key: fn(&T) -> &str) -> Result<Page<T>> {
        if let Some(after) = &self.after {
            let unknown = || ApiError::invalid("`after` is not in the list; start from the top");
            let last = all.iter().position(|item| key(item) == after).ok_or_else(unknown)?;
            all.drain(..=last);
        }
        self.first_of(all, key)
    }

    /// The first part of what is left of a list.
    pub(crate) fn first_of<T>(&self, mut rest: Vec<T>, key: fn(&T) -> &str) -> Result<Page<T>> {
        let limit = self.limit()?;
        let next = (rest.len() > limit).then(|| key(&rest[limit - 1]).to_owned());
        rest.truncate(limit);
        Ok(Page::new(rest, next))
    }
}
