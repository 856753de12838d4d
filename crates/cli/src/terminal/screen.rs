//! An answer that streams on stdout and progress on stderr, which may share one terminal.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Line, Style, eprint_line, fit, write_stderr, write_stdout};
use crate::failure::Failure;

pub(crate) const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

/// Keeps whole lines, a half-written answer and the status line from overwriting each other.
#[derive(Default)]
pub(crate) struct Screen {
    is_mid_line: bool,
    frame: usize,
}

impl Screen {
    /// Adds sanitized text to the answer on stdout.
    pub(crate) fn answer(&mut self, text: &str) -> Result<(), Failure> {
        if text.is_empty() {
            return Ok(());
        }
        clear_status();
        self.is_mid_line = !text.ends_with('\n');
        write_stdout(text.as_bytes())
    }

    pub(crate) fn end_answer(&mut self) -> Result<(), Failure> {
        if self.is_mid_line { self.answer("\n") } else { Ok(()) }
    }

    /// Prints a line of progress on stderr.
    pub(crate) fn line(&mut self, line: &Line) {
        let _ = self.end_answer();
        eprint_line(line);
    }

    /// Shows `text` until anything else is printed, on a terminal that can erase it.
    pub(crate) fn status(&mut self, text: &str) {
        if self.is_mid_line || !Style::is_supported(&io::stderr()) {
            return;
        }
        self.frame = (self.frame + 1) % SPINNER.len();
        let text = fit(&format!("{} {text}", SPINNER[self.frame]), columns() - 1);
        write_stderr(&format!("\r{}\x1b[K", Style::DIM.on_stderr(&text)));
        HAS_STATUS.store(true, Relaxed);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.end_answer();
        clear_status();
    }
}

/// Shared, since a log line may come from any thread.
static HAS_STATUS: AtomicBool = AtomicBool::new(false);

pub(crate) fn clear_status() {
    if HAS_STATUS.swap(false, Relaxed) {
        write_stderr("\r\x1b[K");
    }
}

/// The width of the terminal, or 160 for a file.
pub(crate) fn columns() -> usize {
    let width = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
    if width == 0 { 160 } else { usize::from(width).max(20) }
}
