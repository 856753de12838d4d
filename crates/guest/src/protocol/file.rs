//! Relative paths start at the workspace. Nothing in a path is expanded, but see [`crate::names::locate`].

use serde::{Deserialize, Serialize};

/// The most text that one listing, search or window of lines holds.
pub const MAX_FOUND_BYTES: usize = 4 << 20;

/// The most items that one listing, search or window of lines holds.
pub const MAX_FOUND_ITEMS: usize = 100_000;

/// A file, folder or link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The last part of its path.
    pub name: String,
    pub kind: EntryKind,
    /// In bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// In milliseconds since 1970.
    pub modified_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    /// A pipe, socket or device.
    Other,
}

/// The results of a listing or a search, in order of name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found<T> {
    #[serde(deserialize_with = "super::bounded", bound(deserialize = "T: Deserialize<'de>"))]
    pub items: Vec<T>,
    /// Whether a limit of number, size or time left something out.
    pub truncated: bool,
    /// What a search skipped, and could hold more results.
    #[serde(deserialize_with = "super::bounded")]
    pub skipped: Vec<Skipped>,
}

/// The paths that a search skipped for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub reason: SkipReason,
    pub count: u64,
    /// The first few. A folder's ends in a slash.
    #[serde(deserialize_with = "super::bounded")]
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SkipReason {
    /// A binary file that matches.
    BinaryMatch,
    /// A folder that matches.
    FolderMatch,
    /// An ignored file whose name matches.
    IgnoredMatch,
    Unreadable,
    /// A large binary file, or one with a line too long to hold.
    TooLarge,
    /// The folder that a pattern starts with is not there.
    Missing,
    /// The glob matched no file.
    Filtered,
    /// An ignore rule covers it, and git does not track it.
    Ignored,
    /// A link to a folder, or to nothing.
    Link,
    /// Its text, if it has any, is compressed.
    Compressed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    /// The file's size.
    pub bytes: u64,
    /// False if a file was replaced.
    pub created: bool,
}

/// Makes a text file, or replaces the content of one and keeps its encoding and line ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Save {
    pub path: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    /// The file's size.
    pub bytes: u64,
    /// False if a file was replaced.
    pub created: bool,
    /// The encoding that was kept, unless it is UTF-8.
    pub encoding: Option<String>,
    /// Whether a byte order mark was kept.
    pub has_mark: bool,
    /// The line ends that were kept, unless both they and the text's are LF.
    pub line_ends: Option<String>,
}

/// Replaces text in a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub path: String,
    /// The text to find. Any line end matches any other.
    pub old: String,
    pub new: String,
    /// Replaces every match; otherwise there must be exactly one.
    pub all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edited {
    pub replacements: u64,
    /// The line of the first, counted from 1.
    pub line: u64,
}

/// Asks for some lines of a text file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLines {
    pub path: String,
    /// The first line, counted from 1.
    pub first: u64,
    pub limit: u32,
    /// The most text in all, though the first line is always given.
    pub max_bytes: u32,
    /// Longer lines are cut.
    pub max_line_bytes: u32,
}

/// Some lines of a file, decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lines {
    /// The lines from the first one asked for.
    #[serde(deserialize_with = "super::bounded")]
    pub lines: Vec<Line>,
    /// Whether the file goes on after them.
    pub more: bool,
    /// How many lines the file has, unless it goes on for too long to count.
    pub total: Option<u64>,
    /// The file's size in bytes.
    pub size: u64,
    /// Whether it is not text, in which case no lines are given.
    pub binary: bool,
    /// The file's encoding, unless it is UTF-8.
    pub encoding: Option<String>,
    /// Whether some bytes are not valid in its encoding.
    pub has_invalid_bytes: bool,
}

/// A line without its line end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub text: String,
    /// How many bytes were cut from its end.
    pub cut: u64,
}

/// Searches files for a regular expression, leaving out binary and ignored ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grep {
    /// In ripgrep's syntax; `(?i)` ignores case.
    pub pattern: String,
    /// A file or a folder; the workspace by default.
    pub path: Option<String>,
    /// Only files that match this, as in ripgrep's `--glob`.
    pub glob: Option<String>,
    pub limit: u32,
}

/// A line that matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    /// Relative to the workspace if it lies inside.
    pub path: String,
    /// Counted from 1.
    pub line: u64,
    /// The line, or the part of a long one around the match, with `…` for the rest.
    pub text: String,
    /// The file's encoding, unless it is UTF-8.
    pub encoding: Option<String>,
}

/// Finds files by name, leaving out ignored ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Glob {
    /// Such as `src/**/*.rs`. One without a slash matches at any depth.
    pub pattern: String,
    pub limit: u32,
}

/// A folder that a fork copies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    Workspace,
    /// The home folder, without what is mounted in it.
    Home,
    /// Any other, by its path.
    Folder(String),
}
