//! The message that is being typed, with the keys of Emacs and readline.
//!
//! A line editor such as reedline owns the screen and the thread while it reads, and lets go of both
//! between lines. It takes printed lines by polling, apart from its prompt, so text could not move from
//! the live rows into scrollback in one frame. This one only holds text, and is drawn with the rest.

use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::history::History;
use crate::terminal::{Line, Style, TAB, plain};

/// How much text on each side of the cursor is laid out. It fills any screen, however large a paste is.
const WINDOW_BYTES: usize = 16 << 10;
const MARGIN: usize = 2;

pub(super) struct Editor {
    pub history: History,
    text: String,
    cursor: usize,
    /// What Ctrl-Y puts back.
    killed: String,
}

impl Editor {
    pub(super) fn new(history: History) -> Self {
        Self { history, text: String::new(), cursor: 0, killed: String::new() }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn insert(&mut self, text: &str) {
        let text = plain(text);
        self.text.insert_str(self.cursor, &text);
        self.cursor += text.len();
    }

    pub(super) fn take(&mut self) -> String {
        self.history.rewind();
        self.cursor = 0;
        std::mem::take(&mut self.text)
    }

    /// Empties it, in a way that Ctrl-Y undoes.
    pub(super) fn discard(&mut self) {
        self.killed = self.take();
    }

    /// Acts on a key, and says whether it was the Enter that sends.
    pub(super) fn press(&mut self, key: KeyEvent) -> bool {
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Home, Left, Right, Up};
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        let (at, line) = (self.cursor, self.line_at(self.cursor));
        match (key.code, control, alt) {
            (Enter, ..) if self.text[..at].ends_with('\\') => {
                self.text.replace_range(at - 1..at, "\n")
            }
            (Enter, ..) if key.modifiers.is_empty() => return true,
            (Enter, ..) | (Char('j'), true, _) => self.insert("\n"),
            (Char(letter), false, false) => self.insert(letter.encode_utf8(&mut [0; 4])),
            (Left, false, false) | (Char('b'), true, _) => self.cursor = self.before(),
            (Right, false, false) | (Char('f'), true, _) => self.cursor = self.after(),
            (Left | Char('b'), ..) => self.cursor = self.word_start(),
            (Right | Char('f'), ..) => self.cursor = self.word_end(),
            (Home, ..) | (Char('a'), true, _) => self.cursor = line.start,
            (End, ..) | (Char('e'), true, _) => self.cursor = line.end,
            (Backspace, false, false) | (Char('h'), true, _) => {
                drop(self.remove(self.before()..at))
            }
            (Delete, ..) | (Char('d'), true, _) => drop(self.remove(at..self.after())),
            (Backspace, ..) => self.kill(self.word_start()..at),
            (Char('d'), ..) => self.kill(at..self.word_end()),
            (Char('w'), true, _) => {
                let kept =
                    self.text[..at].trim_end().trim_end_matches(|c: char| !c.is_whitespace());
                self.kill(kept.len()..at);
            }
            (Char('u'), true, _) => self.kill(line.start.min(self.before())..at),
            (Char('k'), true, _) => self.kill(at..line.end.max(self.after())),
            (Char('y'), true, _) => self.insert(&self.killed.clone()),
            (Up, ..) | (Char('p'), true, _) if line.start > 0 => self.go_to_line(line.start - 1),
            (Down, ..) | (Char('n'), true, _) if line.end < self.text.len() => {
                self.go_to_line(line.end + 1);
            }
            (Up, ..) | (Char('p'), true, _) => {
                self.recall(|history, now| history.older(now, false))
            }
            (Char('r'), true, _) => self.recall(|history, now| history.older(now, true)),
            (Down, ..) | (Char('n'), true, _) => self.recall(|history, _| history.newer()),
            _ => {}
        }
        false
    }

    /// At most `height` rows around the cursor, and its row and column among them.
    pub(super) fn rows(
        &self,
        prompt: &Line,
        columns: usize,
        height: usize,
    ) -> (Vec<Line>, (usize, usize)) {
        let start = self.text.floor_char_boundary(self.cursor.saturating_sub(WINDOW_BYTES));
        let end = self.text.floor_char_boundary(self.cursor + WINDOW_BYTES);
        let (mut rows, mut row, mut used) = (Vec::new(), String::new(), MARGIN);
        let mut cursor = None;
        for (at, cell) in self.text[start..end].grapheme_indices(true) {
            let cell = if cell == "\t" { &" ".repeat(TAB) } else { cell };
            if cell != "\n" && used + cell.width() > columns {
                rows.push(std::mem::take(&mut row));
                used = MARGIN;
            }
            if start + at >= self.cursor {
                cursor.get_or_insert((rows.len(), used));
            }
            if cell == "\n" {
                rows.push(std::mem::take(&mut row));
                used = MARGIN;
            } else {
                row += cell;
                used += cell.width();
            }
        }
        let (cursor_row, column) = cursor.unwrap_or((rows.len(), used));
        rows.push(row);
        let first = cursor_row.saturating_sub(height / 2).min(rows.len().saturating_sub(height));
        let shown = rows.iter().enumerate().skip(first).take(height).map(|(number, row)| {
            let hides_more =
                number == first || (number + 1 == first + height && number + 1 < rows.len());
            match number {
                0 => prompt.clone(),
                _ => Line::new(Style::DIM, if hides_more { "… " } else { "  " }),
            }
            .then(Style::PLAIN, row)
        });
        (shown.collect(), (cursor_row - first, column))
    }

    fn recall(&mut self, find: impl FnOnce(&mut History, &str) -> Option<String>) {
        if let Some(found) = find(&mut self.history, &self.text) {
            self.text = plain(&found);
            self.cursor = self.text.len();
        }
    }

    fn remove(&mut self, range: Range<usize>) -> String {
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.killed = self.remove(range);
        }
    }

    /// Moves to the line that holds `at`, and keeps the column.
    fn go_to_line(&mut self, at: usize) {
        let column = self.text[self.line_at(self.cursor).start..self.cursor].width();
        let (line, mut used) = (self.line_at(at), 0);
        let past = self.text[line.clone()].grapheme_indices(true).find(|(_, cell)| {
            used += cell.width();
            used > column
        });
        self.cursor = past.map_or(line.end, |(offset, _)| line.start + offset);
    }

    fn line_at(&self, at: usize) -> Range<usize> {
        let start = self.text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        start..self.text[at..].find('\n').map_or(self.text.len(), |newline| at + newline)
    }

    fn before(&self) -> usize {
        self.cursor - self.text[..self.cursor].graphemes(true).next_back().map_or(0, str::len)
    }

    fn after(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn word_start(&self) -> usize {
        self.text[..self.cursor].unicode_word_indices().next_back().map_or(0, |(at, _)| at)
    }

    fn word_end(&self) -> usize {
        let next = self.text[self.cursor..].unicode_word_indices().next();
        next.map_or(self.text.len(), |(at, word)| self.cursor + at + word.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn control(letter: char) -> KeyEvent {
        KeyEvent::new(KeyCode::Char(letter), KeyModifiers::CONTROL)
    }

    #[test]
    fn keys_act_on_whole_characters_words_and_lines() {
        let mut editor = Editor::new(History::default());
        editor.insert("界界 one\r\ntwo e\u{301}\x1b[2J");
        for (letter, wanted) in [
            ('h', "界界 one\ntwo |"),
            ('p', "界界| one\ntwo "),
            ('k', "界界|\ntwo "),
            ('b', "界|界\ntwo "),
            ('y', "界 one|界\ntwo "),
            ('w', "界 |界\ntwo "),
            ('n', "界 界\ntwo| "),
            ('u', "界 界\n| "),
        ] {
            editor.press(control(letter));
            let (before, after) = editor.text.split_at(editor.cursor);
            assert_eq!(format!("{before}|{after}"), wanted, "after Ctrl-{letter}");
        }
    }

    #[test]
    fn whatever_is_typed_the_rows_fit_and_hold_the_cursor() {
        let (mut editor, mut random) =
            (Editor::new(History::default()), fastrand::Rng::with_seed(1));
        for _ in 0..3000 {
            let piece = random.choice(["a", "word ", "界", "\u{301}", "👩‍👧", "\n", "\t", "\\"]);
            editor.insert(piece.unwrap());
            let modifier = random.choice([KeyModifiers::CONTROL, KeyModifiers::ALT]).unwrap();
            editor.press(KeyEvent::new(KeyCode::Char(random.lowercase()), modifier));
            if editor.text.len() > 200 {
                editor.take();
            }
            let (columns, height) = (random.usize(7..30), random.usize(1..6));
            let (rows, cursor) = editor.rows(&Line::new(Style::PLAIN, "> "), columns, height);
            assert!(cursor.0 < rows.len() && rows.len() <= height && cursor.1 <= columns);
            assert!(rows.iter().all(|row| row.width() <= columns), "{:?}", editor.text);
        }
    }
}
