//! Text files as people really save them.

/// Why bytes could not be read as text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotText {
    /// It holds zero bytes and is not UTF-16.
    #[error("it is a binary file, not text")]
    Binary,
    /// It is text but for a few zero bytes.
    #[error("line {line} has a zero byte; remove it")]
    Zero {
        /// The first line with one, from 1.
        line: usize,
    },
    /// It is in some older encoding, or damaged.
    #[error("line {line} is not valid Unicode; save the file as UTF-8")]
    Encoding {
        /// The first line with such bytes, from 1.
        line: usize,
    },
}

/// Reads UTF-8, UTF-16 (with or without a byte order mark) or marked UTF-32, and turns every line ending into `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let line = |before: &str| before.matches('\n').count() + 1;
    if let Some((before, _)) = with_stray_zeros(bytes).and_then(|text| text.split_once('\0')) {
        return Err(NotText::Zero { line: line(before) });
    }
    let (text, is_exact) = decode(bytes)?;
    if is_exact {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    Err(NotText::Encoding { line: line(before) })
}

/// Like [`decode_text`] for prose, where a wrong letter is better than no file: older files are read as Windows-1252.
pub fn decode_prose(bytes: &[u8]) -> Result<String, NotText> {
    if let Some(text) = with_stray_zeros(bytes) {
        return decode_text(text.replace('\0', "").as_bytes());
    }
    let (text, is_exact) = decode(bytes)?;
    if is_exact || bytes.contains(&0) || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii())
    {
        return Ok(text);
    }
    let from_0x80 = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
    let letter = |&byte: &u8| {
        byte.checked_sub(0x80)
            .and_then(|at| from_0x80.chars().nth(at.into()))
            .unwrap_or(byte.into())
    };
    Ok(with_plain_newlines(bytes.iter().map(letter).collect()))
}

/// A token or a PEM file, without indents, blank lines, or the byte order marks of the files that it was joined from.
pub fn decode_credential(bytes: &[u8]) -> Result<String, NotText> {
    let text = decode_prose(bytes)?;
    let lines = text.split(['\n', '\u{feff}']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

/// UTF-8 with too few zero bytes to be UTF-16, as which it would read like Chinese.
fn with_stray_zeros(bytes: &[u8]) -> Option<&str> {
    let zeros = memchr::memchr_iter(0, bytes).count();
    let text = (zeros > 0 && zeros * 4 < bytes.len()).then(|| str::from_utf8(bytes).ok())??;
    (!text.contains(|c: char| c.is_control() && !"\0\t\n\r".contains(c))).then_some(text)
}

/// The text, and whether it needed no replacement characters.
fn decode(bytes: &[u8]) -> Result<(String, bool), NotText> {
    let zeros = |from: usize| bytes.iter().skip(from).step_by(2).filter(|&&byte| byte == 0).count();
    let (mut text, is_exact) = match bytes {
        [0xFF, 0xFE, 0, 0, rest @ ..] => utf32(rest, u32::from_le_bytes),
        [0, 0, 0xFE, 0xFF, rest @ ..] => utf32(rest, u32::from_be_bytes),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ if bytes.contains(&0) => {
            // Spaces, newlines and Latin letters put UTF-16's zero bytes on one side.
            let (text, is_exact) = utf16(
                bytes,
                if zeros(1) > zeros(0) { u16::from_le_bytes } else { u16::from_be_bytes },
            );
            let is_likely = text.contains(char::is_whitespace) || text.is_ascii();
            if !is_likely || text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
                return Err(NotText::Binary);
            }
            (text, is_exact)
        }
        _ => (String::from_utf8_lossy(bytes).into_owned(), str::from_utf8(bytes).is_ok()),
    };
    // Converting a file can leave its old mark behind the new one.
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    if text.contains('\0') {
        Err(NotText::Binary)
    } else {
        Ok((with_plain_newlines(text), is_exact))
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (units, rest) = bytes.as_chunks();
    collect(char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok), rest)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> (String, bool) {
    let (units, rest) = bytes.as_chunks();
    collect(units.iter().copied().map(unit).map(char::from_u32), rest)
}

fn collect(letters: impl Iterator<Item = Option<char>>, left_over: &[u8]) -> (String, bool) {
    let mut is_exact = true;
    let letters = letters
        .chain(left_over.first().map(|_| None))
        .inspect(|letter| is_exact &= letter.is_some());
    (letters.map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER)).collect(), is_exact)
}

fn with_plain_newlines(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_and_line_ending_reads_alike() {
        for clean in ["# Café\n\nUse tabs 🙂\n", "使用制表符。\n", "hi"] {
            for (ending, mark) in
                [("\n", ""), ("\r\n", ""), ("\r", ""), ("\n", "\u{feff}"), ("\r\n", "\u{feff}")]
            {
                let text = format!("{mark}{}", clean.replace('\n', ending));
                let mut forms: Vec<Vec<u8>> = vec![text.clone().into()];
                forms.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
                forms.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
                if !mark.is_empty() {
                    forms.push(text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect());
                    forms.push(text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect());
                }
                for bytes in forms {
                    assert_eq!(decode_text(&bytes).as_deref(), Ok(clean), "{bytes:?}");
                }
            }
        }
    }

    #[test]
    fn an_older_encoding_is_named_by_line_or_guessed_for_prose() {
        let bytes = b"one\r\n\x93caf\xe9\x94";
        assert_eq!(decode_text(bytes), Err(NotText::Encoding { line: 2 }));
        assert_eq!(decode_prose(bytes).unwrap(), "one\n“café”");
    }

    #[test]
    fn a_binary_file_is_refused() {
        assert_eq!(decode_text(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), Err(NotText::Binary));
    }

    #[test]
    fn a_stray_zero_byte_does_not_turn_text_into_utf_16() {
        let bytes = b"Rule\n\n Use tabs.\0\n";
        assert_eq!(decode_text(bytes), Err(NotText::Zero { line: 3 }));
        assert_eq!(decode_prose(bytes).unwrap(), "Rule\n\n Use tabs.\n");
    }

    #[test]
    fn a_second_byte_order_mark_goes_too() {
        assert_eq!(decode_text(b"\xff\xfe\xff\xfea\0").unwrap(), "a");
    }

    #[test]
    fn credentials_survive_being_pasted_and_joined() {
        let joined = "\u{feff}  -A-\r\n\r\n\tbody \r\n-Z-\u{feff}-A-\n";
        assert_eq!(decode_credential(joined.as_bytes()).unwrap(), "-A-\nbody\n-Z-\n-A-");
    }
}
