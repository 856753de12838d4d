//! Comparing what is made now with what was kept.

use std::fs;
use std::path::Path;

use serde_json::Value;

/// With this variable set, [`check_snapshot`] rewrites its file.
pub const UPDATE_SNAPSHOTS: &str = "OUTBOARD_UPDATE_SNAPSHOTS";

/// Whether `file` holds `text`. The error lists the lines that went and came.
pub fn check_snapshot(file: impl AsRef<Path>, text: &str) -> Result<(), String> {
    let file = file.as_ref();
    let failed = |cause| format!("{}: {cause}", file.display());
    if std::env::var_os(UPDATE_SNAPSHOTS).is_some_and(|value| !value.is_empty()) {
        return fs::write(file, text).map_err(failed);
    }
    let kept = fs::read_to_string(file).map_err(failed)?;
    if kept == text {
        return Ok(());
    }
    Err(format!(
        "{} is out of date:\n{}{}A line that went may break a user's program. \
         If the change is meant, run `cargo xtask snapshots`.",
        file.display(),
        surplus('-', &kept, text),
        surplus('+', text, &kept),
    ))
}

/// The lines that `text` has more often than `other`.
fn surplus(sign: char, text: &str, other: &str) -> String {
    let mut unmatched: Vec<&str> = other.lines().collect();
    let is_extra = |line: &&str| {
        unmatched.iter().position(|it| it == line).map(|at| unmatched.remove(at)).is_none()
    };
    text.lines().filter(is_extra).map(|line| format!("{sign} {line}\n")).collect()
}

/// Whether `new` has all that `old` has. Its objects may have more fields.
pub fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| keeps(old, new)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps(old, new))
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_line_that_is_lost_shows_even_if_another_is_like_it() {
        assert_eq!(surplus('-', "a\nb\na\n", "b\na\nc\n"), "- a\n");
    }

    #[test]
    fn fields_may_be_added_but_nothing_lost_or_changed() {
        let old = json!({"a": [{"b": null}]});
        assert!(keeps(&old, &json!({"a": [{"b": null, "c": 1}], "d": 2})));
        for new in [json!({"a": [{}]}), json!({"a": [{"b": 0}]}), json!({"a": []})] {
            assert!(!keeps(&old, &new), "{new}");
        }
    }
}
