//! Fitting an effort to what a model offers.

use crate::Effort;

/// The highest of `levels` that is not above `wanted`, else the lowest. Asking for some reasoning never turns it off.
pub(crate) fn nearest(wanted: Effort, levels: &[Effort]) -> Option<Effort> {
    let usable =
        || levels.iter().copied().filter(|&level| level != Effort::None || wanted == Effort::None);
    usable().filter(|&level| level <= wanted).max().or_else(|| usable().min())
}

/// For models that take a number of tokens. It leaves at least half of the output for the answer.
pub(crate) fn thinking_tokens(effort: Effort, max_output: u32) -> u32 {
    let wanted = match effort {
        Effort::None => 0,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        _ => 24_576,
    };
    wanted.min(max_output / 2)
}
