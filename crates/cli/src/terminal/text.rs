//! Makes text from models and sandboxes harmless to a terminal.

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{Line, Style, print_lines};
use crate::failure::Failure;

/// `text` without escape sequences, and without controls other than tabs and newlines.
pub(crate) fn plain(text: &str) -> String {
    Sanitizer::default().push(text)
}

/// `text` with all that a terminal would hide or obey spelt out, for what must be read exactly.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        // These reorder the text around them, or have no width.
        let is_invisible = matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
        if is_invisible || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Plain text on one line of at most `columns`, with `…` if it is cut.
pub(crate) fn fit(text: &str, columns: usize) -> String {
    let start = &text[..text.floor_char_boundary(columns.saturating_mul(16))];
    let (mut line, mut used) = (String::new(), 0);
    for cell in plain(start).trim_end().replace(char::is_whitespace, " ").graphemes(true) {
        used += cell.width();
        if used >= columns {
            return line + "…";
        }
        line += cell;
    }
    if start.len() < text.len() { line + "…" } else { line }
}

/// Prints aligned columns under their headings.
pub(crate) fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let rows = rows.map(|row| row.map(|cell| fit(&cell, 60)));
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or_default();
    let widths: [usize; N] = std::array::from_fn(width);
    let pad =
        |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.width());
    print_lines(rows.iter().enumerate().map(|(number, row)| {
        let line: String = row.iter().zip(widths).map(pad).collect();
        Line::new(if number == 0 { Style::DIM } else { Style::PLAIN }, line.trim_end())
    }))
}

/// Does what [`plain`] does to text that comes in pieces, which may split a sequence.
#[derive(Default)]
pub(crate) struct Sanitizer(State);

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    AfterReturn,
    Escape,
    /// In `ESC [`, until a final letter.
    Parameters,
    /// In a title, a link or the like, until its terminator.
    Payload,
}

impl Sanitizer {
    pub(crate) fn push(&mut self, piece: &str) -> String {
        let mut text = String::with_capacity(piece.len());
        for character in piece.chars() {
            self.0 = match (self.0, character) {
                (State::AfterReturn, '\n') => State::Text,
                (State::AfterReturn, '\r') => State::AfterReturn,
                // A sequence that is never finished must not swallow the lines after it.
                (_, '\n' | '\r') => {
                    text.push('\n');
                    if character == '\r' { State::AfterReturn } else { State::Text }
                }
                (_, '\x1b') => State::Escape,
                (State::Escape, '[') | (_, '\u{9b}') => State::Parameters,
                (State::Escape, ']' | 'P' | 'X' | '^' | '_') | (_, '\u{9d}') => State::Payload,
                (State::Escape, ' '..='/') | (State::Parameters, ' '..='?') => self.0,
                (State::Escape | State::Parameters, _) | (State::Payload, '\x07' | '\u{9c}') => {
                    State::Text
                }
                (State::Payload, _) => State::Payload,
                (State::Text | State::AfterReturn, _) => {
                    text.extend(Some(character).filter(|c| *c == '\t' || !c.is_control()));
                    State::Text
                }
            };
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_vanish_wherever_the_text_is_split() {
        let text = "a\x1b[1;31mb\x1b]52;c;aGk=\x07c\x1b]8;;x\x1b\\d\u{9b}2J\x1b(Be\x08\r\nf\rg\x1b]0;x\n\th界";
        for (at, _) in text.char_indices() {
            let mut sanitizer = Sanitizer::default();
            let cleaned = sanitizer.push(&text[..at]) + &sanitizer.push(&text[at..]);
            assert_eq!(cleaned, "abcde\nf\ng\n\th界");
        }
    }

    #[test]
    fn what_must_be_approved_hides_nothing() {
        assert_eq!(visible("rm x\r\x1b[2Kls \u{202e}é\n"), "rm x\\r\\u{1b}[2Kls \\u{202e}é\n");
    }

    #[test]
    fn a_line_is_cut_by_its_width() {
        assert_eq!(fit("界界界界", 6), "界界…");
        assert_eq!(fit(&"❤\u{fe0f}".repeat(5), 6), "❤\u{fe0f}❤\u{fe0f}…");
        assert_eq!(fit("a\nb\n", 6), "a b");
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn no_text_keeps_a_control_and_its_pieces_clean_up_alike() {
        let seeds =
            ["a\x1b[1;31mb\x1b]52;c;aGk=\x07界\x1bP\x1b\\\u{9b}2J\x1b(B\r\n\r\u{202e}❤\u{fe0f}\t"];
        outboard_fuzz::Target::new(seeds).run(|input| {
            let (text, mut sanitizer) = (String::from_utf8_lossy(input), Sanitizer::default());
            let cleaned = plain(&text);
            let piecemeal = text.split_inclusive(|_| true).map(|piece| sanitizer.push(piece));
            assert_eq!(piecemeal.collect::<String>(), cleaned);
            assert_eq!(plain(&cleaned), cleaned);
            for shown in [cleaned, visible(&text)] {
                assert!(!shown.contains(|it: char| it.is_control() && !"\n\t".contains(it)));
            }
            let columns = 1 + input.len() % 16;
            let line = fit(&text, columns);
            assert!(line.width() <= columns && !line.contains(char::is_control), "{line:?}");
        });
    }
}
