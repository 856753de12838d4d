use std::{
    collections::VecDeque,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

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
    opening: Mutex<Option<(String, Transcript)>>,
}

/// The lists used last are kept, since a session leaves memory between its turns.
const REMEMBERED: usize = 32;
const REMEMBERED_BYTES: usize = 1 << 20;
const REMEMBERED_PROMPT: usize = 64 << 10;

impl ToolList {
    /// These tools, in this order.
    pub fn new(specs: &[&ToolSpec]) -> Self {
        let is_it = |list: &Shared| all_alike(&list.specs, specs, |a, b| is_same_tool(a, b));
        Self::recall(is_it).unwrap_or_else(|| Self::remember(specs))
    }

    /// An empty conversation with these tools, as [`Transcript::new`] makes it.
    pub fn transcript(&self, model: &Model, system: &str) -> Transcript {
        let opening = || self.0.opening.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((prompt, transcript)) = &*opening()
            && prompt == system
            && transcript.model() == model
        {
            return transcript.clone();
        }
        let transcript = Transcript::new(model, system, self);
        if system.len() <= REMEMBERED_PROMPT {
            *opening() = Some((system.to_owned(), transcript.clone()));
        }
        transcript
    }

    fn recall(is_it: impl Fn(&Shared) -> bool) -> Option<Self> {
        let mut recent = recent();
        let position = recent.iter().position(|list| is_it(&list.0))?;
        let list = recent.remove(position)?;
        recent.push_front(list.clone());
        Some(list)
    }

    fn remember(specs: &[&ToolSpec]) -> Self {
        let list = Self(Arc::new(Shared {
            specs: specs.iter().copied().cloned().collect(),
            json: to_raw_value(specs).expect("strings and JSON values serialize"),
            opening: Mutex::default(),
        }));
        if list.0.json.get().len() <= REMEMBERED_BYTES {
            let mut recent = recent();
            recent.push_front(list.clone());
            let mut bytes = 0;
            recent.retain(|list| {
                bytes += list.0.json.get().len();
                bytes <= REMEMBERED_BYTES
            });
            recent.truncate(REMEMBERED);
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
            all_alike(a, b, |a, b| a.0 == b.0 && is_same(a.1, b.1))
        }
        (Value::Array(a), Value::Array(b)) => all_alike(a, b, is_same),
        _ => a == b,
    }
}

fn all_alike<A, B>(
    a: impl IntoIterator<Item = A, IntoIter: ExactSizeIterator>,
    b: impl IntoIterator<Item = B, IntoIter: ExactSizeIterator>,
    alike: impl Fn(A, B) -> bool,
) -> bool {
    let (a, b) = (a.into_iter(), b.into_iter());
    a.len() == b.len() && a.zip(b).all(|(a, b)| alike(a, b))
}

fn recent() -> MutexGuard<'static, VecDeque<ToolList>> {
    static RECENT: Mutex<VecDeque<ToolList>> = Mutex::new(VecDeque::new());
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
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
        if let Some(list) = Self::recall(|list| list.json.get() == json.get()) {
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
    fn a_reused_transcript_lends_its_history_to_requests() {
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
