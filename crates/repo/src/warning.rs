//! Names in warnings.

pub(crate) use outboard_api::unstable::printable;

/// How many names a message gives.
const NAMES_SHOWN: usize = 20;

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
