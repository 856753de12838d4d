//! The commands in the docs that a test cannot run. `references` checks what they name.

/// How each starts, and why not.
const NOT_RUN: &[(&str, &str)] = &[
    ("cargo xtask ", "it runs these tests, or makes a release build"),
    ("cargo test ", "it runs other tests, some against a live service"),
    ("cargo install ", "it makes a release build"),
    ("cargo package ", "it builds every crate again"),
    ("sudo ", "it changes the machine"),
    ("npm install --global ", "it changes the machine; xtask installs the same in its cache"),
    ("docker build ", "it needs an image registry"),
    ("docker compose ", "it needs an image registry"),
    ("kubectl ", "it needs the images that `docker build` makes"),
    ("scripts/local-model/run.sh", "it downloads a model"),
];

pub(super) fn has(line: &str) -> bool {
    NOT_RUN.iter().any(|(start, _)| command(line).starts_with(start))
}

/// Whether nothing else is in a block, but for the variables that those commands need.
pub(super) fn is_all_of(block: &str) -> bool {
    let is_idle = |line: &str| line.is_empty() || line.starts_with("export ");
    block.lines().any(has) && block.lines().all(|line| has(line) || is_idle(line))
}

/// Without the variables before it.
fn command(line: &str) -> &str {
    match line.split_once(' ') {
        Some((first, rest)) if first.contains('=') => command(rest),
        _ => line,
    }
}

#[test]
fn a_block_with_any_other_command_needs_a_test() {
    assert!(is_all_of("export A=…\nB=1 cargo xtask test\n"));
    assert!(!is_all_of("cargo xtask test\noutboard demo\n") && !is_all_of("export A=1\n"));
}
