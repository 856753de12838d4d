//! Draws the chat: finished lines go into ordinary scrollback, and the rows beneath them are redrawn.

use std::io;

use crate::failure::Failure;
use crate::terminal::{Line, Style, write_stdout};

/// The terminal shows the frame whole, and the cursor only once it is in place.
const BEGIN_FRAME: &str = "\x1b[?2026h\x1b[?25l";
const END_FRAME: &str = "\x1b[?7h\x1b[?25h\x1b[?2026l";
/// Clears from this row down. From its second column, since tmux takes a clear that starts in the
/// top corner for a new screen, and keeps the old one in its history.
const CLEAR: &str = "\x1b[K\x1b[C\x1b[J\r";
/// A terminal that takes an emoji to be wider than we do must not add a row that we do not know of.
const NO_WRAP: &str = "\x1b[?7l";

#[derive(Clone, Copy)]
pub(super) struct Size {
    /// One less than the terminal has, which leaves a column for the cursor.
    pub columns: usize,
    pub rows: usize,
}

impl Size {
    pub(super) fn now() -> Self {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let size = size.map(|size| (usize::from(size.ws_col), usize::from(size.ws_row)));
        let (columns, rows) = size.filter(|size| size.0 > 0 && size.1 > 0).unwrap_or((80, 24));
        Self { columns: columns.max(8) - 1, rows: rows.max(3) - 1 }
    }
}

/// What is redrawn. The rows of `input` fit the width, and the others are made to.
#[derive(Default)]
pub(super) struct Frame {
    pub above: Vec<Line>,
    pub input: Vec<Line>,
    /// Row and column, in `input`.
    pub cursor: (usize, usize),
    pub below: Vec<Line>,
}

#[derive(Default)]
pub(super) struct Renderer {
    /// The widths of the rows above the cursor, and its column.
    widths: Vec<usize>,
    column: usize,
}

impl Renderer {
    pub(super) fn draw(
        &mut self,
        finished: &[Line],
        frame: Frame,
        size: Size,
    ) -> Result<(), Failure> {
        let Frame { above, input, cursor, below } = frame;
        let fitted = |lines: &[Line]| -> Vec<Line> {
            lines.iter().flat_map(|line| line.rows(size.columns)).collect()
        };
        // Rows that have scrolled off cannot be taken back, so the frame must fit the screen.
        let mut below = fitted(&below);
        below.truncate(size.rows.saturating_sub(input.len()));
        let free_rows = size.rows.saturating_sub(input.len() + below.len());
        let mut rows = fitted(&above[above.len().saturating_sub(free_rows)..]);
        rows.drain(..rows.len().saturating_sub(free_rows));
        let cursor_row = rows.len() + cursor.0;
        rows.extend(input.into_iter().chain(below));

        let mut text = format!("{BEGIN_FRAME}\r{}{CLEAR}", move_cursor(self.rows_above(size), 'A'));
        text.extend(finished.iter().map(raw_line));
        text += NO_WRAP;
        let live: String = rows.iter().map(raw_line).collect();
        text += live.strip_suffix("\r\n").unwrap_or_default();
        let up = rows.len().saturating_sub(cursor_row + 1);
        text += &format!("\r{}{}{END_FRAME}", move_cursor(up, 'A'), move_cursor(cursor.1, 'C'));
        self.widths = rows.iter().take(cursor_row).map(Line::width).collect();
        self.column = cursor.1;
        write_stdout(text.as_bytes())
    }

    /// Starts again at the top of an empty screen.
    pub(super) fn clear(&mut self) -> Result<(), Failure> {
        *self = Self::default();
        write_stdout(b"\x1b[H\x1b[2J")
    }

    /// A terminal that has been made narrower has rewrapped the rows that it was showing.
    fn rows_above(&self, size: Size) -> usize {
        let columns = size.columns + 1;
        let above: usize = self.widths.iter().map(|width| width.div_ceil(columns).max(1)).sum();
        above + self.column / columns
    }
}

fn raw_line(line: &Line) -> String {
    line.render(Style::on_stdout).replace('\n', "\r\n")
}

/// A terminal treats a move by 0 as a move by 1.
fn move_cursor(count: usize, direction: char) -> String {
    if count == 0 { String::new() } else { format!("\x1b[{count}{direction}") }
}
