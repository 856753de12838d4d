use std::{borrow::Cow, fmt, ops::Deref, sync::OnceLock, time::Duration};

use super::{Error, Result};

/// How much output an error quotes.
const QUOTED_BYTES: usize = 2000;

/// What a command wrote, and how it ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExecOutput {
    /// Its standard output, and its standard error too if they were merged.
    pub stdout: Captured,
    /// Its standard error.
    pub stderr: Captured,
    /// As a shell reports it: 128 plus the number of a fatal signal.
    pub exit_code: i32,
    /// Whether it was stopped by its timeout.
    pub timed_out: bool,
    /// Whether it was interrupted.
    pub interrupted: bool,
    /// How long it ran.
    pub elapsed: Duration,
    /// What its output may not explain: caps that were hit, hosts that the proxy refused, and git's limits in a `dir`.
    pub notes: Vec<String>,
}

/// One output of a command: all of it, or its start and its end.
///
/// It reads as a `str`, with invalid bytes replaced and a line that says how much was left out.
#[derive(Clone)]
pub struct Captured {
    head: Vec<u8>,
    tail: Vec<u8>,
    dropped: u64,
    spill: Option<Spill>,
    text: OnceLock<String>,
}

/// A file in the sandbox that holds a long output from its start. It lasts until the sandbox sleeps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spill {
    /// Its absolute path.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// False if the output outgrew the file too.
    pub complete: bool,
}

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Channel {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl ExecOutput {
    /// Whether it ended by itself, with exit code 0.
    pub fn success(&self) -> bool {
        self.exit_code == 0 && !self.timed_out && !self.interrupted
    }

    /// Whether any output was left out.
    pub fn truncated(&self) -> bool {
        self.stdout.dropped > 0 || self.stderr.dropped > 0
    }

    /// Turns anything but success into [`Error::CommandFailed`], which quotes the end of the output.
    pub fn check(self) -> Result<Self> {
        if self.success() {
            return Ok(self);
        }
        let message = format!("the command {}", self.describe());
        Err(Error::CommandFailed { exit_code: self.exit_code, message })
    }

    /// How it failed, as the rest of a sentence.
    #[doc(hidden)]
    pub fn describe(&self) -> String {
        let mut text = match (self.timed_out, self.interrupted) {
            (true, _) => format!("timed out after {:.1?}", self.elapsed),
            (_, true) => "was interrupted".to_owned(),
            _ => format!("failed with exit code {}", self.exit_code),
        };
        text.extend(self.notes.iter().flat_map(|note| ["; ", note]));
        let output =
            if self.stderr.trim().is_empty() { self.stdout.trim() } else { self.stderr.trim() };
        if !output.is_empty() {
            text.push_str(":\n");
            // Errors get printed, and a sandbox's escape sequences must not reach a terminal.
            let end =
                &output[output.ceil_char_boundary(output.len().saturating_sub(QUOTED_BYTES))..];
            text.extend(end.chars().filter(|&c| !c.is_control() || c == '\n' || c == '\t'));
        }
        text
    }
}

impl Captured {
    #[doc(hidden)]
    pub fn new(head: Vec<u8>, tail: Vec<u8>, dropped: u64, spill: Option<Spill>) -> Self {
        Self { head, tail, dropped, spill, text: OnceLock::new() }
    }

    /// The bytes before those that were left out; all of them, if none were.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// The bytes after those that were left out.
    pub fn tail(&self) -> &[u8] {
        &self.tail
    }

    /// How many bytes were left out.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Where the whole output is, if bytes were left out and a file was asked for.
    pub fn spill(&self) -> Option<&Spill> {
        self.spill.as_ref()
    }

    /// The bytes that were kept, as they were written.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.head.append(&mut self.tail);
        self.head
    }
}

impl Deref for Captured {
    type Target = str;

    fn deref(&self) -> &str {
        self.text.get_or_init(|| {
            let (head, tail) =
                (String::from_utf8_lossy(&self.head), String::from_utf8_lossy(&self.tail));
            match self.dropped {
                0 => format!("{head}{tail}"),
                dropped => format!("{head}\n[{dropped} bytes left out]\n{tail}"),
            }
        })
    }
}

impl fmt::Display for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl<T: AsRef<str>> PartialEq<T> for Captured {
    fn eq(&self, text: &T) -> bool {
        **self == *text.as_ref()
    }
}

/// Part of a process's output: stdout and stderr, in the order written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessOutput {
    /// The offset of the first byte. It is past the one asked for if older output has been dropped.
    pub offset: u64,
    /// The output.
    pub bytes: Vec<u8>,
    /// How much the process has written in all.
    pub total: u64,
    /// Whether it still runs.
    pub running: bool,
    /// `None` while it runs, and if the sandbox stopped before the code was known.
    pub exit_code: Option<i32>,
}

impl ProcessOutput {
    /// The output, with invalid bytes replaced.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    /// The offset to ask for next.
    pub fn next_offset(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }
}
