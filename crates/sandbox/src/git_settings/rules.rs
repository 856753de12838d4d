//! Reads the user's files of ignore rules and attributes.
//!
//! Their content goes into the sandbox, so an agent must not get to choose which file that is.

use std::fs;
use std::path::{Path, PathBuf};

use outboard_driver::host::leads_through;

use super::host_git::{Entry, HostGit, Scope};
use crate::host_folders::read_untrusted;

const MAX_BYTES: usize = 1 << 20;
/// A path that an agent could have chosen is followed only to a file with one of these in its name.
const NAMES: [&str; 3] = ["ignore", "exclude", "attributes"];

pub(super) fn named_by(git: &HostGit, entry: &Entry, problems: &mut Vec<String>) -> Vec<u8> {
    let is_users_choice = entry.scope != Scope::Repository && !touches(&entry.origin, git.dir);
    read(git, &git.dir.join(git.expand(&entry.value)), is_users_choice, problems)
}

pub(super) fn by_default(git: &HostGit, name: &str, problems: &mut Vec<String>) -> Vec<u8> {
    let folder = git.context.variable("XDG_CONFIG_HOME").map(PathBuf::from);
    let folder = folder.or_else(|| Some(git.home()?.join(".config")));
    folder.map(|it| read(git, &it.join("git").join(name), true, problems)).unwrap_or_default()
}

/// The system's attributes, which the user's follow. There are no such ignore rules.
pub(super) fn of_system(git: &HostGit, name: &str) -> Vec<u8> {
    let applies = name == "attributes" && git.context.variable("GIT_ATTR_NOSYSTEM").is_none();
    let bytes = applies.then(|| fs::read("/etc/gitattributes").ok()).flatten();
    bytes.map(|bytes| [&bytes[..], b"\n"].concat()).unwrap_or_default()
}

fn read(git: &HostGit, path: &Path, is_users_choice: bool, problems: &mut Vec<String>) -> Vec<u8> {
    // Git takes a missing file for an empty one, and so it does /dev/null.
    let Some(real) = path.canonicalize().ok().filter(|real| real.is_file()) else {
        return Vec::new();
    };
    let name = real.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let may_read =
        NAMES.iter().any(|part| name.contains(part)) || is_users_choice && !touches(path, git.dir);
    let cause = match may_read.then(|| read_untrusted(&real, MAX_BYTES + 1)) {
        Some(Ok(bytes)) if bytes.len() <= MAX_BYTES => return bytes,
        Some(Ok(_)) => "the file has more than 1 MiB".into(),
        Some(Err(error)) => error.to_string(),
        None => format!(
            "an agent could have chosen that path, so the file's name must hold one of {NAMES:?}"
        ),
    };
    problems.push(format!("Git's rules in {path:?} do not apply in the sandbox: {cause}."));
    Vec::new()
}

/// Whether the path, or any link that it leads to, lies in `dir`.
fn touches(path: &Path, dir: &Path) -> bool {
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let steps = std::iter::successors(Some(path.to_owned()), follow);
    steps.take(40).any(|step| leads_through(&step, Some(dir)))
}
