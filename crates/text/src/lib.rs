//! Internal to Outboard: reads files as people save them, and JSON from anyone.
#![allow(missing_docs)]

#[cfg(test)]
mod fuzz;
mod input;
mod json;
mod project;

pub use input::{NotText, decode_credential, decode_lossy, decode_text, decode_unicode};
pub use json::{JsonShape, measure_json, parse_json};
pub use project::{CannotWrite, Document, TextReader, decode_prose};
