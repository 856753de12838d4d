//! Finding files by content and by name, whatever holds them.

mod glob;
mod grep;
mod ignores;
mod pattern;
mod walk;

use std::ffi::OsString;
use std::io::{self, Read, Seek};
use std::path::{Component, Path, PathBuf};

pub use glob::glob;
#[cfg(test)]
pub(crate) use grep::LineSearch;
pub use grep::grep;

use crate::names;
use crate::protocol::{EntryKind, Found, MAX_FOUND_BYTES, MAX_FOUND_ITEMS, SkipReason, Skipped};

/// How many skipped paths are named for each reason.
const NAMED_SKIPS: usize = 10;

/// The files of a sandbox.
pub trait FileSystem {
    /// Where relative paths start.
    fn workspace(&self) -> &Path;

    fn home(&self) -> &Path;

    /// See [`names::locate`].
    fn locate(&self, path: PathBuf) -> PathBuf;

    /// Follows links.
    fn kind(&self, path: &Path) -> io::Result<EntryKind>;

    /// In any order. Links are listed as links.
    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, EntryKind)>>;

    /// A regular file and its size. Anything else is refused without waiting on it.
    fn open(&self, path: &Path) -> io::Result<(impl Read + Seek, u64)>;

    /// Whether the search has run out of time, or its caller has gone.
    fn should_stop(&self) -> bool;
}

/// The absolute path at which a search starts. It has no `..`, so its ancestors are the folders that hold it.
fn search_root(files: &impl FileSystem, path: &str) -> PathBuf {
    let mut start = PathBuf::new();
    for part in files.workspace().join(path).components() {
        match part {
            Component::ParentDir => _ = start.pop(),
            part => start.push(part),
        }
    }
    files.locate(start)
}

/// A path as it appears in results.
fn display_path(files: &impl FileSystem, path: &Path, kind: EntryKind) -> String {
    let path = names::display(path.strip_prefix(files.workspace()).unwrap_or(path));
    match kind {
        EntryKind::Directory if path.is_empty() => "./".into(),
        EntryKind::Directory => format!("{path}/"),
        _ => path.into_owned(),
    }
}

/// Gathers items up to a limit of number and of size.
pub struct Results<T> {
    pub found: Found<T>,
    limit: usize,
    bytes: usize,
}

impl<T> Results<T> {
    pub fn new(limit: u32) -> Self {
        let found = Found { items: Vec::new(), truncated: false, skipped: Vec::new() };
        Self { found, limit: (limit as usize).min(MAX_FOUND_ITEMS), bytes: 0 }
    }

    /// False once a limit has been reached.
    pub fn add(&mut self, bytes: usize, item: T) -> bool {
        self.bytes += bytes;
        self.found.truncated = self.found.items.len() == self.limit || self.bytes > MAX_FOUND_BYTES;
        self.found.items.extend((!self.found.truncated).then_some(item));
        !self.found.truncated
    }

    fn skip(&mut self, reason: SkipReason, path: String) {
        let all = &mut self.found.skipped;
        let at = all.binary_search_by_key(&reason, |it| it.reason).unwrap_or_else(|at| {
            all.insert(at, Skipped { reason, count: 0, paths: Vec::new() });
            at
        });
        let skipped = &mut all[at];
        skipped.count += 1;
        skipped.paths.push(path);
        // Folders hold the most, and those near the top are the likeliest to matter.
        skipped.paths.sort_by_key(|path| {
            (path.trim_end_matches('/').matches('/').count(), !path.ends_with('/'))
        });
        skipped.paths.truncate(NAMED_SKIPS);
    }

    fn finish(mut self, files: &impl FileSystem) -> Found<T> {
        self.found.truncated |= files.should_stop();
        self.found
    }
}
