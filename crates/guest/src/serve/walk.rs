//! Walking a folder as git sees it.
//!
//! The walker in `ignore` opens ignore files without looking at what they are, so a pipe of that name would hang it.

use std::fs::{self, FileType};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::files;
use super::worker::Patience;

/// From the weakest to the strongest.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// Everything but folders, in order of name, hidden files included, with whether it is a regular file.
/// Only `root` may be a link or ignored.
pub(super) fn walk(
    root: &Path,
    depth: Option<usize>,
    patience: &Patience,
) -> impl Iterator<Item = (PathBuf, bool)> {
    let root: PathBuf = root.components().collect();
    let above: Vec<_> = root.ancestors().skip(1).collect();
    let rules = above.into_iter().rev().fold(Vec::new(), |rules, folder| rules_in(folder, &rules));
    let start = fs::metadata(&root).map(|metadata| (root, metadata.file_type(), 0, Rc::new(rules)));
    let mut pending: Vec<(PathBuf, FileType, usize, Rc<Rules>)> = start.into_iter().collect();
    std::iter::from_fn(move || {
        loop {
            let (path, kind, level, rules) = pending.pop().filter(|_| !patience.is_over())?;
            if !kind.is_dir() {
                return Some((path, kind.is_file()));
            }
            if depth.is_some_and(|depth| level >= depth) {
                continue;
            }
            let (rules, first) = (Rc::new(rules_in(&path, &rules)), pending.len());
            for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
                if !is_left_out(&path, kind, &rules) {
                    pending.push((path, kind, level + 1, rules.clone()));
                }
            }
            pending[first..].sort_unstable_by(|a, b| b.0.as_os_str().cmp(a.0.as_os_str()));
        }
    })
}

/// The outermost folder's come first.
type Rules = Vec<Rc<Gitignore>>;

fn rules_in(folder: &Path, outer: &Rules) -> Rules {
    let mut builder = GitignoreBuilder::new(folder);
    for (file, _) in IGNORE_FILES.iter().filter_map(|name| files::open(&folder.join(name)).ok()) {
        let mut bytes = Vec::new();
        let _ = file.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes);
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            let _ = builder.add_line(None, line);
        }
    }
    // A repository does not inherit the rules of one around it.
    let mut rules = if folder.join(".git").exists() { Vec::new() } else { outer.clone() };
    rules.extend(builder.build().ok().filter(|own| !own.is_empty()).map(Rc::new));
    rules
}

fn is_left_out(path: &Path, kind: FileType, rules: &Rules) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.matched(path, kind.is_dir()));
    path.ends_with(".git")
        || matches!(path.to_str(), Some("/proc" | "/sys"))
        || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}
