//! Formats numbers and states for people.

use std::time::Duration;

use outboard::sandbox::Progress;
use outboard_client::Usage;
use outboard_client::sandbox::ProcessInfo;

pub(crate) fn duration(time: Duration) -> String {
    let seconds = time.as_secs();
    match time.as_millis() {
        0..10 => format!("{:.1} ms", time.as_secs_f64() * 1e3),
        millis @ 10..1000 => format!("{millis} ms"),
        1000..60_000 => format!("{:.1} s", time.as_secs_f64()),
        60_000..3_600_000 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

pub(crate) fn ago(time: Duration) -> String {
    match time.as_secs() / 60 {
        0 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

pub(crate) fn count(number: u64) -> String {
    match number {
        0..10_000 => number.to_string(),
        10_000..1_000_000 => format!("{}k", number / 1000),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

pub(crate) fn dollars(cost: f64) -> String {
    if cost < 0.1 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

/// `None` if it is unknown or nothing.
pub(crate) fn cost(usage: &Usage) -> Option<String> {
    usage.cost_usd.filter(|cost| *cost > 0.0).map(dollars)
}

/// What a slow start is doing, and how far it has got.
pub(crate) fn progress(Progress { activity, bytes, .. }: &Progress) -> String {
    let size = bytes.map(|it| format!(", {} of {} MiB", it.done >> 20, it.total >> 20));
    format!("{activity}{}", size.unwrap_or_default())
}

/// Tokens, and the cost where the prices are known.
pub(crate) fn usage(usage: &Usage) -> String {
    let cached = usage.cache_read_tokens;
    let input = usage.input_tokens.saturating_add(cached).saturating_add(usage.cache_write_tokens);
    let cached = if cached > 0 { format!(" ({} cached)", count(cached)) } else { String::new() };
    let cost = cost(usage).map(|cost| format!(" · {cost}")).unwrap_or_default();
    format!("{} tokens in{cached}, {} out{cost}", count(input), count(usage.output_tokens))
}

pub(crate) fn process(process: &ProcessInfo) -> String {
    match process.exit_code {
        _ if process.running => "running".into(),
        Some(code) => format!("exited with {code}"),
        None => "ended".into(),
    }
}

/// The name that the API gives a status or a state.
pub(crate) fn name(value: &impl serde::Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}
