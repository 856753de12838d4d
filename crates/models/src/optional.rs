//! Fields that a request can do without, and that some accounts and servers refuse.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::Api;

/// A field to leave out once a provider has refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionalField {
    /// With a dot between an object, or a list of them, and its field.
    path: &'static str,
    apis: &'static [Api],
    /// A refusal of it holds one of these, in lower case.
    phrases: &'static [&'static str],
    /// The name to send its value under instead.
    replacement: Option<&'static str>,
}

const fn field(
    path: &'static str,
    apis: &'static [Api],
    phrases: &'static [&'static str],
) -> OptionalField {
    OptionalField { path, apis, phrases, replacement: None }
}

const FIELDS: [OptionalField; 6] = [
    // Only organisations that OpenAI has verified get summaries.
    field("reasoning.summary", &[Api::Responses], &["reasoning summaries", "reasoning.summary"]),
    // A deployment's name does not show that its model does not reason.
    field("include", &[Api::Responses], &["encrypted content is not supported"]),
    field("prompt_cache_key", &[Api::Responses, Api::Chat], &["prompt_cache_key"]),
    field("stream_options", &[Api::Chat], &["stream_options"]),
    field("tools.eager_input_streaming", &[Api::Messages], &["eager_input_streaming"]),
    OptionalField {
        replacement: Some("max_completion_tokens"),
        ..field("max_tokens", &[Api::Chat], &["use 'max_completion_tokens'"])
    },
];

impl OptionalField {
    /// The fields that an error response names.
    pub fn refused_in(api: Api, status: u16, body: &str) -> Vec<Self> {
        if !matches!(status, 400 | 422) {
            return Vec::new();
        }
        let body = body.to_lowercase();
        let is_named = |field: &Self| field.phrases.iter().any(|phrase| body.contains(phrase));
        FIELDS.into_iter().filter(|field| field.apis.contains(&api) && is_named(field)).collect()
    }

    /// `request` without `fields`, or `None` if it has none of them. The conversation's bytes stay as they are.
    pub fn remove(fields: &[Self], request: &[u8]) -> Option<Vec<u8>> {
        let mut request: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(request).ok()?;
        let removed = fields.iter().filter_map(|field| field.remove_from(&mut request)).count();
        serde_json::to_vec(&request).ok().filter(|_| removed > 0)
    }

    /// Its place in a request.
    pub fn path(&self) -> &'static str {
        self.path
    }

    fn remove_from(&self, request: &mut BTreeMap<String, Box<RawValue>>) -> Option<()> {
        let Some((outer, inner)) = self.path.split_once('.') else {
            let value = request.remove(self.path)?;
            request.extend(self.replacement.map(|name| (name.to_owned(), value)));
            return Some(());
        };
        let slot = request.get_mut(outer)?;
        let mut value: Value = serde_json::from_str(slot.get()).ok()?;
        let objects = match &mut value {
            Value::Array(items) => items.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        let objects = objects.iter_mut().filter_map(Value::as_object_mut);
        let removed = objects.filter_map(|object| object.shift_remove(inner)).count();
        *slot = to_raw_value(&value).ok()?;
        (removed > 0).then_some(())
    }
}
