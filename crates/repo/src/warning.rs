//! What is missing from a checkout, a diff or a push that otherwise succeeded.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that a checkout, a diff or a push lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Warning {
    /// A stable name for the cause, such as `files_left_out`.
    pub code: String,
    /// One line that names what is missing and says why.
    pub message: String,
}

/// How many names a message gives.
const NAMES_SHOWN: usize = 20;

impl Warning {
    /// The message may quote a repository, a server or a sandbox. It stays one line, and cannot form a tag.
    pub(crate) fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self { code: code.to_owned(), message: printable(message.as_ref()) }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub(crate) fn printable(text: &str) -> String {
    let mut line = String::new();
    for letter in text.chars() {
        match letter {
            '<' => line.push('‹'),
            _ if letter.is_control() => line.extend(letter.escape_debug()),
            _ => line.push(letter),
        }
    }
    line
}

/// The first few names, and how many more there are, counting `unnamed` ones.
pub(crate) fn listed(names: &[impl AsRef<str>], unnamed: usize) -> String {
    let shown: Vec<_> = names
        .iter()
        .take(NAMES_SHOWN)
        .map(|name| {
            format!("`{}`", printable(&name.as_ref().chars().take(300).collect::<String>()))
        })
        .collect();
    match unnamed.saturating_add(names.len() - shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
