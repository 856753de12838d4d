//! A project's files, which may be in any encoding and must stay in it.
//!
//! [`TextReader`] alone decides how a file is read, so reading, searching and editing agree.

mod detect;
mod diff;
mod document;
mod encoding;
mod reader;
#[cfg(test)]
mod tests;
mod western;

pub use document::{CannotWrite, Document};
pub use reader::TextReader;

use crate::NotText;
use crate::input::with_newlines;

/// The text of a file such as `AGENTS.md`, with `\n` for every line end and without stray zero bytes.
pub fn decode_prose(bytes: &[u8]) -> Result<String, NotText> {
    let document = Document::new(bytes);
    if document.is_binary() {
        return Err(NotText::Binary);
    }
    Ok(with_newlines(document.text().replace('\0', "").trim_start_matches('\u{feff}')))
}
