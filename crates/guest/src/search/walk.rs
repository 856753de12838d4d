//! Walking a folder as git sees it.
//!
//! The walker in `ignore` needs a real disk, knows nothing of tracked files, and hangs on a pipe named `.gitignore`.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::FileSystem;
use super::ignores::Ignores;
use crate::protocol::{EntryKind, SkipReason};

pub(super) struct Item {
    pub path: PathBuf,
    /// For a link, that of its target if it has one.
    pub kind: EntryKind,
    /// Why it is not to be searched, or was not entered.
    pub skipped: Option<SkipReason>,
    /// 1 for what lies directly in the root.
    pub depth: usize,
}

/// What lies beneath `root`, in order of name, hidden files included. Only `root` may be a link or ignored.
pub(super) fn walk(
    files: &impl FileSystem,
    root: &Path,
    max_depth: usize,
    enters_git: bool,
) -> impl Iterator<Item = Item> {
    let start = Item { path: root.into(), kind: EntryKind::Directory, skipped: None, depth: 0 };
    let mut pending = vec![(start, Rc::new(Ignores::above(files, root)))];
    std::iter::from_fn(move || {
        let (mut item, outer) = pending.pop().filter(|_| !files.should_stop())?;
        if item.kind != EntryKind::Directory || item.skipped.is_some() || item.depth >= max_depth {
            return Some(item);
        }
        let mut entries = files.list(&item.path).unwrap_or_else(|error| {
            item.skipped = Some(match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => SkipReason::Missing,
                _ => SkipReason::Unreadable,
            });
            Vec::new()
        });
        entries.sort_unstable_by(|a, b| b.0.cmp(&a.0));
        let ignores = Rc::new(outer.within(files, &item.path));
        for (name, kind) in entries {
            let path = item.path.join(&name);
            if name == ".git" && !enters_git || matches!(path.to_str(), Some("/proc" | "/sys")) {
                continue;
            }
            let mut entry = Item { path, kind, skipped: None, depth: item.depth + 1 };
            if kind == EntryKind::Symlink {
                entry.kind = files.kind(&entry.path).unwrap_or(kind);
                let is_followed = matches!(entry.kind, EntryKind::File | EntryKind::Other);
                entry.skipped = (!is_followed).then_some(SkipReason::Link);
            }
            if ignores.leaves_out(files, &entry.path, kind == EntryKind::Directory) {
                entry.skipped = Some(SkipReason::Ignored);
            }
            pending.push((entry, ignores.clone()));
        }
        Some(item)
    })
    .filter(|item| item.depth > 0 || item.skipped.is_some())
}
