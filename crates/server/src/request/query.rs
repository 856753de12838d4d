use outboard::{Page, unstable};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{Result, invalid};
use crate::handler::{Context, Extract};
use crate::openapi::Operation;

const MAX_PAGE: usize = 1000;

/// The query string.
pub(crate) struct Query<T>(pub T);

/// Which page of a list to give.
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
    // The parser would replace an invalid byte, and a path would then name another file.
    if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(invalid("the query is not UTF-8; percent-encode its UTF-8 bytes"));
    }
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| {
        let problem = unstable::explain(&error.inner().to_string());
        invalid(match error.path().to_string() {
            name if name == "." || problem.starts_with("unknown field") => {
                format!("in the query: {problem}")
            }
            name => format!("`{name}` in the query: {problem}"),
        })
    })
}

impl<T: DeserializeOwned + JsonSchema + Send> Extract for Query<T> {
    async fn extract(context: &mut Context) -> Result<Self> {
        parse_query(context.parts.uri.query().unwrap_or_default()).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        let schema = T::json_schema(&mut operation.schemas.requests);
        describe_parameters(operation, schema.as_value());
    }
}

/// Adds a query parameter for each field of `object`.
fn describe_parameters(operation: &mut Operation<'_>, object: &Value) {
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let required = object["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        // A query has no null: what is optional is left out.
        let mut schema = field["anyOf"].get(0).unwrap_or(field).clone();
        if let Some(kind) = field["type"].get(0) {
            schema["type"] = kind.clone();
        }
        schema.as_object_mut().map(|schema| schema.shift_remove("description"));
        operation.parameters.push(json!({
            "name": name,
            "in": "query",
            "description": field["description"],
            "required": required,
            "schema": schema,
        }));
    }
}

impl Extract for Paging {
    async fn extract(context: &mut Context) -> Result<Self> {
        Ok(Query::extract(context).await?.0)
    }

    fn describe(operation: &mut Operation<'_>) {
        Query::<Self>::describe(operation);
    }
}

impl Paging {
    pub(crate) fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(MAX_PAGE) {
            limit @ 1..=MAX_PAGE => Ok(limit),
            _ => Err(invalid(format!("`limit` must be from 1 to {MAX_PAGE}"))),
        }
    }

    /// The requested page of a whole list. An item's `id` is its cursor.
    pub(crate) fn page_of<T>(&self, mut all: Vec<T>, id: fn(&T) -> &str) -> Result<Page<T>> {
        if let Some(after) = &self.after {
            let unknown = || invalid("`after` is not in the list; start from the top");
            let last = all.iter().position(|item| id(item) == after).ok_or_else(unknown)?;
            all.drain(..=last);
        }
        self.first_page(all, id)
    }

    /// Like [`Self::page_of`], for a list that already starts behind `after`.
    pub(crate) fn first_page<T>(&self, mut rest: Vec<T>, id: fn(&T) -> &str) -> Result<Page<T>> {
        let limit = self.limit()?;
        let next = (rest.len() > limit).then(|| id(&rest[limit - 1]).to_owned());
        rest.truncate(limit);
        Ok(Page::new(rest, next))
    }
}
