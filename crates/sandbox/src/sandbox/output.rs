use std::{fmt, ops::Deref, sync::OnceLock, time::Duration};

use outboard_guest::protocol::{self, ExitReason, Outcome};

use crate::{Error, Result, config::Resolved};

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
    /// Whether it was [interrupted](crate::Sandbox::interrupt).
    pub interrupted: bool,
    /// How long it ran.
    pub elapsed: Duration,
    /// What its output may not explain: caps that struck, hosts that the proxy refused, and git's limits in a `dir`.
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
    pub(super) fn new(outcome: Outcome, settings: &Resolved) -> Self {
        let cap = |cap: Option<u32>| cap.map(|cap| format!(" (now {cap})")).unwrap_or_default();
        let mut notes = Vec::new();
        if outcome.caps.memory {
            notes.push(format!(
                "a process was killed for want of memory; raise `memory_mb`{}",
                cap(settings.memory_mb)
            ));
        }
        if outcome.caps.pids && settings.kind == crate::Kind::Kubernetes {
            notes.push(
                "a process or thread could not be started; raise the kubelet's `podPidsLimit`"
                    .into(),
            );
        } else if outcome.caps.pids {
            notes.push(format!(
                "a process or thread could not be started; raise `pids`{}",
                cap(settings.pids)
            ));
        }
        notes.extend(outcome.disk_limit.map(protocol::DiskLimit::advice));
        notes.extend(outcome.refusals);
        Self {
            stdout: Captured::from_guest(outcome.stdout),
            stderr: Captured::from_guest(outcome.stderr),
            exit_code: outcome.exit_code,
            timed_out: outcome.ending == ExitReason::TimedOut,
            interrupted: outcome.ending == ExitReason::Interrupted,
            elapsed: Duration::from_millis(outcome.elapsed_ms),
            notes,
        }
    }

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
        Err(Error::CommandFailed {
            exit_code: self.exit_code,
            message: format!("the command {}", self.describe()),
        })
    }

    /// How it failed, as the rest of a sentence.
    pub(crate) fn describe(&self) -> String {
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
    fn from_guest(protocol::Captured { head, tail, dropped, spill }: protocol::Captured) -> Self {
        let spill =
            spill.map(|protocol::Spill { path, bytes, complete }| Spill { path, bytes, complete });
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

    /// Where the whole output is, if bytes were left out and [a file was asked for](super::Exec::spill).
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

impl Channel {
    pub(super) fn from_guest(channel: protocol::Channel) -> Self {
        match channel {
            protocol::Channel::Stdout => Self::Stdout,
            protocol::Channel::Stderr => Self::Stderr,
        }
    }
}
