//! Internal to Outboard: reads files as people save them, and JSON from anyone.

mod encoding;
#[cfg(test)]
mod fuzz;
mod json;

pub use encoding::{NotText, decode_credential, decode_prose, decode_text};
pub use json::{JsonShape, measure_json, parse_json};
