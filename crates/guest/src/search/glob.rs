use std::path::Path;

use super::pattern::{Pattern, names_git, split_folder};
use super::walk::{Item, walk};
use super::{FileSystem, Results, display_path, search_root};
use crate::protocol::{EntryKind, Fault, Found, Glob, SkipReason};

/// Finds the files whose paths match.
pub fn glob(files: &impl FileSystem, request: &Glob) -> Result<Found<String>, Fault> {
    // The workspace's own path is no pattern, whatever it holds.
    let workspace = format!("{}/", files.workspace().display());
    let pattern = match request.pattern.strip_prefix(&workspace) {
        Some(relative) => format!("./{relative}"),
        None => request.pattern.clone(),
    };
    // The walk starts at the folder that the pattern spells out, even an ignored one or one outside the workspace.
    let (folder, rest) = split_folder(&pattern);
    let rest = match rest {
        "" | "." => "**".to_owned(),
        _ if rest.ends_with('/') => format!("{rest}**"),
        _ if pattern.contains('/') => rest.to_owned(),
        _ => format!("**/{rest}"),
    };
    let (root, glob) = (search_root(files, folder), Pattern::new("pattern", &rest)?);
    let max_depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };

    let mut results = Results::new(request.limit);
    for Item { path, kind, skipped, depth } in walk(files, &root, max_depth, names_git(&rest)) {
        let matches = depth > 0 && glob.matches(path.strip_prefix(&root).unwrap_or(Path::new("")));
        let is_folder = kind == EntryKind::Directory;
        let name = || display_path(files, &path, kind);
        match skipped {
            Some(reason) if is_folder && depth < max_depth => results.skip(reason, name()),
            Some(SkipReason::Ignored) if matches && !is_folder => {
                results.skip(SkipReason::IgnoredMatch, name());
                continue;
            }
            _ => {}
        }
        if matches && is_folder && skipped != Some(SkipReason::Link) {
            // With `**` at the end, its files are listed.
            if !rest.ends_with("**") {
                results.skip(SkipReason::FolderMatch, name());
            }
        } else if matches {
            let path = display_path(files, &path, EntryKind::File);
            if !results.add(path.len(), path) {
                break;
            }
        }
    }
    Ok(results.finish(files))
}
