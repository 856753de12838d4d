//! What file operations return.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// A file, folder or link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Entry {
    /// The last part of its path.
    pub name: String,
    /// What it is.
    pub kind: EntryKind,
    /// In bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When it was last written.
    #[cfg_attr(feature = "schema", schemars(with = "String", extend("format" = "date-time")))]
    #[serde(with = "super::time")]
    pub modified: SystemTime,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A pipe, socket or device.
    #[serde(other)]
    Other,
}

/// The results of a listing or a search, in order of name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Found<T> {
    /// What was found.
    pub items: Vec<T>,
    /// Whether a limit of number, size or time left something out.
    pub truncated: bool,
    /// What a search skipped, and could hold more results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
}

/// The result of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Written {
    /// The file's size.
    pub bytes: u64,
    /// False if a file was replaced.
    pub created: bool,
}

/// The paths that a search skipped for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Skipped {
    /// Why.
    pub reason: SkipReason,
    /// How many there are.
    pub count: u64,
    /// Up to ten of them. A folder's ends in a slash.
    pub paths: Vec<String>,
}

/// Why a search skipped a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// A binary file that matches. Searching it by name gives its lines.
    BinaryMatch,
    /// A folder whose name matches.
    FolderMatch,
    /// An ignored file whose name matches.
    IgnoredMatch,
    /// It could not be read.
    Unreadable,
    /// A binary file of over 8 MiB, or a file with a line of over 32 MiB.
    TooLarge,
    /// The folder that the pattern starts with is not there.
    Missing,
    /// No file in this folder matches the search's `glob`.
    Filtered,
    /// An ignore rule covers it, and git does not track it.
    Ignored,
    /// A link to a folder, or to nothing.
    Link,
    /// A PDF or an archive, whose text is compressed.
    Compressed,
    /// A value from a later release, read by a client. It is never sent.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}
