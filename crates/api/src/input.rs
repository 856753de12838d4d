//! Reading what people write, with errors that help them fix it.

use serde::de::DeserializeOwned;

use crate::Error;
use crate::json::Json;

/// Reads JSON into `T`. An error gives the path of the field, and the nearest name to a wrong one.
pub fn from_json<T: DeserializeOwned>(value: serde_json::Value) -> Result<T, Error> {
    serde_path_to_error::deserialize(Json::strict(value)).map_err(|error| {
        let (path, problem) = (error.path().to_string(), explain(&error.inner().to_string()));
        let is_secret = path.split('.').any(|field| matches!(field, "env" | "token"));
        let problem = match problem.rsplit_once(", expected ") {
            Some((_, expected)) if is_secret => format!("expected {expected}"),
            _ => problem,
        };
        let field = if path == "." { String::new() } else { format!("`{}`: ", abbreviate(&path)) };
        Error::invalid(field + &problem)
    })
}

/// Improves a message from serde: an unknown field or variant gets the nearest known one.
pub fn explain(message: &str) -> String {
    let suggestion = message.starts_with("unknown ").then(|| {
        let (problem, expected) = message.rsplit_once("`, expected ")?;
        let (_, given) = problem.split_once('`')?;
        let known = expected.split('`').skip(1).step_by(2);
        Some(format!("{}`; did you mean `{}`?", abbreviate(problem), nearest(given, known)?))
    });
    suggestion.flatten().unwrap_or_else(|| abbreviate(message).into_owned())
}

/// Says that `given` is none of `known`, and what to write instead.
pub fn unknown<'a>(what: &str, given: &str, known: impl Iterator<Item = &'a str> + Clone) -> Error {
    let advice = match (nearest(given, known.clone()), known.collect::<Vec<_>>().join(", ")) {
        (Some(name), _) => format!("did you mean `{name}`?"),
        (None, all) if all.is_empty() => "none is configured".into(),
        (None, all) => format!("use one of: {all}"),
    };
    Error::invalid(format!("unknown {what} {:?}; {advice}", abbreviate(given)))
}

fn nearest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.chars().take(64).collect::<String>().to_lowercase();
    let scored = known.map(|name| (strsim::jaro_winkler(&given, name), name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then_some(name)
}

/// Cuts out the middle of a long text. Messages quote their input, which may be megabytes long.
fn abbreviate(text: &str) -> std::borrow::Cow<'_, str> {
    const LONGEST: usize = 600;
    if text.len() <= LONGEST {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(LONGEST / 2), text.ceil_char_boundary(text.len() - LONGEST / 2));
    format!("{}…{}", &text[..head], &text[tail..]).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Agent;

    fn refusal(value: serde_json::Value) -> String {
        from_json::<Agent>(value).unwrap_err().to_string()
    }

    #[test]
    fn a_wrong_name_gets_the_nearest_right_one() {
        assert!(refusal(json!({"modle": "a/b"})).ends_with("did you mean `model`?"));
        assert!(refusal(json!({"effort": "HIGH"})).ends_with("did you mean `high`?"));
        let nested = refusal(json!({"sandbox": {"memory": 1}}));
        assert!(
            nested.starts_with("`sandbox.memory`") && nested.ends_with("`memory_mb`?"),
            "{nested}"
        );
    }

    #[test]
    fn a_name_like_no_other_gets_the_list() {
        assert!(refusal(json!({"zzz": 1})).contains("expected one of `model`"));
    }

    #[test]
    fn a_secret_of_the_wrong_type_is_not_quoted() {
        for wrong in [
            json!({"sandbox": {"env": "PIN=4711"}}),
            json!({"sandbox": {"env": {"PIN": 4711}}}),
            json!({"repo": {"url": "x", "token": 4711}}),
        ] {
            let refusal = refusal(wrong);
            assert!(refusal.contains("expected") && !refusal.contains("4711"), "{refusal}");
        }
    }

    #[test]
    fn a_huge_value_is_not_quoted_whole() {
        assert!(refusal(json!({"limits": "界".repeat(100_000)})).len() < 1000);
    }
}
