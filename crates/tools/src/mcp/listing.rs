//! A server's tools, under names that every provider takes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Safety, Settings, schema};
use crate::Definition;
use crate::text::excerpt;

const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 8 << 10;
const MAX_SCHEMA: usize = 128 << 10;

/// What a server offers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// Sorted, so that sessions share a prompt cache whatever order the server has.
    pub tools: Vec<Tool>,
    /// What the server wants a model to know.
    pub instructions: Option<String>,
    /// Problems that leave the other tools usable.
    pub warnings: Vec<String>,
}

/// One tool of a server.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// What to tell the model. The name is `<server>__<tool>`.
    pub definition: Definition,
    /// How to call it.
    pub target: Target,
}

/// All that a call needs, so that it can outlive the listing. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The server's name.
    pub server: String,
    /// The server's own name for the tool.
    pub tool: String,
    /// From the settings, else from the server's hints.
    pub safety: Safety,
    /// The server's own names for the parameters that the model knows by others.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    renamed: BTreeMap<String, String>,
}

impl Target {
    pub(super) fn arguments(&self, input: Map<String, Value>) -> Map<String, Value> {
        let own = |name| self.renamed.get(&name).cloned().unwrap_or(name);
        input.into_iter().map(|(name, value)| (own(name), value)).collect()
    }
}

impl Listing {
    pub(super) fn new(
        server: &str,
        settings: &Settings,
        listed: &[Value],
        instructions: Option<String>,
    ) -> Self {
        let (mut listed, mut warnings) = by_name(listed);
        let named = settings.tools.iter().flatten().chain(settings.safety.keys());
        let missing = named.filter(|name| *name != "*" && !listed.contains_key(name.as_str()));
        for name in missing {
            warnings.push(format!("its settings name the tool {name:?}, which it does not have"));
        }
        if let Some(wanted) = &settings.tools {
            listed.retain(|name, _| wanted.iter().any(|wanted| wanted == name));
        }
        let names = portable_names(listed.keys().map(|name| format!("{server}__{name}")), "_-");
        let mut tools = Vec::new();
        for ((own_name, tool), name) in listed.into_iter().zip(names) {
            let mut input_schema = schema::portable(&tool["inputSchema"]);
            if input_schema.to_string().len() > MAX_SCHEMA {
                warnings.push(format!("{name} is left out, since its schema is over 128 KiB"));
                continue;
            }
            let hinted = match &tool["annotations"] {
                hints if hints["readOnlyHint"] == true => Safety::ReadOnly,
                hints if hints["idempotentHint"] == true => Safety::Repeatable,
                _ => Safety::Once,
            };
            let set = settings.safety.get(own_name).or(settings.safety.get("*"));
            let target = Target {
                server: server.to_owned(),
                tool: own_name.to_owned(),
                safety: set.copied().unwrap_or(hinted),
                renamed: rename_parameters(&mut input_schema),
            };
            let text = [&tool["description"], &tool["title"]].into_iter().filter_map(Value::as_str);
            let description = text.filter_map(shortened).next().unwrap_or_else(|| name.clone());
            tools.push(Tool { definition: Definition { name, description, input_schema }, target });
        }
        Self { tools, instructions: instructions.as_deref().and_then(shortened), warnings }
    }
}

/// The tools by their own names, and warnings of those that can't be called.
fn by_name(listed: &[Value]) -> (BTreeMap<&str, &Value>, Vec<String>) {
    let (mut tools, mut warnings) = (BTreeMap::new(), BTreeSet::new());
    for tool in listed {
        let Some(name) = tool["name"].as_str() else {
            warnings.insert("a tool without a name is left out".to_owned());
            continue;
        };
        // A page that comes twice repeats its tools exactly.
        if *tools.entry(name).or_insert(tool) != tool {
            let name = excerpt(name, MAX_NAME);
            warnings
                .insert(format!("it has two tools called {name:?}, and the second is left out"));
        }
    }
    (tools, warnings.into_iter().collect())
}

fn shortened(text: &str) -> Option<String> {
    let text = text.trim();
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_DESCRIPTION));
    match rest.len() {
        0 => (!kept.is_empty()).then(|| kept.to_owned()),
        more => Some(format!("{kept}\n[{more} more bytes are left out.]")),
    }
}

/// Anthropic refuses a whole request for one parameter such as `$filter`.
fn rename_parameters(schema: &mut Value) -> BTreeMap<String, String> {
    let mut known = BTreeSet::new();
    for_each_root(schema, |part| {
        known.extend(part["properties"].as_object().into_iter().flat_map(Map::keys).cloned());
    });
    let names = portable_names(known.iter().cloned(), "_-.");
    let names: BTreeMap<_, _> =
        known.into_iter().zip(names).filter(|(own, new)| own != new).collect();
    for_each_root(schema, |part| {
        if let Some(Value::Object(properties)) = part.get_mut("properties") {
            let rename = |(own, property)| (names.get(&own).cloned().unwrap_or(own), property);
            *properties = std::mem::take(properties).into_iter().map(rename).collect();
        }
        for name in part.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(new) = name.as_str().and_then(|own| names.get(own)) {
                *name = new.as_str().into();
            }
        }
    });
    names.into_iter().map(|(own, new)| (new, own)).collect()
}

/// The root and its alternatives, whose properties all become parameters.
fn for_each_root(schema: &mut Value, mut visit: impl FnMut(&mut Value)) {
    visit(schema);
    for combinator in ["allOf", "anyOf", "oneOf"] {
        let branches = schema.get_mut(combinator).and_then(Value::as_array_mut);
        branches.into_iter().flatten().for_each(&mut visit);
    }
}

/// Each name with only letters, digits and `marks`. One that is then too long, or taken, ends in a digest.
fn portable_names(names: impl Iterator<Item = String>, marks: &str) -> Vec<String> {
    let names: Vec<_> = names.collect();
    let mut taken: BTreeSet<_> = names.iter().cloned().collect();
    let portable = |own: &String| {
        let name = own.replace(|c: char| !c.is_ascii_alphanumeric() && !marks.contains(c), "_");
        if (1..=MAX_NAME).contains(&name.len()) && (name == *own || taken.insert(name.clone())) {
            return name;
        }
        // FNV-1a, which no release of Rust will change.
        let step = |digest: u32, byte: u8| (digest ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let mut digest = own.bytes().fold(0x811c_9dc5, step);
        loop {
            let name = format!("{name:.*}_{digest:08x}", MAX_NAME - 9);
            if taken.insert(name.clone()) {
                return name;
            }
            digest = digest.wrapping_add(1);
        }
    };
    names.iter().map(portable).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listing(settings: &Settings, tools: Value) -> Listing {
        Listing::new("s", settings, tools.as_array().unwrap(), None)
    }

    #[test]
    fn names_are_portable_and_distinct_and_a_good_one_is_never_displaced() {
        let long = "x".repeat(100);
        let own = ["a.b", "a/b", "a_b", "c.d", "日本", "中国", &long, &format!("{long}y")];
        let tools =
            listing(&Settings::default(), own.map(|name| json!({"name": name})).into()).tools;
        let by_own: BTreeMap<_, _> =
            tools.iter().map(|tool| (&*tool.target.tool, &*tool.definition.name)).collect();
        assert_eq!((by_own["a_b"], by_own["c.d"]), ("s__a_b", "s__c_d"));
        assert_eq!(by_own.values().collect::<BTreeSet<_>>().len(), own.len());
        let is_valid = |c: char| c.is_ascii_alphanumeric() || c == '_';
        assert!(by_own.values().all(|name| name.len() <= 64 && name.chars().all(is_valid)));
    }

    #[test]
    fn a_parameter_that_a_provider_would_refuse_is_renamed_there_and_back() {
        let schema = json!({"properties": {"$top": {}, "id": {}}, "required": ["$top"]});
        let tools =
            listing(&Settings::default(), json!([{"name": "t", "inputSchema": schema}])).tools;
        assert_eq!(
            tools[0].definition.input_schema,
            json!({"type": "object", "properties": {"_top": {}, "id": {}}, "required": ["_top"]})
        );
        let input = serde_json::from_value(json!({"_top": 1, "id": 2})).unwrap();
        assert_eq!(json!(tools[0].target.arguments(input)), json!({"$top": 1, "id": 2}));

        let schema = json!({"allOf": [{"properties": {"$top": {}}}]});
        let tools =
            listing(&Settings::default(), json!([{"name": "t", "inputSchema": schema}])).tools;
        assert_eq!(
            tools[0].definition.input_schema["allOf"],
            json!([{"properties": {"_top": {}}}])
        );
        assert_eq!(tools[0].target.renamed["_top"], "$top");
    }

    #[test]
    fn the_settings_choose_tools_and_overrule_hints() {
        let tools = json!([
            {"name": "a", "annotations": {"readOnlyHint": true}},
            {"name": "b", "annotations": {"idempotentHint": true}},
            {"name": "c"},
        ]);
        let safety = |settings: &Settings| -> Vec<_> {
            listing(settings, tools.clone()).tools.iter().map(|tool| tool.target.safety).collect()
        };
        assert_eq!(
            safety(&Settings::default()),
            [Safety::ReadOnly, Safety::Repeatable, Safety::Once]
        );
        let mut strict =
            Settings::default().safety("*", Safety::Once).safety("c", Safety::Repeatable);
        strict.tools = Some(vec!["a".into(), "c".into(), "typo".into()]);
        assert_eq!(safety(&strict), [Safety::Once, Safety::Repeatable]);
        assert!(listing(&strict, tools).warnings[0].contains("typo"));
    }
}
