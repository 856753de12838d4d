//! Errors in `outboard.toml`, shown as a compiler shows them.
//!
//! A line may hold a secret, and a broken one may hold it anywhere. So an excerpt has only the
//! line's key and what is known to be harmless, with `…` for the rest.

use std::ops::Range;
use std::path::Path;

use outboard::unstable::explain;
use toml::de::{DeTable, Error};
use unicode_width::UnicodeWidthStr;

/// A value is never shown if a key on the way to it contains one of these.
const SECRET_KEYS: &[&str] =
    &["arg", "auth", "env", "header", "key", "password", "repo", "secret", "token", "url"];
/// A value is not shown either if it is long enough to be a key that was pasted into the wrong field.
const MAX_SHOWN_BYTES: usize = 24;

pub(super) struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl Source<'_> {
    /// The file is not TOML.
    pub(super) fn syntax_error(&self, error: &Error) -> String {
        let at = self.text.floor_char_boundary(error.span().unwrap_or_default().start);
        let start = self.text[..at].rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        // What comes with text that is copied from a page is hard to see, even in an excerpt.
        let advice = if line.trim_start().starts_with("```") {
            "; remove the Markdown fence"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "; the line has a non-breaking space, so type a plain one"
        } else if line.contains(['“', '”', '‘', '’']) {
            "; the line has curly quotes, so type straight ones"
        } else {
            ""
        };
        self.excerpt(&format!("{}{advice}", error.message()), error.span(), false)
    }

    /// An unknown key, or a value of the wrong type.
    pub(super) fn type_error(&self, keys: &[&str], error: &Error) -> String {
        let (message, span) = (error.message(), error.span());
        if message.starts_with("unknown field") {
            return self.excerpt(&explain(message), span, true);
        }
        // The second key is the name of an agent or a provider, which says nothing about secrets.
        let mut fields = keys.iter().skip(2).chain(keys.last());
        let is_secret = fields.any(|key| SECRET_KEYS.iter().any(|word| key.contains(word)));
        let value = span.clone().and_then(|span| self.text.get(span)).unwrap_or_default();
        if !is_secret && value.len() <= MAX_SHOWN_BYTES && !value.contains(['{', '=']) {
            return self.excerpt(&explain(message), span, true);
        }
        let message = match message.rsplit_once(", expected ") {
            Some((_, wanted)) => {
                let wanted = if wanted.starts_with("struct") || wanted == "a map" {
                    "a table"
                } else {
                    wanted
                };
                format!("`{}` must be {wanted}", keys.last().unwrap_or(&"this"))
            }
            None => message.to_owned(),
        };
        self.excerpt(&message, span, false)
    }

    /// The library refuses something in the table at `keys`.
    pub(super) fn invalid_value(&self, keys: &[&str], error: &outboard::Error) -> String {
        let message = error.to_string();
        self.excerpt(&message, self.find(keys, &message), true)
    }

    /// The key beneath `keys` that `message` names first, else the last of `keys`.
    fn find(&self, keys: &[&str], message: &str) -> Option<Range<usize>> {
        let document = DeTable::parse(self.text).ok()?;
        let (mut table, mut span) = (Some(document.get_ref()), None);
        for key in keys {
            let (name, value) = table?.iter().find(|(name, _)| name.get_ref() == key)?;
            (table, span) = (value.get_ref().as_table(), Some(name.span()));
        }
        let named = message.split('`').skip(1).step_by(2);
        let mut named = named.filter_map(|name| name.split(':').next()?.rsplit('.').next());
        named.find_map(|name| search(table?, name)).or(span)
    }

    fn excerpt(&self, message: &str, span: Option<Range<usize>>, is_safe: bool) -> String {
        let path = self.path.display();
        let Some(span) = span else { return format!("{message}\n --> {path}") };
        let (above, below) = self.text.split_at(self.text.floor_char_boundary(span.start));
        let before = above.rsplit('\n').next().unwrap_or_default();
        let rest = below.split('\n').next().unwrap_or_default();
        let (number, column) = (above.matches('\n').count() + 1, before.chars().count() + 1);
        let (marked, after) = rest.split_at(rest.floor_char_boundary(span.len().min(120)));

        let is_in_long_string =
            ["\"\"\"", "'''"].iter().any(|quotes| above.matches(quotes).count() % 2 == 1);
        let is_header = before.trim_start().starts_with('[') && after.trim_end().ends_with(']');
        let line = if is_in_long_string {
            [String::new(), "…".into(), String::new()]
        } else if is_header && !format!("{before}{rest}").contains(['=', ',']) {
            [before.into(), marked.into(), after.into()]
        } else {
            let marked = if is_safe { marked } else { "…" };
            [
                redact_start(before),
                marked.into(),
                if is_safe { redact_end(after) } else { String::new() },
            ]
        };
        let gutter = " ".repeat(number.to_string().len());
        let (indent, marks) = (" ".repeat(line[0].width()), "^".repeat(line[1].width().max(1)));
        format!(
            "{message}\n{gutter}--> {path}:{number}:{column}\n{gutter} |\n{number} | {}\n{gutter} | {indent}{marks}",
            line.concat()
        )
    }
}

fn search(table: &DeTable, wanted: &str) -> Option<Range<usize>> {
    let here = table.keys().find(|name| name.get_ref() == wanted).map(toml::Spanned::span);
    here.or_else(|| table.values().find_map(|value| search(value.get_ref().as_table()?, wanted)))
}

/// What may be shown of a line's start.
fn redact_start(before: &str) -> String {
    match before.trim_start().split_once('=') {
        Some((key, value)) if key.len() <= 60 => {
            let gap = if value.trim().is_empty() { "" } else { "… " };
            format!("{} = {gap}", key.trim())
        }
        _ if before.trim().is_empty() => String::new(),
        _ => "… ".into(),
    }
}

/// What may be shown of a line's end.
fn redact_end(after: &str) -> String {
    match after.trim_start().chars().next() {
        None | Some('#') => String::new(),
        Some('=') => " = …".into(),
        Some(_) => " …".into(),
    }
}
