use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::{Model, ToolSpec, Transcript};

/// The tools of a session.
///
/// Sessions of one agent have the same, and parsed schemas would be most of a session's memory. So equal lists share
/// one copy, which keeps its encodings for the journal and for the model.
#[derive(Clone, Debug)]
pub struct ToolList(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    specs: Vec<ToolSpec>,
    json: Box<RawValue>,
    /// The last empty transcript made of them, and its system prompt.
    empty_transcript: Mutex<Option<(String, Transcript)>>,
}

/// The lists used last are kept, since a session leaves memory between its turns.
const MAX_CACHED: usize = 32;
const MAX_CACHED_BYTES: usize = 1 << 20;
const MAX_CACHED_PROMPT: usize = 64 << 10;

impl ToolList {
    pub fn new(specs: &[&ToolSpec]) -> Self {
        let matches = |list: &Shared| all_pairs(&list.specs, specs, |a, b| is_same_tool(a, b));
        Self::cached(matches).unwrap_or_else(|| Self::insert(specs))
    }

    /// An empty conversation with these tools, as [`Transcript::new`] makes it.
    pub fn transcript(&self, model: &Model, system: &str) -> Transcript {
        let empty_transcript =
            || self.0.empty_transcript.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((prompt, transcript)) = &*empty_transcript()
            && prompt == system
            && transcript.model() == model
        {
            return transcript.clone();
        }
        let transcript = Transcript::new(model, system, self);
        if system.len() <= MAX_CACHED_PROMPT {
            *empty_transcript() = Some((system.to_owned(), transcript.clone()));
        }
        transcript
    }

    fn cached(matches: impl Fn(&Shared) -> bool) -> Option<Self> {
        let mut cache = cache();
        let position = cache.iter().position(|list| matches(&list.0))?;
        let list = cache.remove(position)?;
        cache.push_front(list.clone());
        Some(list)
    }

    fn insert(specs: &[&ToolSpec]) -> Self {
        let list = Self(Arc::new(Shared {
            specs: specs.iter().copied().cloned().collect(),
            json: to_raw_value(specs).expect("strings and JSON values serialize"),
            empty_transcript: Mutex::default(),
        }));
        if list.0.json.get().len() <= MAX_CACHED_BYTES {
            let mut cache = cache();
            cache.push_front(list.clone());
            let mut bytes = 0;
            cache.retain(|list| {
                bytes += list.0.json.get().len();
                bytes <= MAX_CACHED_BYTES
            });
            cache.truncate(MAX_CACHED);
        }
        list
    }
}

fn is_same_tool(a: &ToolSpec, b: &ToolSpec) -> bool {
    a.name == b.name && a.description == b.description && is_same(&a.input_schema, &b.input_schema)
}

/// `==` ignores the order of keys, which a prompt cache does not.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            all_pairs(a, b, |a, b| a.0 == b.0 && is_same(a.1, b.1))
        }
        (Value::Array(a), Value::Array(b)) => all_pairs(a, b, is_same),
        _ => a == b,
    }
}

fn all_pairs<A, B>(
    a: impl IntoIterator<Item = A, IntoIter: ExactSizeIterator>,
    b: impl IntoIterator<Item = B, IntoIter: ExactSizeIterator>,
    alike: impl Fn(A, B) -> bool,
) -> bool {
    let (a, b) = (a.into_iter(), b.into_iter());
    a.len() == b.len() && a.zip(b).all(|(a, b)| alike(a, b))
}

fn cache() -> MutexGuard<'static, VecDeque<ToolList>> {
    static CACHE: Mutex<VecDeque<ToolList>> = Mutex::new(VecDeque::new());
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Default for ToolList {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl FromIterator<ToolSpec> for ToolList {
    fn from_iter<I: IntoIterator<Item = ToolSpec>>(specs: I) -> Self {
        let specs: Vec<_> = specs.into_iter().collect();
        Self::new(&specs.iter().collect::<Vec<_>>())
    }
}

impl Deref for ToolList {
    type Target = [ToolSpec];

    fn deref(&self) -> &[ToolSpec] {
        &self.0.specs
    }
}

impl PartialEq for ToolList {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Serialize for ToolList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ToolList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        if let Some(list) = Self::cached(|list| list.json.get() == json.get()) {
            return Ok(list);
        }
        // Written anew, since what was read may hold line breaks, and a record is one line.
        let specs: Vec<ToolSpec> = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(specs.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::RequestOptions;

    fn list(input_schema: Value) -> ToolList {
        ToolList::new(&[&ToolSpec { name: "find".into(), description: "".into(), input_schema }])
    }

    #[test]
    fn a_list_that_is_read_back_is_the_one_in_memory() {
        let made = list(json!({"title": "read back"}));
        let read: ToolList = serde_json::from_str(&json!(made).to_string()).unwrap();
        assert!(Arc::ptr_eq(&made.0, &read.0));
    }

    #[test]
    fn lists_that_differ_only_in_the_order_of_keys_each_keep_their_own() {
        let lists = [list(json!({"a": 1, "b": 2})), list(json!({"b": 2, "a": 1}))];
        let schemas = lists.map(|list| list[0].input_schema.to_string());
        assert_eq!(schemas, [r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#]);
    }

    #[test]
    fn a_transcript_is_reused_only_for_its_own_model_and_prompt() {
        let (tools, provider) = (list(json!({"title": "reused"})), &crate::presets()[0]);
        let options = RequestOptions { max_output: 9, effort: None, cache_key: "" };
        for (model, system) in [("a", "one"), ("a", "one"), ("a", "two"), ("b", "two")] {
            let model = provider.model(model);
            let fresh = Transcript::new(&model, system, &tools).request(&options);
            assert_eq!(tools.transcript(&model, system).request(&options), fresh);
        }
    }

    #[test]
    fn a_reused_transcript_shares_its_history_with_requests() {
        let tools = list(json!({"title": "lent"}));
        let mut transcript = tools.transcript(&crate::presets()[0].model("a"), "");
        transcript.push_user(&"long ".repeat(1000), &[]);
        let options = RequestOptions { max_output: 9, effort: None, cache_key: "" };
        let body = transcript.request(&options).body;
        assert!(!body.iter().max_by_key(|part| part.len()).unwrap().is_unique());
    }

    #[test]
    fn a_list_read_with_line_breaks_is_written_as_one_line() {
        let made = list(json!({"title": "pretty"}));
        let read: ToolList = serde_json::from_str(&format!("{:#}", json!(made))).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), json!(made).to_string());
    }
}
