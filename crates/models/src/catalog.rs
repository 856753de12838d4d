//! The catalog has one model a line, so a look-up parses one line and start-up parses nothing.

use serde::Deserialize;

use crate::{Effort, Facts, Thinking};

const CATALOG: &str = include_str!("../data/catalog.jsonl");

#[derive(Deserialize)]
struct Row {
    facts: Facts,
    ends: Option<String>,
}

/// The facts of `id`, also as a gateway or a cloud spells it: `anthropic/claude-opus-5.5`,
/// `us.anthropic.claude-haiku-4-5-20251001-v1:0` or `claude-haiku-4-5@20251001`.
pub(crate) fn find(provider: &str, id: &str) -> Option<Facts> {
    let exact = rows()
        .find(|&(listed_provider, listed_id, _)| listed_provider == provider && listed_id == id);
    let (.., line) = exact.or_else(|| {
        let wanted = without_version(family_name(id));
        let plain = |byte: u8| if byte == b'.' { b'-' } else { byte.to_ascii_lowercase() };
        rows().find(|(_, listed, _)| listed.bytes().map(plain).eq(wanted.bytes().map(plain)))
    })?;
    serde_json::from_str::<Row>(line).ok().map(|row| row.facts)
}

/// Only at the model's maker: gateways and clouds keep dates of their own.
pub(crate) fn end_date(provider: &str, id: &str) -> Option<String> {
    let wanted = (provider, without_version(family_name(id)));
    let (.., line) = rows().find(|&(provider, id, _)| (provider, id) == wanted)?;
    serde_json::from_str::<Row>(line).ok()?.ends
}

pub(crate) fn ids(provider: &str) -> impl Iterator<Item = &'static str> {
    rows().filter(move |(listed, ..)| *listed == provider).map(|(_, id, _)| id)
}

/// Limits that the recent models of a family all meet.
pub(crate) fn guess(id: &str) -> Facts {
    let name = family_name(id);
    let (context_window, max_output) = match name.split('-').next() {
        Some("claude") => (200_000, 32_000),
        Some("gemini") => (1_000_000, 32_768),
        _ => (128_000, 16_384),
    };
    // These families changed how a request sets their reasoning, and each generation refuses the other form.
    let thinking = match (name.split('-').next(), version(name)) {
        (Some("claude"), Some(version)) if version >= (4, 6) => Thinking::Levels,
        (Some("claude"), Some(_)) | (Some("gemini"), Some((2, 5))) => Thinking::Budget,
        _ => Thinking::Unknown,
    };
    let mut efforts = vec![Effort::Low, Effort::Medium, Effort::High];
    if thinking == Thinking::Budget && name.starts_with("claude") {
        efforts.insert(0, Effort::None);
    }
    // These do not reason, and refuse a request that asks for encrypted reasoning.
    if ["gpt-3", "gpt-4", "chatgpt-4"].iter().any(|family| name.starts_with(family)) {
        efforts.clear();
    }
    Facts { context_window, max_output, vision: true, thinking, efforts, prices: None }
}

/// `id` without what a gateway or a cloud puts before it, such as `anthropic/` or `us.anthropic.`.
pub(crate) fn family_name(id: &str) -> &str {
    let name = id.rsplit('/').next().unwrap_or(id);
    let prefixes = ["anthropic.", "openai.", "google.", "databricks-", "system.ai."];
    prefixes.iter().find_map(|prefix| name.split_once(prefix)).map_or(name, |(_, rest)| rest)
}

/// (4, 1) in `claude-opus-4-1-20250805`.
fn version(name: &str) -> Option<(u8, u8)> {
    let mut numbers = name.split(['-', '.', '@']).filter_map(|word| word.parse().ok());
    Some((numbers.next()?, numbers.next().unwrap_or(0)))
}

/// Other tags after a colon stay: `:free` has other prices, and Ollama's `:7b` is another model.
fn without_version(name: &str) -> &str {
    let name = name.split(['@', '[']).next().unwrap_or(name);
    let suffixes = [":0", ":nitro", ":floor", ":exacto", ":online", "-v1", "-latest"];
    without_date(suffixes.iter().fold(name, |name, end| name.strip_suffix(end).unwrap_or(name)))
}

fn without_date(id: &str) -> &str {
    let is_date = |suffix: &str| {
        suffix.starts_with("-20") && suffix.bytes().filter(u8::is_ascii_digit).count() == 8
    };
    let undated = ["-20250101".len(), "-2025-01-01".len()].into_iter().find_map(|length| {
        let (name, suffix) = id.split_at_checked(id.len().checked_sub(length)?)?;
        is_date(suffix).then_some(name)
    });
    undated.unwrap_or(id)
}

/// Provider, id and the whole line.
fn rows() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    CATALOG.lines().filter_map(|line| {
        let (name, _) = line.strip_prefix(r#"{"model":""#)?.split_once('"')?;
        let (provider, id) = name.split_once('/')?;
        Some((provider, id, line))
    })
}
