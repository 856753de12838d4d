//! Explains to a model why git failed in a `dir`, and what to do instead.

use std::path::Path;

const NO_REPOSITORY: &str = "the workspace cannot be made a git repository, because the user's own git would obey its \
    settings; use a subfolder, or ask the user for --git-writable (`git_writable`)";
const READ_ONLY: &str = ".git is read-only. To restore a file, use `git cat-file --filters HEAD:./FILE >FILE`; to stash, use \
    `git diff >/tmp/p && git apply -R /tmp/p`. Leave staging, commits and branches to the user, or ask for --git-writable \
    (`git_writable`)";
const SETTINGS: &str = "git's settings and hooks are read-only here; use `git -c NAME=VALUE` for one command, a URL in \
    place of a new remote, and --no-track for a new branch";

/// A note for a command that printed this. Its exit code may be that of a later command in the same line.
pub(crate) fn advice(
    dir: &Path,
    git_writable: bool,
    command: &str,
    output: [&str; 2],
    failed: bool,
) -> Option<&'static str> {
    let lines = || output.iter().flat_map(|text| text.lines());
    let is_refusal = |line: &&str| {
        line.contains("Read-only file system") || line.contains("Device or resource busy")
    };
    let refused = |names: &[&str]| {
        lines().filter(is_refusal).any(|line| names.iter().any(|it| line.contains(it)))
    };
    let runs = |verb: &str| {
        command.contains("git") && command.split([' ', ';', '&', '\n']).any(|word| word == verb)
    };
    if !command.contains("git") && !failed {
        None
    } else if refused(&["config file", ".git/config", ".git/hooks"]) {
        Some(SETTINGS)
    } else if git_writable {
        None
    } else if refused(&[".git:", ".git'", ".git’", ".git/:"]) && !dir.join(".git").exists() {
        Some(NO_REPOSITORY)
    } else {
        // `git stash` fails without naming the cause, and in some versions without a word.
        let is_stash =
            runs("stash") && (failed || lines().any(|line| line.contains("could not write index")));
        (is_stash || refused(&[".git/", ".lock'", "FETCH_HEAD"])).then_some(READ_ONLY)
    }
}
