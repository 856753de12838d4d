//! Explains to a model why a command failed on what is read-only in a `dir`, and what to do instead.

use std::path::Path;

const NO_REPOSITORY: &str = "the workspace cannot be made a git repository, because the user's own git would obey its \
    settings; use a subfolder, or ask the user for --git-writable (`git_writable`)";
const READ_ONLY: &str = ".git is read-only. To restore a file, use `git cat-file --filters HEAD:./FILE >FILE`; to stash, use \
    `git diff >/tmp/p && git apply -R /tmp/p`. Leave staging, commits and branches to the user, or ask for --git-writable \
    (`git_writable`)";
const SETTINGS: &str = "git's settings and hooks are read-only here; use `git -c NAME=VALUE` for one command, a URL in \
    place of a new remote, and --no-track for a new branch";
const HOOKS: &str = "git's hooks are read-only here; skip the step that installs them, as with HUSKY=0 or \
    --ignore-scripts";
const PARTLY_DONE: &str = "git could not update the read-only files that it names, so they may now show as changed. Do \
    not commit them, and tell the user. To undo a switch of branches, use `git reset -q @{-1} -- :/FILE... && git switch -`";
const OUTSIDE: &str = "the rest of this repository is read-only, and most of what git ignores there is hidden; send \
    output to the workspace or the home folder, or ask the user to give the repository's top folder as --dir (`dir`)";

const REFUSALS: [&str; 3] =
    ["Read-only file system", "read-only file system", "Device or resource busy"];

/// A note for a command that printed this. Its exit code may be that of a later command in the same line.
pub(crate) fn advice(
    dir: &Path,
    git_writable: bool,
    command: &str,
    output: [&str; 2],
    failed: bool,
) -> Option<&'static str> {
    let runs_git = command.contains("git");
    if !runs_git && !failed {
        return None;
    }
    let lines = || output.iter().flat_map(|text| text.lines());
    let refusals: Vec<_> =
        lines().filter(|line| REFUSALS.iter().any(|it| line.contains(it))).collect();
    let refused =
        |names: &[&str]| refusals.iter().any(|line| names.iter().any(|it| line.contains(it)));
    let has_git = |folder: &Path| folder.join(".git").exists();
    // `git stash` fails without naming the cause, and in some versions without a word.
    let stash_failed = runs_git
        && command
            .split(|c: char| c.is_whitespace() || ";&|()'\"".contains(c))
            .any(|it| it == "stash")
        && (failed || lines().any(|line| line.contains("could not write index")));

    if git_writable && refused(&["unable to unlink", "unable to create file", "directory at '"]) {
        Some(PARTLY_DONE)
    } else if refused(&["config file", ".git/config"]) {
        Some(SETTINGS)
    } else if refused(&[".git/hooks", ".githooks", ".husky"]) {
        Some(HOOKS)
    } else if !git_writable && refused(&[".git:", ".git'", ".git’", ".git/:"]) && !has_git(dir) {
        Some(NO_REPOSITORY)
    } else if !git_writable && (stash_failed || refused(&[".git/", ".lock'", "FETCH_HEAD"])) {
        Some(READ_ONLY)
    } else {
        let is_subfolder = || !has_git(dir) && dir.ancestors().any(has_git);
        (failed && !refusals.is_empty() && is_subfolder()).then_some(OUTSIDE)
    }
}
