//! What file operations return, converted from the guest's messages, which may change while these may not.

use std::time::{Duration, SystemTime};

use outboard_guest::protocol;

use crate::{Entry, EntryKind, Found, SkipReason, Skipped, Written};

/// A line that matched a search.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// Relative to the workspace if it lies inside.
    pub path: String,
    /// Counted from 1.
    pub line: u64,
    /// The line, or the part of a long one around the match.
    pub text: String,
    /// The file's encoding, such as `Shift_JIS`, unless it is UTF-8.
    pub encoding: Option<String>,
}

/// The result of [`save_text`](super::Sandbox::save_text).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The file's size.
    pub bytes: u64,
    /// False if a file was replaced.
    pub created: bool,
    /// The encoding that was kept, unless it is UTF-8.
    pub encoding: Option<String>,
    /// Whether a byte order mark was kept.
    pub has_mark: bool,
    /// The line ends that were kept: `CRLF`, `CR`, `mixed`, or `LF` if the text had others.
    pub line_ends: Option<String>,
}

/// The result of an edit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edited {
    /// How many matches were replaced.
    pub replacements: u64,
    /// The line of the first, counted from 1.
    pub line: u64,
}

/// Which lines of a file to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct LineRange {
    first: u64,
    limit: u32,
    max_bytes: u32,
    max_line_bytes: u32,
}

/// Some lines of a file, decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lines {
    /// The lines from the first one asked for.
    pub lines: Vec<Line>,
    /// Whether the file goes on after them.
    pub more: bool,
    /// How many lines the file has, unless it is too long to count.
    pub total: Option<u64>,
    /// The file's size in bytes.
    pub size: u64,
    /// Whether it is not text, in which case no lines are given.
    pub binary: bool,
    /// The file's encoding, such as `Shift_JIS`, unless it is UTF-8.
    pub encoding: Option<String>,
    /// Whether some bytes are not valid in its encoding. In UTF-8 they are read as Windows-1252, and otherwise as `�`.
    pub has_invalid_bytes: bool,
}

/// A line without its line end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// Its text.
    pub text: String,
    /// How many bytes were cut from its end.
    pub cut: u64,
}

impl LineRange {
    /// Up to `limit` lines from line `first`, counted from 1.
    pub fn new(first: u64, limit: u32) -> Self {
        Self { first, limit, max_bytes: 1 << 20, max_line_bytes: 64 << 10 }
    }

    /// Stops before the text exceeds this size. Default: 1 MiB.
    pub fn max_bytes(self, max_bytes: u32) -> Self {
        Self { max_bytes, ..self }
    }

    /// Cuts longer lines. Default: 64 KiB.
    pub fn max_line_bytes(self, max_line_bytes: u32) -> Self {
        Self { max_line_bytes, ..self }
    }

    pub(super) fn of(self, path: &str) -> protocol::ReadLines {
        let Self { first, limit, max_bytes, max_line_bytes } = self;
        protocol::ReadLines { path: path.to_owned(), first, limit, max_bytes, max_line_bytes }
    }
}

impl Match {
    pub(super) fn from_guest(it: protocol::Match) -> Self {
        Self { path: it.path, line: it.line, text: it.text, encoding: it.encoding }
    }
}

impl Saved {
    pub(super) fn from_guest(saved: protocol::Saved) -> Self {
        let protocol::Saved { bytes, created, encoding, has_mark, line_ends } = saved;
        Self { bytes, created, encoding, has_mark, line_ends }
    }
}

impl Edited {
    pub(super) fn from_guest(protocol::Edited { replacements, line }: protocol::Edited) -> Self {
        Self { replacements, line }
    }
}

impl Lines {
    pub(super) fn from_guest(it: protocol::Lines) -> Self {
        let protocol::Lines { lines, more, total, size, binary, encoding, has_invalid_bytes } = it;
        let lines = lines.into_iter().map(|it| Line { text: it.text, cut: it.cut }).collect();
        Self { lines, more, total, size, binary, encoding, has_invalid_bytes }
    }
}

pub(super) fn entry(it: protocol::Entry) -> Entry {
    let kind = match it.kind {
        protocol::EntryKind::File => EntryKind::File,
        protocol::EntryKind::Directory => EntryKind::Directory,
        protocol::EntryKind::Symlink => EntryKind::Symlink,
        protocol::EntryKind::Other => EntryKind::Other,
    };
    // A time that RFC 3339 cannot express would make the entry fail to serialize.
    let modified = jiff::Timestamp::from_millisecond(it.modified_ms.max(0)).unwrap_or_default();
    let modified = Duration::from_millis(modified.as_millisecond().unsigned_abs());
    Entry::new(it.name, kind, it.size, it.mode, SystemTime::UNIX_EPOCH + modified)
}

pub(super) fn written(protocol::Written { bytes, created }: protocol::Written) -> Written {
    Written::new(bytes, created)
}

pub(super) fn found<G, T>(found: protocol::Found<G>, convert: fn(G) -> T) -> Found<T> {
    let items = found.items.into_iter().map(convert).collect();
    Found::new(items, found.truncated, found.skipped.into_iter().map(skipped).collect())
}

fn skipped(protocol::Skipped { reason, count, paths }: protocol::Skipped) -> Skipped {
    let reason = match reason {
        protocol::SkipReason::BinaryMatch => SkipReason::BinaryMatch,
        protocol::SkipReason::FolderMatch => SkipReason::FolderMatch,
        protocol::SkipReason::IgnoredMatch => SkipReason::IgnoredMatch,
        protocol::SkipReason::Unreadable => SkipReason::Unreadable,
        protocol::SkipReason::TooLarge => SkipReason::TooLarge,
        protocol::SkipReason::Missing => SkipReason::Missing,
        protocol::SkipReason::Filtered => SkipReason::Filtered,
        protocol::SkipReason::Ignored => SkipReason::Ignored,
        protocol::SkipReason::Link => SkipReason::Link,
        protocol::SkipReason::Compressed => SkipReason::Compressed,
    };
    Skipped::new(reason, count, paths)
}
