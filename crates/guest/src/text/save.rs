use outboard_text::{CannotWrite, Document};

use crate::protocol::{Fault, Saved};

/// The bytes that put `text` in place of a file's content, in the file's encoding and with its line ends.
pub fn save(file: Option<&[u8]>, path: &str, text: &str) -> Result<(Vec<u8>, Saved), Fault> {
    let mut saved = Saved { created: file.is_none(), ..Saved::default() };
    let bytes = match file.map(Document::new).filter(|document| !document.is_binary()) {
        None => text.into(),
        Some(document) => {
            let text =
                text.strip_prefix('\u{feff}').filter(|_| document.has_mark()).unwrap_or(text);
            let text = with_controls_of(document.text(), text);
            let line_ends = document.line_ends();
            let plain = line_ends.map_or_else(|| text.clone(), |_| document.with_newlines(&text));
            saved.encoding = document.encoding_for(&plain).map(Into::into);
            saved.has_mark = document.has_mark();
            saved.line_ends = line_ends.filter(|it| *it != "LF" || plain != text).map(Into::into);
            document.replace(document.text(), &plain).map_err(|cause| write_fault(path, &cause))?
        }
    };
    saved.bytes = bytes.len() as u64;
    Ok((bytes, saved))
}

/// A model reads `␀` for a zero byte, and so on, and writes back what it has read.
pub(super) fn with_controls_of(file: &str, text: &str) -> String {
    let mut text = text.to_owned();
    for (control, picture) in ('\0'..' ').zip('␀'..).filter(|(it, _)| !matches!(it, '\t' | '\n'))
    {
        if text.contains(picture) && file.contains(control) && !file.contains(picture) {
            text = text.replace(picture, &control.to_string());
        }
    }
    text
}

pub(super) fn write_fault(path: &str, cause: &CannotWrite) -> Fault {
    Fault::invalid(match *cause {
        CannotWrite::Lacks { encoding, character } => format!(
            "{path:?} is in {encoding}, which has no {character:?} (U+{:04X}), so nothing was changed. Use \
             another character or an escape sequence. If the file reads right and may become UTF-8, convert it \
             first, with `iconv -f {encoding} -t UTF-8`.",
            u32::from(character)
        ),
        CannotWrite::SplitsCharacter { encoding } => format!(
            "{path:?} may be in {encoding}, where this change would damage a character, so nothing was changed. \
             Include the characters on both sides in the text that you replace."
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_content_takes_the_form_of_the_old() {
        for (file, text, expected) in [
            (&b"a\r\nb\r\n"[..], "x\ny\nz\n", &b"x\r\ny\r\nz\r\n"[..]),
            (b"a\r\n", "x\r\ny\n", b"x\r\ny\r\n"),
            (b"a\n", "x\r\ny\r\n", b"x\ny\n"),
            (b"a\rb\r", "x\ny\n", b"x\ry\r"),
            (b"a\r\n}\nb\r\n}\r\nc\n", "a\n}\nnew\nb\n}\nC\n", b"a\r\n}\nnew\r\nb\r\n}\r\nC\n"),
            (b"\xef\xbb\xbfa", "é", b"\xef\xbb\xbf\xc3\xa9"),
            (b"\xef\xbb\xbfa", "\u{feff}b", b"\xef\xbb\xbfb"),
            (b"\xff\xfea\0\r\0\n\0", "é\n", b"\xff\xfe\xe9\0\r\0\n\0"),
            (b"caf\xe9\n", "thé €\n", b"th\xe9 \x80\n"),
            (b"\xc3\xa9 \xff\nb\n", "é ÿ\nü\n", b"\xc3\xa9 \xff\n\xc3\xbc\n"),
            // These have no form to keep.
            (b"", "é\r\n", b"\xc3\xa9\r\n"),
            (b"one line", "a\r\nb\n", b"a\r\nb\n"),
            (b"\x89PNG\r\n\x1a\n\0\0", "é\n", b"\xc3\xa9\n"),
        ] {
            let (bytes, saved) = save(Some(file), "f", text).unwrap();
            assert_eq!(bytes.escape_ascii().to_string(), expected.escape_ascii().to_string());
            assert_eq!((saved.bytes, saved.created), (expected.len() as u64, false));
        }
    }

    #[test]
    fn a_character_that_the_encoding_lacks_is_named() {
        let message = save(Some(b"caf\xe9\n"), "f", "café → 🦀\n").unwrap_err().message;
        assert!(message.contains("windows-1252, which has no '→' (U+2192)"), "{message}");
    }
}
