//! Helpers for drivers that talk to a daemon or a service.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// The name of the label that holds [`Context::label`](crate::Context::label).
pub const STORE_LABEL: &str = "outboard.site";
/// The name of the label that holds [`Target::location`](crate::Target::location).
pub const LOCATION_LABEL: &str = "outboard.location";
/// The name of the label that holds [`Target::id`](crate::Target::id).
pub const ID_LABEL: &str = "outboard.sandbox";

/// Sixteen hexadecimal digits of a hash, which fit in any name or label.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn escape(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, UNSAFE).to_string()
}

/// The start of an untrusted text, on one line and safe to print.
pub fn one_line(untrusted: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(untrusted.as_ref()).replace(char::is_control, " ");
    format!("{:.1000}", text.trim().trim_end_matches(['.', ',']))
}

/// The message of the innermost error, which is the specific one.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
