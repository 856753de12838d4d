//! Turns what programs print into text that is safe and cheap for a model to read.

/// A line that is redrawn more often than this is a progress display.
const MAX_REDRAWS: usize = 8;

/// Replaces invalid bytes, drops colours and the middle of progress displays, and makes control characters visible.
pub(crate) fn readable(bytes: &[u8]) -> String {
    let plain = without_escapes(&String::from_utf8_lossy(bytes));
    let mut text = String::with_capacity(plain.len());
    for line in plain.split_inclusive('\n') {
        let frames = line.trim_matches(['\r', '\n']);
        match (frames.split_once('\r'), frames.rsplit_once('\r'), frames.matches('\r').count()) {
            (Some((first, _)), Some((_, last)), redraws) if redraws > MAX_REDRAWS => {
                let end = if line.ends_with('\n') { "\n" } else { "" };
                let left_out = redraws - 1;
                text +=
                    &format!("{first}\n[{left_out} redraws of this line left out]\n{last}{end}");
            }
            _ => text += line,
        }
    }
    text
}

fn without_escapes(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match character {
            '\x1b' if let Some(after) = after_escape(rest) => rest = after,
            '\n' | '\r' => plain.push(character),
            _ => plain.push(visible(character)),
        }
    }
    plain
}

/// What follows a whole colour, cursor, title or link sequence. A broken one hides nothing.
fn after_escape(text: &str) -> Option<&str> {
    if let Some(body) = text.strip_prefix('[') {
        let end = body.trim_start_matches(|it| matches!(it, ' '..='?'));
        return end.strip_prefix(|it| matches!(it, '@'..='~'));
    }
    let end = text.strip_prefix(']')?.trim_start_matches(|it: char| !it.is_control());
    end.strip_prefix('\x07').or_else(|| end.strip_prefix("\x1b\\"))
}

/// Unicode has a picture for each control character, such as ␀.
fn visible(character: char) -> char {
    match character {
        '\t' => character,
        '\0'..' ' => {
            char::from_u32(0x2400 + u32::from(character)).unwrap_or(char::REPLACEMENT_CHARACTER)
        }
        _ => character,
    }
}

/// The start of a text, on one line and within `bytes`, and how many of the text's bytes that leaves out.
pub(crate) fn shown(text: &str, bytes: usize) -> (String, usize) {
    let mut start = String::new();
    for (at, character) in text.char_indices() {
        let character = visible(character);
        if start.len() + character.len_utf8() > bytes {
            return (start, text.len() - at);
        }
        start.push(character);
    }
    (start, 0)
}

/// The start of a text on one line, with `…` if there is more.
pub(crate) fn excerpt(text: &str, bytes: usize) -> String {
    match shown(text, bytes) {
        (whole, 0) => whole,
        (start, _) => start + "…",
    }
}

/// A path on one line: quoted and escaped if it would not stay there.
pub(crate) fn path(path: &str) -> String {
    if path.contains(char::is_control) { format!("{path:?}") } else { path.to_owned() }
}

/// "1 line", "2 lines".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_output_is_made_readable() {
        for (printed, read) in [
            (&b"\x1b[1;31merror\x1b[0m: x\n"[..], "error: x\n"),
            (b"\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07", "link"),
            (b"\x1b]never closed\nkept", "␛]never closed\nkept"),
            (b"\xff\x00", "\u{fffd}␀"),
            (b"a\r\nb\tc\r\n", "a\r\nb\tc\r\n"),
            (
                b"\r0\r1\r2\r3\r4\r5\r6\r7\r8\r9\r\ndone",
                "0\n[8 redraws of this line left out]\n9\ndone",
            ),
        ] {
            assert_eq!(readable(printed), read);
        }
    }
}

#[cfg(test)]
mod fuzz {
    use outboard_fuzz::Target;

    use super::*;

    #[test]
    fn any_output_becomes_text_without_controls() {
        let seeds: [&[u8]; 2] = [
            b"\x1b[1;31ma\x1b]8;;b\x1b\\\xe2\x82\xac\xff\0\x1b]c\x07",
            b"\r0\r1\r2\r3\r4\r5\r6\r7\r8\r9\r\n\xf0\x9f\xa6\x80",
        ];
        Target::new(seeds).run(|output| {
            let text = readable(output);
            assert!(text.bytes().all(|byte| byte >= b' ' || b"\t\n\r".contains(&byte)));
            assert!(text.len() <= 5 * output.len());
            assert!(shown(&text, 9).0.len() <= 9);
        });
    }
}
