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
    let (node, modules) = (program()?, modules()?);
    services.export(NODE, node.display());
    services.export(MODULES, modules.display());
    Ok(())
}

/// `npm install` or `npm ci`, quietly, and with no package's scripts.
pub(super) fn npm(verb: &str) -> Result<Command> {
    let node = program()?;
    let beside = Some(node.with_file_name("npm")).filter(|npm| npm.is_file());
    let mut npm = Command::new(beside.map_or_else(|| programs::require("npm", "npm"), Ok)?);
    // npm is a script, and takes the first `node` that it finds.
    let path = crate::variable("PATH").unwrap_or_default();
    npm.env("PATH", format!("{}:{path}", node.with_file_name("").display()));
    npm.args([verb, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
    Ok(npm)
}

fn program() -> Result<PathBuf> {
    match crate::variable(NODE) {
        Some(given) => Ok(given.into()),
        None => system().or_else(|lack| programs::instead("node", "nodejs=24", &lack)),
    }
}

/// The machine's own Node.js, if it is new enough and has npm.
fn system() -> Result<PathBuf> {
    let node = programs::require("node", "nodejs")?;
    let version = process::output(Command::new(&node).arg("--version"))?;
    let major = version.trim_start_matches('v').split('.').next().and_then(|it| it.parse().ok());
    major
        .filter(|major: &u32| *major >= 20)
        .with_context(|| format!("Node.js is {version}; install 20 or later, or set {NODE}"))?;
    programs::require("npm", "npm").map(|_| node)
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
        process::run(npm("ci")?.current_dir(folder))
    })?;
    Ok(folder.join("node_modules"))
}
