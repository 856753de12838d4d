//! Writing to stdout and stderr: no panic on a closed pipe, and no foreign escape sequence.

pub(crate) mod figures;
mod line;
mod raw;
mod screen;
mod style;
mod text;

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

pub(crate) use self::line::{Line, TAB};
pub(crate) use self::raw::{RawMode, restore};
pub(crate) use self::screen::{SPINNER, Screen, clear_status, columns};
pub(crate) use self::style::Style;
pub(crate) use self::text::{Cleaner, fit, plain, table, visible, wrap};
use crate::failure::Failure;

/// A command's result, which is shown either as text or as JSON.
pub(crate) trait Report: Serialize {
    /// Whole lines. Whatever came from outside has been through [`plain`].
    fn text(&self) -> String;
}

pub(crate) fn show(report: &impl Report, as_json: bool) -> Result<(), Failure> {
    write_stdout(if as_json { json_line(report)? } else { report.text() }.as_bytes())
}

/// Prints a line on stdout.
pub(crate) fn print(line: &str) -> Result<(), Failure> {
    write_stdout(format!("{}\n", plain(line)).as_bytes())
}

/// Writes the bytes as they are. A reader that has gone, as `head` does, ends the command quietly.
pub(crate) fn write_stdout(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Failure::silent(0),
        _ => Failure::failed(format!("cannot write to stdout: {cause}")),
    })
}

/// Writes the text as it is. There is nowhere to report a failure.
pub(crate) fn write_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Says on stderr something that the user should know, whatever the format of the output.
pub(crate) fn warn(text: &str) {
    Screen::default().line(&Line::new(Style::WARN, &format!("! {text}")));
}

/// Moves on from a line of the terminal that a question or a status has left open.
pub(crate) fn leave_line() {
    if io::stderr().is_terminal() {
        write_stderr("\n");
    }
}

/// One line of JSON. The controls that JSON lets through are escaped as well, since terminals obey them.
pub(crate) fn json_line(value: &impl Serialize) -> Result<String, Failure> {
    let json = serde_json::to_string(value).map_err(Failure::failed)?;
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if character.is_control() {
            line.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            line.push(character);
        }
    }
    Ok(line + "\n")
}

/// Stderr for logs, whose fields may quote a sandbox.
pub(crate) struct PlainStderr;

impl Write for PlainStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = plain(&String::from_utf8_lossy(bytes));
        if !raw::divert(&text) {
            clear_status();
            write_stderr(&text);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
