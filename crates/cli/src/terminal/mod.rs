//! Writing to stdout and stderr: no panic on a closed pipe, and no escape sequence from outside.

pub(crate) mod format;
mod line;
mod raw;
mod screen;
mod style;
mod text;

use std::io::{self, Write};

use serde::Serialize;

pub(crate) use self::line::{Line, TAB};
pub(crate) use self::raw::{RawMode, restore};
pub(crate) use self::screen::{SPINNER, Screen, clear_status, columns};
pub(crate) use self::style::Style;
pub(crate) use self::text::{Sanitizer, fit, plain, print_table, visible};
use crate::failure::Failure;

/// Prints a command's result on stdout: `value` as JSON, or else `text` and a newline.
pub(crate) fn show(as_json: bool, value: &impl Serialize, text: &str) -> Result<(), Failure> {
    if as_json { print_json(value) } else { print(text) }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    write_stdout(json_line(value)?.as_bytes())
}

pub(crate) fn print_lines(lines: impl IntoIterator<Item = Line>) -> Result<(), Failure> {
    let text: String = lines.into_iter().map(|line| line.render(Style::on_stdout)).collect();
    write_stdout(text.as_bytes())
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

/// Prints a line on stderr, in place of the status line.
pub(crate) fn eprint_line(line: &Line) {
    clear_status();
    write_stderr(&line.render(Style::on_stderr));
}

pub(crate) fn note(text: &str) {
    eprint_line(&Line::note(text));
}

pub(crate) fn warn(text: &str) {
    eprint_line(&Line::warning(text));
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
        if !raw::capture_log(&text) {
            clear_status();
            write_stderr(&text);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
