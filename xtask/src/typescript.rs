//! The TypeScript client's chores: its generated types, its package and its tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::needs::node;
use crate::process;

pub(crate) const FOLDER: &str = "clients/typescript";

/// Rewrites the types from the OpenAPI document, and gives the package the workspace's version.
pub(crate) fn generate() -> Result<()> {
    let mut npm = node::npm("version")?;
    npm.args([env!("CARGO_PKG_VERSION"), "--allow-same-version", "--no-git-tag-version"]);
    process::run(npm.current_dir(crate::root().join(FOLDER)))?;
    process::run(&mut script("generate")?)
}

/// Fails if the generated types are out of date. It also builds the package, since the type check
/// of its tests and its example imports it.
pub(crate) fn lint() -> Result<()> {
    process::run(&mut script("build")?)?;
    process::run(script("generate")?.arg("--check"))
}

/// Writes the npm package to `folder`, on Linux with the binary. Returns its path.
pub(crate) fn pack(binary: &Path, notices: &str, folder: &Path) -> Result<PathBuf> {
    process::run(&mut script("build")?)?;
    let notices_file = tempfile::NamedTempFile::new()?;
    std::fs::write(&notices_file, notices)?;
    let mut pack = script("pack")?;
    pack.arg(std::path::absolute(folder)?);
    if cfg!(target_os = "linux") {
        pack.arg("--binary").arg(std::path::absolute(binary)?);
        pack.arg("--notices").arg(notices_file.path());
    }
    Ok(process::output(&mut pack)?.into())
}

fn script(name: &str) -> Result<Command> {
    node::link_client_modules()?;
    let mut node = Command::new(node::program()?);
    node.arg(format!("scripts/{name}.js")).current_dir(crate::root().join(FOLDER));
    Ok(node)
}

#[cfg(test)]
mod tests {
    use outboard_testkit::supplied;

    use super::*;

    #[test]
    fn the_client_passes_its_suite() {
        // Without these the test is named as skipped.
        supplied("OUTBOARD_TEST_NODE");
        supplied("OUTBOARD_TEST_CHROMIUM");
        process::run(&mut script("build").unwrap()).unwrap();
        crate::clients::run_suite(&mut script("test").unwrap());
    }
}
