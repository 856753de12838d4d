//! Outboard's own inputs: settings, request bodies, credentials and stdin. Their encoding is never guessed.

use std::borrow::Cow;

use encoding_rs::UTF_8;

/// Why bytes could not be read as text. Lines count from 1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotText {
    #[error("it is a binary file, not text")]
    Binary,
    /// It has zero bytes, as binary files do, and UTF-16 when it is read as UTF-8.
    #[error(
        "line {line} has a zero byte, so this is binary, UTF-32, or UTF-16 without a byte order mark; \
         save it as UTF-8 text"
    )]
    Zero { line: usize },
    /// It is in some older encoding, or damaged.
    #[error("line {line} is not valid Unicode; save it as UTF-8")]
    Encoding { line: usize },
}

/// Reads UTF-16 if a byte order mark says so, and otherwise UTF-8.
pub fn decode_unicode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let line_of = |at: usize| with_newlines(&text[..at]).matches('\n').count() + 1;
    if let Some(at) = text.find('\0') {
        return Err(NotText::Zero { line: line_of(at) });
    }
    if is_malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(NotText::Encoding { line: line_of(at) });
    }
    Ok(text)
}

/// Like [`decode_unicode`], and turns every line end into `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    // Converting a file can leave its old mark behind the new one.
    Ok(with_newlines(decode_unicode(bytes)?.trim_start_matches('\u{feff}')))
}

/// Like [`decode_text`], with `�` for what cannot be read.
pub fn decode_lossy(bytes: &[u8]) -> String {
    with_newlines(&UTF_8.decode(bytes).0)
}

/// A token or a PEM file, without indents, blank lines, or the byte order marks of the files that it was joined from.
pub fn decode_credential(bytes: &[u8]) -> Result<String, NotText> {
    let text = decode_text(bytes)?;
    let lines = text.split(['\n', '\u{feff}']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

pub(crate) fn with_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| text.encode_utf16().flat_map(unit).collect())
    }

    #[test]
    fn utf_8_and_marked_utf_16_read_alike_with_any_line_end() {
        let clean = "# Café\n\nUse tabs 🙂\n";
        for ending in ["\n", "\r\n", "\r"] {
            let text = clean.replace('\n', ending);
            let marked = format!("\u{feff}{text}");
            let twice = format!("\u{feff}{marked}");
            for bytes in utf16(&marked).into_iter().chain([text, marked, twice].map(Vec::from)) {
                assert_eq!(decode_text(&bytes).as_deref(), Ok(clean), "{bytes:?}");
            }
        }
    }

    #[test]
    fn utf_16_without_a_mark_and_utf_32_are_refused_by_name() {
        let utf32 = "\u{feff}a".chars().map(u32::from).flat_map(u32::to_le_bytes).collect();
        for bytes in utf16("a = 1\n").into_iter().chain(utf16("é = 1\n")).chain([utf32]) {
            let message = decode_text(&bytes).unwrap_err().to_string();
            assert!(message.contains("UTF-32, or UTF-16 without a byte order mark"), "{message}");
        }
    }

    #[test]
    fn an_older_encoding_or_a_zero_byte_is_named_by_its_line() {
        assert_eq!(decode_text(b"one\r\n\x93caf\xe9\x94"), Err(NotText::Encoding { line: 2 }));
        assert_eq!(decode_text(b"Rule\r\r Use tabs.\0\r"), Err(NotText::Zero { line: 3 }));
        assert_eq!(decode_credential(b"t\xf6ken"), Err(NotText::Encoding { line: 1 }));
    }

    #[test]
    fn credentials_survive_being_pasted_and_joined() {
        let joined = "\u{feff}  -A-\r\n\r\n\tbody \r\n-Z-\u{feff}-A-\n";
        assert_eq!(decode_credential(joined.as_bytes()).unwrap(), "-A-\nbody\n-Z-\n-A-");
    }
}
