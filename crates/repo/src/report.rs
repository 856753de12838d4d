//! Warnings about what a checkout, a diff or a push leaves out.

use outboard_api::unstable::{IGNORED_FILES, printable};

use crate::Warning;

/// What the diff and push scripts print: lines of a kind, a tab and a value. None of it is trusted.
pub(crate) struct Report(Vec<(String, String)>);

/// For each kind of note: the warning's code, and what the names are.
const LEFT_OUT: [(&str, &str, &str); 10] = [
    ("unreadable", "files_left_out", "what git cannot read"),
    ("special", "files_left_out", "pipes, sockets and devices, which git cannot hold"),
    ("large", "files_left_out", "files that are too large"),
    (
        "unrecorded",
        "files_left_out",
        "changes to files that were too large or unreadable at the start",
    ),
    ("uncompared", "files_left_out", "repositories that are gone or cannot be read"),
    ("branch", "other_work", "commits on other branches"),
    ("commit", "other_work", "commits on no branch"),
    ("stash", "other_work", "stashed work"),
    ("worktree", "other_work", "work in other work trees"),
    ("ignored", IGNORED_FILES, "files that git ignores"),
];

impl Report {
    pub(crate) fn parse(printed: &str) -> Self {
        let lines = printed.split('\n').filter_map(|line| line.split_once('\t'));
        Self(lines.map(|(kind, value)| (kind.to_owned(), value.replace('\u{1}', "\n"))).collect())
    }

    pub(crate) fn value(&self, kind: &str) -> Option<&str> {
        self.values(kind).first().copied()
    }

    /// The names of this kind as a list for a message, if there are any.
    pub(crate) fn names(&self, kind: &str) -> Option<String> {
        let more = self.value(&format!("more {kind}")).and_then(|count| count.parse().ok());
        let names = self.values(kind);
        (!names.is_empty()).then(|| listed(&names, more.unwrap_or(0)))
    }

    /// The code and the description of each thing that was left out.
    pub(crate) fn left_out(&self) -> impl Iterator<Item = (&'static str, String)> {
        LEFT_OUT
            .into_iter()
            .filter_map(|(kind, code, what)| Some((code, format!("{what}: {}", self.names(kind)?))))
    }

    /// `subject` is `diff` or `push`.
    pub(crate) fn warnings(&self, subject: &str) -> Vec<Warning> {
        self.left_out()
            .map(|(code, what)| Warning::new(code, format!("The {subject} leaves out {what}.")))
            .collect()
    }

    fn values(&self, kind: &str) -> Vec<&str> {
        self.0.iter().filter(|(other, _)| other == kind).map(|(_, value)| value.as_str()).collect()
    }
}

/// For a session whose sandbox was replaced by a new one.
pub(crate) fn lost_warning(subject: &str) -> Warning {
    let message =
        format!("The sandbox was lost, so the {subject} leaves out what was done before that.");
    Warning::new("sandbox_lost", message)
}

/// The first few names, and how many more there are, counting `unnamed` ones.
pub(crate) fn listed(names: &[impl AsRef<str>], unnamed: usize) -> String {
    const MAX_SHOWN: usize = 20;
    let quote = |name: &str| format!("`{}`", printable(&format!("{name:.300}")));
    let shown = Vec::from_iter(names.iter().take(MAX_SHOWN).map(|name| quote(name.as_ref())));
    match unnamed.saturating_add(names.len() - shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
