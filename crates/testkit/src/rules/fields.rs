//! Reading JSON strictly. As in the real APIs, a field that is `null` counts as absent.

use serde_json::Value;

use super::Checked;
use crate::Tool;

pub(super) trait Fields {
    fn optional(&self, name: &str) -> Option<&Value>;

    /// Refuses any field that is not among `known`, a list parted by spaces.
    fn only(&self, known: &str) -> Checked;

    fn required(&self, name: &str) -> Checked<&Value> {
        self.optional(name).ok_or_else(|| format!("{name}: Field required").into())
    }

    fn string(&self, name: &str) -> Checked<&str> {
        self.required(name)?
            .as_str()
            .ok_or_else(|| format!("{name}: Input should be a valid string").into())
    }

    fn optional_string(&self, name: &str) -> Checked<Option<&str>> {
        self.optional(name).map(|_| self.string(name)).transpose()
    }

    fn object(&self, name: &str) -> Checked<&Value> {
        let value = self.required(name)?;
        ensure!(value.is_object(), "{name}: Input should be a valid dictionary");
        Ok(value)
    }

    /// An absent list is an empty one.
    fn list(&self, name: &str) -> Checked<&[Value]> {
        match self.optional(name) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(format!("{name}: Input should be a valid list").into()),
        }
    }

    fn filled_list(&self, name: &str) -> Checked<&[Value]> {
        self.required(name)?;
        let items = self.list(name)?;
        ensure!(!items.is_empty(), "{name}: must not be empty");
        Ok(items)
    }

    fn at_least(&self, name: &str, minimum: u64) -> Checked<Option<u64>> {
        let Some(value) = self.optional(name) else { return Ok(None) };
        ensure!(
            value.as_u64() >= Some(minimum),
            "{name}: Expected an integer >= {minimum}, but got {value}"
        );
        Ok(value.as_u64())
    }

    /// An optional word among `allowed`, a list parted by spaces.
    fn one_of(&self, name: &str, allowed: &str) -> Checked<Option<&str>> {
        let Some(word) = self.optional_string(name)? else { return Ok(None) };
        ensure!(
            among(word, allowed),
            "{name}: Unsupported value '{word}'. Supported values are: {allowed}"
        );
        Ok(Some(word))
    }
}

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}
pub(super) use ensure;

impl Fields for Value {
    fn optional(&self, name: &str) -> Option<&Value> {
        self.get(name).filter(|value| !value.is_null())
    }

    fn only(&self, known: &str) -> Checked {
        let fields = self.as_object().ok_or("Input should be a valid dictionary")?;
        match fields.keys().find(|name| !among(name, known)) {
            Some(name) => Err(format!("{name}: Extra inputs are not permitted").into()),
            None => Ok(()),
        }
    }
}

fn among(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|it| it == word)
}

/// Checks each item, and says which one was refused.
pub(super) fn each<'a, T>(
    name: &str,
    items: &'a [Value],
    mut check: impl FnMut(&'a Value) -> Checked<T>,
) -> Checked<Vec<T>> {
    let checked = items.iter().enumerate();
    checked
        .map(|(index, item)| {
            check(item).map_err(|refusal| refusal.within(&format!("{name}.{index}")))
        })
        .collect()
}

pub(super) fn streams(body: &Value) -> Checked {
    ensure!(body["stream"] == true, "stream: the stand-in serves only streamed requests");
    Ok(())
}

pub(super) fn identifier(name: &str, id: &str, longest: usize) -> Checked {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    ensure!(
        plain && (1..=longest).contains(&id.len()),
        "{name}: '{id}' should match pattern '^[a-zA-Z0-9_-]{{1,{longest}}}$'"
    );
    Ok(())
}

/// Reads a tool whose schema is in the field `schema`.
pub(super) fn tool(definition: &Value, schema: &str, earlier: &[Tool]) -> Checked<Tool> {
    let name = definition.string("name")?;
    identifier("name", name, 64)?;
    ensure!(
        earlier.iter().all(|tool| tool.name != name),
        "name: Tool names must be unique, but '{name}' repeats"
    );
    let input_schema = definition.optional(schema).cloned().unwrap_or_default();
    let is_object =
        input_schema["type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("object"));
    ensure!(input_schema.is_null() || is_object, "{schema}.type: Input should be 'object'");
    let description = definition.optional_string("description")?.unwrap_or_default().to_owned();
    Ok(Tool { name: name.to_owned(), description, input_schema })
}

/// Reads arguments that travel as a string.
pub(super) fn arguments(call: &Value) -> Checked<Value> {
    let parsed = serde_json::from_str(call.string("arguments")?).ok().filter(Value::is_object);
    parsed.ok_or_else(|| "arguments: Failed to parse tool call arguments as a JSON object".into())
}

pub(super) fn cache_key(body: &Value) -> Checked<Option<String>> {
    let key = body.optional_string("prompt_cache_key")?;
    ensure!(
        key.is_none_or(|key| key.chars().count() <= 64),
        "prompt_cache_key: string too long; the maximum is 64"
    );
    Ok(key.map(str::to_owned))
}
