//! The repository around a `dir`, and what of it a sandbox may see.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::config::HostGit;
use super::repository::Repository;
use super::scan::{Scanner, Wanted};
use super::{index, paths};

/// Ignored, but shown: a subfolder's build needs them, and they come from public sources.
const DEPENDENCIES: [&str; 8] = [
    "Cargo.lock",
    "node_modules",
    ".pnp.cjs",
    ".pnp.loader.mjs",
    ".yarn",
    ".venv",
    "venv",
    "vendor",
];
/// Ignored, but shown: they are made from tracked files, and are too many for a mount each.
const BUILD_OUTPUT: [&str; 9] =
    ["__pycache__", ".DS_Store", ".pyc", ".o", ".d", ".a", ".lo", ".class", ".tsbuildinfo"];
/// Shown, or git would give other answers in the sandbox.
const GIT_FILES: [&str; 2] = [".gitignore", ".gitattributes"];
/// The fields of a `package.json` that name what other packages load.
const ENTRY_POINTS: [&str; 6] = ["bin", "exports", "main", "module", "types", "typings"];
const SECRET_STARTS: [&str; 8] =
    [".env", ".npmrc", ".netrc", ".pypirc", "id_rsa", "id_ed25519", "credentials.json", "secrets."];
const SECRET_ENDS: [&str; 7] = [".env", ".pem", ".key", ".p12", ".pfx", ".tfvars", ".tfstate"];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;
/// The sandbox has folders of its own here.
const SYSTEM_FOLDERS: [&str; 8] =
    ["/etc", "/usr", "/tmp", "/var/tmp", "/dev/shm", "/home/sandbox", "/outboard", "/browser"];

/// The top of the work tree that holds `dir`, if a sandbox in `dir` is shown it. This blocks, and may run git.
///
/// `None` also if `dir` is itself the top of one.
pub fn enclosing_repository(dir: &Path) -> Option<PathBuf> {
    find(&HostGit::new(|name| std::env::var(name).ok(), dir), dir)
}

pub(super) fn find(git: &HostGit, dir: &Path) -> Option<PathBuf> {
    let git_dir = |top: &Path| Repository::at(&top.join(".git")).git_dir;
    let is_top = |folder: &&Path| git_dir(folder).join("HEAD").exists();
    let top = dir.ancestors().find(is_top).filter(|top| *top != dir)?;
    // A repository of dotfiles is no project, and what it leaves untracked is private.
    let home = git.variable("HOME").and_then(|home| home.canonicalize().ok());
    let is_dot_folder = top.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
    let is_in_home =
        home.is_some_and(|it| it.starts_with(top) || is_dot_folder && top.parent() == Some(&it));
    let is_among_homes = ["/home", "/Users"].iter().any(|it| top.parent() == Some(Path::new(it)));
    let is_private = is_in_home || is_among_homes && top.join(".ssh").exists();
    let is_system = SYSTEM_FOLDERS.iter().any(|own| Path::new(own).starts_with(top));
    let owner = |path: &Path| path.metadata().ok().map(|it| it.uid());
    let has_files = git_dir(top).join("index").exists();
    let is_project =
        !is_private && !is_system && has_files && owner(&top.join(".git")) == owner(dir);
    let mut ask = ["check-ignore", "--quiet", "--no-index", "--"].map(OsStr::new).to_vec();
    ask.push(dir.as_os_str());
    let is_tracked = || git.run(top, &ask).is_ok_and(|it| it.status.code() == Some(1));
    (is_project && is_tracked()).then(|| top.to_owned())
}

/// What must be covered in this work tree, outside `dir`: all that is ignored, repositories that are no submodules,
/// and untracked files that are named like secrets.
pub(super) fn private_files(
    git: &HostGit,
    top: &Path,
    dir: &Path,
) -> io::Result<BTreeSet<PathBuf>> {
    let (mut private, mut pending) = (BTreeSet::new(), vec![top.to_owned()]);
    while let Some(top) = pending.pop() {
        let ignored = untracked(git, &top, dir, &["--ignored", "--directory"])?;
        let others = untracked(git, &top, dir, &[])?;
        let (built, ignored): (Vec<_>, Vec<_>) =
            ignored.into_iter().filter(|it| !is_shown(it)).partition(|it| is_built_package(it));
        let secrets = Wanted::Names(is_named_like_a_secret);
        private.extend(Scanner::default().search(&built, secrets, |_| false)?.paths);
        private.extend(ignored);
        let is_private =
            |it: &PathBuf| it.is_dir() || it.file_name().is_some_and(is_named_like_a_secret);
        private.extend(others.into_iter().filter(is_private));
        for submodule in index::submodules_of(&Repository::at(&top.join(".git"))) {
            let folder = top.join(submodule);
            if !folder.starts_with(dir) && !folder.is_symlink() && folder.join(".git").exists() {
                pending.push(folder);
            }
        }
    }
    // A link can lead only to what the sandbox sees anyway.
    private.retain(|it| {
        !it.starts_with(dir) && !dir.starts_with(it) && !it.is_symlink() && paths::exists(it)
    });
    Ok(private)
}

/// Whether it is shown although git ignores it.
pub(super) fn is_shown(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_output = |end: &&str| {
        name == *end
            || !path.is_dir() && name.ends_with(end) && !is_named_like_a_secret(OsStr::new(&*name))
    };
    DEPENDENCIES.contains(&&*name)
        || GIT_FILES.contains(&&*name)
        || BUILD_OUTPUT.iter().any(is_output)
}

/// Whether the `package.json` beside it has an entry point there, as in the `dist` of a library that `dir` imports.
fn is_built_package(path: &Path) -> bool {
    let name = path.file_name().filter(|it| !is_named_like_a_secret(it));
    let manifest = paths::read(&path.with_file_name("package.json"), MAX_MANIFEST_BYTES);
    let manifest = manifest.and_then(|json| serde_json::from_slice::<Value>(&json).ok());
    name.zip(manifest).is_some_and(|(name, manifest)| {
        ENTRY_POINTS.iter().any(|field| leads_into(&manifest[*field], name))
    })
}

fn leads_into(entry_point: &Value, name: &OsStr) -> bool {
    match entry_point {
        Value::String(path) => Path::new(path.trim_start_matches("./")).starts_with(name),
        Value::Array(choices) => choices.iter().any(|it| leads_into(it, name)),
        Value::Object(choices) => choices.values().any(|it| leads_into(it, name)),
        _ => false,
    }
}

pub(super) fn is_named_like_a_secret(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let ends_with = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    let is_secret = SECRET_STARTS.iter().any(|it| name.starts_with(it)) || ends_with(&SECRET_ENDS);
    is_secret && !ends_with(&[".example", ".sample", ".template"])
}

fn untracked(git: &HostGit, top: &Path, dir: &Path, flags: &[&str]) -> io::Result<Vec<PathBuf>> {
    let mut arguments =
        ["ls-files", "-z", "--others", "--exclude-standard"].map(OsStr::new).to_vec();
    arguments.extend(flags.iter().map(OsStr::new));
    let mut without = OsString::from(":(exclude,literal)");
    if let Ok(within) = dir.strip_prefix(top) {
        without.push(within);
        arguments.extend([OsStr::new("--"), &without]);
    }
    let output = git.run(top, &arguments)?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    let names = output.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| top.join(OsStr::from_bytes(name)).components().collect()).collect())
}
