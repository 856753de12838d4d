//! A request's named params, taken one at a time so that those left over can be refused.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Code, Result};

type Name = &'static str;

pub(crate) struct Params {
    given: Map<String, Value>,
    known: Vec<Name>,
}

impl Params {
    pub(crate) fn new(params: Option<Value>) -> Result<Self> {
        let given = match params {
            None => Map::new(),
            Some(Value::Object(given)) => given,
            Some(_) => return Err(Code::BadParams.error("`params` must be an object")),
        };
        Ok(Self { given, known: Vec::new() })
    }

    pub(crate) fn required<T: DeserializeOwned>(&mut self, name: Name) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Code::BadParams.error(format!("`{name}` is missing")))
    }

    /// `null` counts as absent.
    pub(crate) fn optional<T: DeserializeOwned>(&mut self, name: Name) -> Result<Option<T>> {
        self.known.push(name);
        let value = self.given.swap_remove(name).unwrap_or_default();
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = match error.path().to_string() {
                path if path == "." => String::new(),
                path if path.starts_with('[') => path,
                path => format!(".{path}"),
            };
            Code::BadParams.error(format!("`{name}{path}`: {}", error.inner()))
        })
    }

    pub(crate) fn or_default<T: DeserializeOwned + Default>(&mut self, name: Name) -> Result<T> {
        self.optional(name).map(Option::unwrap_or_default)
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.given.keys().next().map_or(Ok(()), |name| {
            let known = self.known.join(", ");
            Err(Code::BadParams
                .error(format!("unknown param `{name:.64}`; this method takes: {known}")))
        })
    }
}
