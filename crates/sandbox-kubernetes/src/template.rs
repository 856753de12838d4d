//! Merges Outboard's part of a pod into the user's template.

use outboard_driver::{Error, Result};
use serde_json::Value;

/// Adds `ours`, and refuses a template that says otherwise.
pub(super) fn require(template: &mut Value, ours: Value) -> Result<()> {
    match merge(template, ours).first() {
        None => Ok(()),
        Some(path) => Err(Error::Invalid(format!(
            "`pod_template{path}` is set by Outboard, from the sandbox's own settings or for its \
             safety; leave it out"
        ))),
    }
}

/// Adds `ours` wherever the template says nothing.
pub(super) fn add_defaults(template: &mut Value, ours: Value) {
    merge(template, ours);
}

/// Returns the paths at which the two disagree, where the template's value stays.
fn merge(template: &mut Value, ours: Value) -> Vec<String> {
    if template.is_null() && ours.is_object() {
        *template = Value::Object(Default::default());
    }
    let beneath =
        |step: String, paths: Vec<String>| paths.into_iter().map(move |it| format!("{step}{it}"));
    let mut conflicts = Vec::new();
    match (template, ours) {
        (_, Value::Null) => {}
        (Value::Object(template), Value::Object(ours)) => {
            for (key, value) in ours.into_iter().filter(|(_, value)| !value.is_null()) {
                let within = merge(template.entry(&key).or_insert(Value::Null), value);
                conflicts.extend(beneath(format!(".{key}"), within));
            }
        }
        (template, Value::Array(ours))
            if ours.first().is_some_and(|it| identity(it).is_some())
                && (template.is_null() || template.is_array()) =>
        {
            let mut items = template.as_array().cloned().unwrap_or_default();
            for item in ours {
                let name = identity(&item).unwrap_or_default().to_owned();
                let at = items.iter().position(|it| identity(it) == Some(&name));
                let at = at.unwrap_or_else(|| {
                    items.push(Value::Null);
                    items.len() - 1
                });
                conflicts.extend(beneath(format!("[{name}]"), merge(&mut items[at], item)));
            }
            *template = items.into();
        }
        (template @ Value::Null, ours) => *template = ours,
        (template, ours) => conflicts.extend((*template != ours).then(String::new)),
    }
    conflicts
}

/// The key by which the items of a list are matched.
fn identity(item: &Value) -> Option<&str> {
    item["mountPath"].as_str().or(item["name"].as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_are_merged_by_name_and_a_suggestion_gives_way() {
        let mut pod = json!({"containers": [{"name": "side"}, {"name": "main", "cpu": 2}]});
        let ours = json!({"containers": [{"name": "main", "cpu": 1, "args": ["a"], "user": null}]});
        add_defaults(&mut pod, ours);
        let main = json!({"name": "main", "cpu": 2, "args": ["a"]});
        assert_eq!(pod, json!({"containers": [{"name": "side"}, main]}));
    }

    #[test]
    fn a_template_that_says_otherwise_is_refused_with_the_place() {
        let ours = json!({"spec": {"hostNetwork": false, "containers": [{"name": "main", "args": ["a"]}]}});
        for (spec, place) in [
            (json!({"hostNetwork": true}), "`pod_template.spec.hostNetwork`"),
            (json!({"containers": [{"name": "main", "args": []}]}), ".containers[main].args`"),
            (json!({"containers": "main"}), "`pod_template.spec.containers`"),
        ] {
            let error = require(&mut json!({"spec": spec}), ours.clone()).unwrap_err().to_string();
            assert!(error.contains(place), "{error}");
        }
        require(&mut json!({"spec": {"hostNetwork": false}}), ours).unwrap();
    }
}
