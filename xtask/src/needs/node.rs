//! Node.js, and the tools of `xtask/package.json`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Services, cached, programs};
use crate::process;

const NODE: &str = "OUTBOARD_TEST_NODE";
const MODULES: &str = "OUTBOARD_TEST_NODE_MODULES";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let node = match crate::variable(NODE) {
        Some(given) => given.into(),
        None => programs::require("node", "nodejs")?,
    };
    let version = process::output(Command::new(&node).arg("--version"))?;
    let major = version.trim_start_matches('v').split('.').next().and_then(|it| it.parse().ok());
    major
        .filter(|major: &u32| *major >= 20)
        .with_context(|| format!("Node.js is {version}; install 20 or later, or set {NODE}"))?;
    services.export(NODE, node.display());
    services.export(MODULES, modules()?.display());
    Ok(())
}

/// The `node_modules` folder that holds the tools.
pub(crate) fn modules() -> Result<PathBuf> {
    if let Some(given) = crate::variable(MODULES) {
        return Ok(given.into());
    }
    let source = crate::root().join("xtask");
    let recipe = fs::read_to_string(source.join("package-lock.json"))?;
    let folder = cached("node", &recipe, |folder| {
        for file in ["package.json", "package-lock.json"] {
            fs::copy(source.join(file), folder.join(file))?;
        }
        let mut npm = Command::new(programs::require("npm", "npm")?);
        npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
        process::run(npm.current_dir(folder))
    })?;
    Ok(folder.join("node_modules"))
}
