use std::{
    collections::VecDeque,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::value::{RawValue, to_raw_value};

use crate::ToolSpec;

/// The tools of a session.
///
/// Sessions of one agent have the same, and parsed schemas would be most of a session's memory. So equal lists share
/// one copy, which keeps its JSON for the journal.
#[derive(Clone, Debug)]
pub struct ToolList(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    specs: Vec<ToolSpec>,
    json: Box<RawValue>,
}

/// The lists used last are kept, since a session leaves memory between its turns.
const REMEMBERED: usize = 32;
const REMEMBERED_BYTES: usize = 1 << 20;

impl ToolList {
    /// These tools, in this order.
    pub fn new(specs: &[&ToolSpec]) -> Self {
        let json = to_raw_value(specs).expect("strings and JSON values serialize");
        Self::recall(&json)
            .unwrap_or_else(|| Self::remember(specs.iter().copied().cloned().collect(), json))
    }

    /// By text, because `==` on JSON ignores the order of keys, which a prompt cache does not.
    fn recall(json: &RawValue) -> Option<Self> {
        let mut recent = recent();
        let position = recent.iter().position(|list| list.0.json.get() == json.get())?;
        let list = recent.remove(position)?;
        recent.push_front(list.clone());
        Some(list)
    }

    fn remember(specs: Vec<ToolSpec>, json: Box<RawValue>) -> Self {
        let list = Self(Arc::new(Shared { specs, json }));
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
        if let Some(list) = Self::recall(&json) {
            return Ok(list);
        }
        // Written anew, since what was read may hold line breaks, and a record is one line.
        let specs: Vec<ToolSpec> = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(specs.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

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
    fn a_list_read_with_line_breaks_is_written_as_one_line() {
        let made = list(json!({"title": "pretty"}));
        let read: ToolList = serde_json::from_str(&format!("{:#}", json!(made))).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), json!(made).to_string());
    }
}
