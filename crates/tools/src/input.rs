//! A tool's parameters: one declaration gives both the schema and the check.

use serde_json::{Map, Number, Value, json};

use crate::text::{count, excerpt};
use crate::{SandboxTool, ToolOutput};

/// A tool's input, known to fit its parameters.
pub(crate) struct Input<'a>(&'a Map<String, Value>);

#[derive(Debug)]
pub(crate) struct Parameter {
    name: &'static str,
    kind: Kind,
    required: bool,
    description: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// Any string.
    Text,
    /// A string that is not empty and has no NUL: a path, a command, a pattern or an id.
    Name,
    /// A whole number in this range.
    Integer(u32, u32),
    /// A whole number from zero up.
    Offset,
    Flag,
}

impl<'a> Input<'a> {
    /// Fails with the first few things that are wrong, and what the tool takes.
    pub(crate) fn check(tool: &SandboxTool, input: &'a Value) -> Result<Self, ToolOutput> {
        let SandboxTool { name: tool, parameters, .. } = tool;
        let problems = match input.as_object() {
            None => vec![format!("the input must be a JSON object, not {}", describe(input))],
            Some(fields) => match problems(parameters, fields) {
                problems if problems.is_empty() => return Ok(Self(fields)),
                problems => problems,
            },
        };
        let usage = parameters.iter().map(|Parameter { name, kind, required, .. }| {
            format!("{name}{}: {}", if *required { "" } else { "?" }, kind.json_type())
        });
        let (problems, usage) = (problems.join("; "), Vec::from_iter(usage).join(", "));
        let text = format!("{tool} was not run: {problems}. Call it again with {{{usage}}}.");
        Err(ToolOutput::error(text))
    }

    /// A required string.
    pub(crate) fn text(&self, name: &str) -> &'a str {
        self.0.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    pub(crate) fn optional_text(&self, name: &str) -> Option<&'a str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub(crate) fn integer(&self, name: &str) -> Option<u64> {
        self.0.get(name).and_then(whole_number)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.0.get(name).and_then(boolean) == Some(true)
    }
}

pub(crate) const fn required(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, required: true, description: about }
}

pub(crate) const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, required: false, description: about }
}

impl Parameter {
    fn check(&self, value: Option<&Value>) -> Result<(), String> {
        let name = self.name;
        // Models often fill a field that they mean to leave out with null or "".
        let Some(value) = value.filter(|value| !value.is_null() && (self.required || *value != ""))
        else {
            return if self.required { Err(format!("`{name}` is missing")) } else { Ok(()) };
        };
        let wanted = match (self.kind, value) {
            (Kind::Name, Value::String(text)) if text.is_empty() => {
                return Err(format!("`{name}` is empty"));
            }
            (Kind::Name, Value::String(text)) if text.contains('\0') => {
                return Err(format!("`{name}` contains a NUL character"));
            }
            (Kind::Text | Kind::Name, Value::String(_)) => return Ok(()),
            (Kind::Text | Kind::Name, _) => "a string".to_owned(),
            (Kind::Flag, _) if boolean(value).is_some() => return Ok(()),
            (Kind::Flag, _) => "true or false".to_owned(),
            (Kind::Offset, _) if whole_number(value).is_some() => return Ok(()),
            (Kind::Offset, _) => "a whole number from 0".to_owned(),
            (Kind::Integer(least, most), _) => match whole_number(value) {
                Some(number) if (least.into()..=most.into()).contains(&number) => return Ok(()),
                _ => format!("a whole number from {least} to {most}"),
            },
        };
        Err(format!("`{name}` must be {wanted}, not {}", describe(value)))
    }
}

impl Kind {
    fn json_type(self) -> &'static str {
        match self {
            Self::Text | Self::Name => "string",
            Self::Integer(..) | Self::Offset => "integer",
            Self::Flag => "boolean",
        }
    }
}

/// The first few unknown fields, and then each wrong or missing one.
fn problems(parameters: &[Parameter], fields: &Map<String, Value>) -> Vec<String> {
    const MAX_UNKNOWN: usize = 5;
    let names = || parameters.iter().map(|known| known.name);
    let unknown = fields.keys().filter(|name| names().all(|known| known != *name)).map(|name| {
        let meant = nearest(name, names().filter(|known| !fields.contains_key(*known)));
        let hint = meant.map(|meant| format!(" (did you mean `{meant}`?)")).unwrap_or_default();
        format!("there is no field `{}`{hint}", excerpt(name, 60))
    });
    let wrong = parameters.iter().filter_map(|known| known.check(fields.get(known.name)).err());
    unknown.take(MAX_UNKNOWN).chain(wrong).collect()
}

/// Uses only the keywords that every provider takes: `type`, `properties`, `required` and `description`.
pub(crate) fn schema(parameters: &[Parameter]) -> Value {
    let mut schema = json!({"type": "object", "properties": {}});
    for parameter in parameters {
        let property = &mut schema["properties"][parameter.name];
        property["type"] = parameter.kind.json_type().into();
        if !parameter.description.is_empty() {
            property["description"] = parameter.description.into();
        }
    }
    let required: Vec<_> = parameters.iter().filter(|it| it.required).map(|it| it.name).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

/// The name most like `given`, if any is. A longer or shorter form wins: `file_path`, `cmd`.
pub(crate) fn nearest<'a>(given: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = excerpt(given, 60).to_lowercase();
    let similarity = |name: &str| {
        let mut letters = name.chars();
        let abbreviates =
            given.len() > 2 && given.chars().all(|letter| letters.any(|it| it == letter));
        let nested = abbreviates || given.contains(name);
        strsim::jaro(&given, name) + f64::from(u8::from(nested))
    };
    let best = names.map(|name| (similarity(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(similarity, _)| *similarity >= 0.69).map(|(_, name)| name)
}

/// Gemini writes whole numbers as `10.0`, and some models put every number in quotes.
fn whole_number(value: &Value) -> Option<u64> {
    let number: Number = match value {
        Value::String(text) => text.trim().parse().ok()?,
        value => value.as_number()?.clone(),
    };
    let from_float = || number.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0);
    number.as_u64().or_else(|| from_float().map(|number| number as u64))
}

fn boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_ascii_lowercase().parse().ok())
}

fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => format!("the string {:?}", excerpt(text, 60)),
        Value::Array(items) => format!("an array of {}", count(items.len() as u64, "item")),
        Value::Object(_) => "an object".to_owned(),
        other => other.to_string(),
    }
}
