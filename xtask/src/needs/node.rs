//! Node.js, and what is installed with npm.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Services, cached, programs};
use crate::process;

const NODE: &str = "OUTBOARD_TEST_NODE";
const MODULES: &str = "OUTBOARD_TEST_NODE_MODULES";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let (node, modules) = (program()?, modules()?);
    services.export(NODE, node.display());
    services.export(MODULES, modules.display());
    link_client_modules()
}

/// A command such as `npm ci`, quietly, and with no package's scripts.
pub(crate) fn npm(verb: &str) -> Result<Command> {
    let node = program()?;
    let beside = Some(node.with_file_name("npm")).filter(|npm| npm.is_file());
    let mut npm = Command::new(beside.map_or_else(|| programs::require("npm", "npm"), Ok)?);
    // npm is a script, and takes the first `node` that it finds.
    let path = crate::variable("PATH").unwrap_or_default();
    npm.env("PATH", format!("{}:{path}", node.with_file_name("").display()));
    npm.args([verb, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
    Ok(npm)
}

pub(crate) fn program() -> Result<PathBuf> {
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
    ensure!(major >= Some(20_u32), "Node.js is {version}; install 20 or later, or set {NODE}");
    programs::require("npm", "npm").map(|_| node)
}

/// The `node_modules` folder that holds the tools.
pub(crate) fn modules() -> Result<PathBuf> {
    if let Some(given) = crate::variable(MODULES) {
        return Ok(given.into());
    }
    install("node", &crate::root().join("xtask"))
}

/// Links the TypeScript client's `node_modules` into the cache, unless a developer has installed it.
pub(crate) fn link_client_modules() -> Result<()> {
    let client = crate::root().join(crate::typescript::FOLDER);
    let link = client.join("node_modules");
    if link.exists() && !link.is_symlink() {
        return Ok(());
    }
    let modules = install("typescript-client", &client)?;
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    Ok(std::os::unix::fs::symlink(modules, link)?)
}

/// Pi Durable, the peer of the benchmarks: the `node` that it needs, and the folder with it and our worker.
pub(crate) fn install_pi() -> Result<(PathBuf, PathBuf)> {
    let advice = "Pi needs Node.js 24; set OUTBOARD_BENCH_NODE to one";
    let node = match crate::variable("OUTBOARD_BENCH_NODE") {
        Some(given) => given.into(),
        None => programs::from_conda("node-24", &["nodejs=24"], advice)?.join("bin/node"),
    };
    let source = crate::root().join("crates/bench/pi");
    let folder = cached("pi", &fs::read_to_string(source.join("package.json"))?, |folder| {
        fs::copy(source.join("package.json"), folder.join("package.json"))?;
        process::run(npm("install")?.current_dir(folder))
    })?;
    fs::copy(source.join("worker.mjs"), folder.join("worker.mjs"))?;
    Ok((node, folder))
}

/// Installs these packages in the cache, and returns that `node_modules`.
pub(super) fn install_packages(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cached(name, &packages.join("\n"), |folder| {
        process::run(npm("install")?.arg("--prefix").arg(folder).args(packages))
    })?;
    Ok(folder.join("node_modules"))
}

/// Installs the lock file of `source` in the cache, and returns that `node_modules`.
fn install(name: &str, source: &Path) -> Result<PathBuf> {
    let recipe = fs::read_to_string(source.join("package-lock.json"))?;
    let folder = cached(name, &recipe, |folder| {
        for file in ["package.json", "package-lock.json"] {
            fs::copy(source.join(file), folder.join(file))?;
        }
        process::run(npm("ci")?.current_dir(folder))
    })?;
    Ok(folder.join("node_modules"))
}
