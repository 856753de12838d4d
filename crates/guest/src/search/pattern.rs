//! Globs as people write them, for trees that have folders such as `[user]` and `{{name}}`.

use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet};

use crate::names::comparable;
use crate::protocol::Fault;

const MAX_PATTERN_BYTES: usize = 4096;
/// They may be nested, and each level takes stack.
const MAX_GROUPS: usize = 100;
/// `globset` matches bytes, of which one character has up to four.
const ANY_CHARACTER: &str = "{?,[!\x01-\x7f][!\x01-\x7f]{,[!\x01-\x7f],[!\x01-\x7f][!\x01-\x7f]}}";

pub(super) struct Pattern(GlobSet);

impl Pattern {
    /// Brackets and braces match what they do in a shell, and also themselves. `field` is for the error.
    pub(super) fn new(field: &str, pattern: &str) -> Result<Self, Fault> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Fault::invalid(format!("`{field}` is not a valid glob: {cause}"))
        };
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(invalid(&"it is over 4096 bytes long"));
        }
        if pattern.matches(['{', '(']).count() > MAX_GROUPS {
            return Err(invalid(&"it has over 100 braces or parentheses"));
        }
        let pattern = comparable(pattern.as_ref());
        // Either may be invalid alone: the first with `[user-id]`, the second with `[[]`.
        let (plain, wide) = (parse(&pattern), parse(&widened(&pattern)));
        if let (Err(error), Err(_)) = (&plain, &wide) {
            return Err(invalid(error.kind()));
        }
        let mut globs: Vec<_> = plain.into_iter().chain(wide).collect();
        globs.dedup();
        GlobSet::new(globs).map(Self).map_err(|error| invalid(error.kind()))
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        self.0.is_match(&*comparable(path))
    }
}

/// The folder that a pattern spells out, with its slash, and the rest.
pub(super) fn split_folder(pattern: &str) -> (&str, &str) {
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1))
}

/// Whether a pattern asks for `.git`, which searches otherwise leave out.
pub(super) fn names_git(pattern: &str) -> bool {
    pattern.split('/').any(|part| part == ".git")
}

fn parse(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()
}

fn widened(pattern: &str) -> String {
    let (mut wide, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' => group_length(rest, '[', ']').unwrap_or(1),
            '{' => group_length(rest, '{', '}').unwrap_or(1),
            '(' | '@' => choice_length(rest).unwrap_or(1),
            _ => first.len_utf8(),
        };
        let part;
        (part, rest) = rest.split_at(length);
        wide += &match first {
            '?' => ANY_CHARACTER.into(),
            // As in the name `caf\xe9`.
            '\\' if part == "\\x" => escaped(part),
            '[' if length > 1 && parse(part).is_err() => escaped(part),
            '[' if length > 1 => format!("{{{part},{}}}", escaped(part)),
            '{' if length > 1 => format!("{{{},{}}}", widened(&part[1..length - 1]), escaped(part)),
            '(' | '@' if length > 1 => {
                let choices = part[..length - 1].trim_start_matches('@')[1..].replace('|', ",");
                widened(&format!("{{{choices}}}"))
            }
            _ => part.into(),
        };
    }
    wide
}

/// That of `@(ts|js)` or `(ts|js)`, as bash and JavaScript's tools write a choice.
fn choice_length(text: &str) -> Option<usize> {
    let (choices, rest) =
        text.strip_prefix('@').unwrap_or(text).strip_prefix('(')?.split_once(')')?;
    choices.contains('|').then_some(text.len() - rest.len())
}

/// Up to the bracket that closes the first one.
fn group_length(text: &str, open: char, close: char) -> Option<usize> {
    let mut depth = 0;
    let (at, _) = text.char_indices().find(|&(_, it)| {
        depth += i32::from(it == open) - i32::from(it == close);
        depth == 0
    })?;
    Some(at + 1)
}

fn escaped(text: &str) -> String {
    text.chars()
        .flat_map(|it| "[]{},*?\\".contains(it).then_some('\\').into_iter().chain([it]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_braces_match_as_in_a_shell_and_as_themselves() {
        for (pattern, matching, other) in [
            ("[user]/*.ts", &["[user]/a.ts", "u/a.ts"][..], "user/a.ts"),
            ("[user]/[a-c]*.{ts,js}", &["[user]/b1.js"], "[user]/d.js"),
            ("[user-id].ts", &["[user-id].ts"], "u.ts"),
            ("**/[[...slug]]/*", &["app/[[...slug]]/page"], "app/slug/page"),
            ("{[id],new}/page", &["[id]/page", "new/page"], "id/page"),
            ("{{ project.name }}/*", &["{{ project.name }}/a"], "{ project }/a"),
            ("{x}/(group)/*", &["{x}/(group)/a", "x/(group)/a"], "{x}/group/a"),
            ("\\[id\\]/*", &["[id]/a"], "i/a"),
            ("[[]*", &["[id]"], "id"),
            ("*.ts{,x}", &["a.ts", "a.tsx"], "a.t"),
            ("*.@(ts|js)", &["a.ts", "a.js"], "a.rs"),
            ("@app/(a)/*.(ts|js)", &["@app/(a)/b.js"], "@app/a/b.js"),
            ("{src/**/*.rs,lib/*}", &["src/a.rs", "src/b/c/a.rs", "lib/a"], "lib/a/b"),
            ("men?.txt", &["menu.txt", "menú.txt", "menu\u{301}.txt", "men界.txt"], "menus.txt"),
            ("menu\u{301}*", &["menú.txt"], "menu.txt"),
        ] {
            let glob = Pattern::new("glob", pattern).unwrap();
            assert!(matching.iter().all(|path| glob.matches(path.as_ref())), "{pattern}");
            assert!(!glob.matches(other.as_ref()), "{pattern}");
        }
    }

    #[test]
    fn any_pattern_is_taken_or_refused() {
        outboard_fuzz::Target::new(["{[a-c]é,\\x?}/**/[[é]]"]).rounds(300).run(|pattern| {
            if let Err(fault) = Pattern::new("glob", &String::from_utf8_lossy(pattern)) {
                assert!(fault.message.starts_with("`glob` is not a valid glob"));
            }
        });
        assert!(Pattern::new("glob", &("{".repeat(2000) + &"}".repeat(2000))).is_err());
    }
}
