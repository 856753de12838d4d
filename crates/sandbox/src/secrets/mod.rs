//! Known secrets, and masking them in text that goes to a model, a journal or a screen.

mod recognise;
mod rotating;
mod rules;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Bound, Range};
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

pub use self::rotating::RotatingSecret;

/// What replaces a secret.
pub const MASK: &str = "[redacted]";

/// Masking shorter values would garble ordinary text.
const SHORTEST: usize = 6;
/// A line of a longer secret, or its Base64, must have this much to count by itself.
const SHORTEST_PART: usize = 12;
const LONGEST: usize = 16 << 10;
const LONGEST_TOKEN: usize = 1 << 10;
/// A sandbox could otherwise fill the backend's memory. What was added first stays.
const MAX_BYTES: usize = 1 << 20;

/// A set of secrets. Clones are cheap.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Forms>);

/// Each secret in all the ways in which programs print it.
#[derive(Clone, Default)]
struct Forms {
    all: BTreeSet<Box<[u8]>>,
    bytes: usize,
    longest: usize,
    matcher: OnceLock<AhoCorasick>,
    rotating: Vec<RotatingSecret>,
}

impl Secrets {
    /// Adds a value that is known to be secret.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        // A project's hundreds of test keys must leave room for the tokens that come after them.
        let is_over_budget = secret.len() > LONGEST_TOKEN && self.0.bytes > MAX_BYTES / 2;
        if secret.len() < SHORTEST || rules::is_placeholder(secret) || is_over_budget {
            return;
        }
        let in_json = Value::from(secret).to_string();
        let in_url = percent_encoding::utf8_percent_encode(secret, recognise::ESCAPED_IN_URLS);
        // As `export -p` prints it.
        let escape = |text: String, it: char| text.replace(it, &format!("\\{it}"));
        let in_shell = ['\\', '"', '$', '`'].into_iter().fold(secret.to_owned(), escape);
        for form in [secret, &in_json[1..in_json.len() - 1], &in_url.to_string(), &in_shell] {
            self.insert(form.as_bytes());
        }
        // Base64 takes three bytes at a time, counted from whatever precedes the secret, such as `user:`.
        let in_base64 = [0, 1, 2].map(|start| {
            let bytes = &secret.as_bytes()[start..];
            BASE64_STANDARD.encode(&bytes[..bytes.len() / 3 * 3])
        });
        // Numbered lines, and other line ends, break up a secret that has several.
        let lines = secret.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
        let parts = lines.chain(in_base64.iter().map(String::as_str));
        for part in parts.filter(|part| part.len() >= SHORTEST_PART) {
            self.insert(part.as_bytes());
        }
    }

    /// Adds what is secret in a variable, a header or a setting.
    pub fn add_named(&mut self, name: &str, value: &str) {
        recognise::in_value(name, value, &mut |secret| self.add(secret));
    }

    /// Adds what is secret in a file that usually holds credentials, such as `.env`.
    pub fn add_file(&mut self, name: &str, text: &str) {
        recognise::in_file(name, text, &mut |secret| self.add(secret));
    }

    /// Adds all of another set.
    pub fn extend(&mut self, other: &Self) {
        other.0.all.iter().for_each(|form| self.insert(form));
        other.0.rotating.iter().for_each(|secret| self.follow(secret));
    }

    /// Adds the latest values of `secret`, whatever they are when this set or a clone of it is used.
    pub fn follow(&mut self, secret: &RotatingSecret) {
        if !self.0.rotating.contains(secret) {
            Arc::make_mut(&mut self.0).rotating.push(secret.clone());
        }
    }

    /// Whether nothing would be masked.
    pub fn is_empty(&self) -> bool {
        self.sets().all(|set| set.all.is_empty())
    }

    /// Whether it has more than the set that it was cloned from.
    pub(crate) fn has_more_than(&self, original: &Self) -> bool {
        self.0.all.len() > original.0.all.len()
    }

    /// Whether `text` holds a secret.
    pub fn are_in(&self, text: &str) -> bool {
        self.sets().any(|set| set.ranges(text).next().is_some())
    }

    /// `text` with [`MASK`] in place of each secret. It is borrowed if it has none.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_around_cuts(text, &[])
    }

    /// Masks each string within `value`.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.mask_json(item)),
            _ => {}
        }
    }

    /// Like [`Self::mask`], for a text that was cut at these offsets: also masks what a cut left of a secret.
    pub fn mask_around_cuts<'a>(&self, text: &'a str, cuts: &[usize]) -> Cow<'a, str> {
        let mut ranges = Vec::new();
        for set in self.sets() {
            ranges.extend(set.ranges(text));
            for &cut in cuts {
                let (before, after) = text.as_bytes().split_at(cut);
                let parts = [cut - set.unfinished(before)..cut, cut..cut + set.remainder(after)];
                ranges.extend(parts.into_iter().filter(|part| part.len() >= SHORTEST));
            }
        }
        ranges.sort_by_key(|range| range.start);
        let (mut masked, mut done) = (String::new(), 0);
        for range in ranges {
            // Ranges may overlap.
            if let Some(between) = text.get(done..range.start) {
                masked.extend([between, MASK]);
            }
            done = done.max(range.end);
        }
        if masked.is_empty() { text.into() } else { (masked + &text[done..]).into() }
    }

    /// How many bytes at the end of `output` to hold back, since what follows may complete a secret.
    pub fn unfinished(&self, output: &[u8]) -> usize {
        self.sets().map(|set| set.unfinished(output)).max().unwrap_or(0)
    }

    /// Its own forms, and those that each rotating secret has now.
    fn sets(&self) -> impl Iterator<Item = Arc<Forms>> {
        std::iter::once(self.0.clone()).chain(self.0.rotating.iter().map(|it| it.latest().0))
    }

    fn insert(&mut self, form: &[u8]) {
        let bytes = self.0.bytes + form.len();
        if form.len() <= LONGEST && bytes <= MAX_BYTES && !self.0.all.contains(form) {
            let forms = Arc::make_mut(&mut self.0);
            forms.all.insert(form.into());
            (forms.bytes, forms.longest) = (bytes, forms.longest.max(form.len()));
            forms.matcher.take();
        }
    }
}

impl Forms {
    fn unfinished(&self, output: &[u8]) -> usize {
        let starts_a_secret = |part: &[u8]| {
            let mut later = self.all.range::<[u8], _>((Bound::Excluded(part), Bound::Unbounded));
            later.next().is_some_and(|form| form.starts_with(part))
        };
        let window = &output[output.len().saturating_sub(2 * self.longest)..];
        let Some(start) = (0..window.len()).find(|&start| starts_a_secret(&window[start..])) else {
            return 0;
        };
        // The end of one secret can look like the start of another, and must stay with the first.
        let mut whole = self.matcher().into_iter().flat_map(|matcher| matcher.find_iter(window));
        let around = whole.find(|found| found.range().contains(&start));
        window.len() - around.map_or(start, |found| found.start())
    }

    /// How many bytes at the start of `text` are the end of a secret.
    fn remainder(&self, text: &[u8]) -> usize {
        let Some(start) = text.get(..SHORTEST) else { return 0 };
        let ends = self.all.iter().flat_map(|form| {
            memchr::memmem::find_iter(form, start).take(8).map(|offset| &form[offset..])
        });
        ends.filter(|end| text.starts_with(end)).map(<[u8]>::len).max().unwrap_or(0)
    }

    fn ranges(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.matcher().into_iter().flat_map(move |it| it.find_iter(text)).map(|found| found.range())
    }

    fn matcher(&self) -> Option<&AhoCorasick> {
        let build = || {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .dense_depth(1)
                .build(&self.all)
                .expect("MAX_BYTES is far below the library's limits")
        };
        (!self.all.is_empty()).then(|| self.matcher.get_or_init(build))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
