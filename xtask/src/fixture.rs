//! `cargo xtask fixture`.

use anyhow::Result;

/// Keeps stores that this release wrote, for all later ones to open.
pub(crate) fn run() -> Result<()> {
    let arguments = ["--no-skip", "--test", "it", "upgrade::write", "--", "--ignored"];
    crate::test::run(&arguments.map(String::from))
}
