//! The rules for `dir` and `mounts`, which hold for every kind that shows the host's folders.

pub(crate) mod git;

use std::path::{Path, PathBuf};

use super::Site;
use crate::{Error, Result, config::Resolved};

/// The real paths of what no sandbox may see, whether or not they exist yet.
pub(super) fn hidden(site: &Site) -> Vec<PathBuf> {
    let real = |path: &PathBuf| {
        path.ancestors().find_map(|above| {
            let rest = path.strip_prefix(above).ok()?;
            Some(above.canonicalize().ok()?.join(rest).components().collect())
        })
    };
    site.hidden.iter().chain([&site.data_dir]).filter_map(real).collect()
}

/// Refuses folders that are gone, that are git's own data, or that would give away Outboard's data or settings.
pub(crate) fn check(site: &Site, settings: &Resolved) -> Result<()> {
    let hidden = hidden(site);
    let sandboxes = site.data_dir.join("sandboxes").canonicalize();
    let dir = settings.dir.iter().map(|dir| ("dir", dir));
    for (setting, path) in dir.chain(settings.mounts.iter().map(|mount| ("mounts", &mount.from))) {
        let refuse = |why: &str| Err(refusal(setting, path, why));
        match path.canonicalize() {
            Err(error) => return refuse(&format!("{error}; put it back, or name another folder")),
            // It was real when it was stored, so a sandbox in a folder above may have swapped it.
            Ok(real) if real != *path => {
                return refuse("it has become a link; name the folder itself");
            }
            Ok(_) => {}
        }
        if sandboxes.as_ref().is_ok_and(|sandboxes| path.starts_with(sandboxes)) {
            return refuse("it belongs to another sandbox; name another folder");
        }
        // In a read-only folder they can be covered. In `dir` the cover could be moved away.
        if setting == "dir" || hidden.contains(path) {
            refuse_if_hiding(setting, path, &hidden)?;
        }
    }
    settings.dir.as_deref().map_or(Ok(()), git::refuse_git_dir)
}

pub(super) fn refuse_if_hiding(setting: &str, path: &Path, hidden: &[PathBuf]) -> Result<()> {
    let Some(hidden) = hidden.iter().find(|hidden| hidden.starts_with(path)) else { return Ok(()) };
    let why = format!(
        "it contains {}, which holds Outboard's data or settings; name a project's own folder, or \
         keep those elsewhere (OUTBOARD_DATA_DIR, --config)",
        hidden.display()
    );
    Err(refusal(setting, path, &why))
}

pub(super) fn refusal(setting: &str, path: &Path, why: &str) -> Error {
    Error::Invalid(format!("cannot use {} in `{setting}`: {why}", path.display()))
}
