//! `cargo xtask lint`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::api;
use crate::needs::{cache, node, programs, python};
use crate::process::{self, cargo, in_root};

/// Runs every check, even after one has failed.
pub(crate) fn run() -> Result<()> {
    let python = python::interpreter()?;
    let tool = |name| in_root(&python, &["-m", name]);
    let mut failed = Vec::new();
    let mut note = |name: &'static str, outcome: Result<()>| {
        if let Err(error) = outcome {
            eprintln!("xtask: {error:#}");
            failed.push(name);
        }
    };
    note("the Rust API", api::check());
    note("cargo-deny", check_dependencies());
    note("the Python client", crate::python::lint());
    note("the TypeScript client", crate::typescript::lint());
    let mut check = |name, command: &mut Command| note(name, process::run(command));
    check("rustfmt", cargo().args(["fmt", "--all", "--check"]));
    check("rustfmt", cargo().args(["fmt", "--check", "--manifest-path", api::LISTER]));
    let clippy = ["clippy", "--workspace", "--all-targets", "--all-features"];
    check("clippy", cargo().args(clippy).args(["--", "-D", "warnings"]));

    let files = listed(&["*.py"])?;
    check("ruff", tool("ruff").args(["check", "--no-cache"]).args(&files));
    check("ruff format", tool("ruff").args(["format", "--check", "--no-cache"]).args(&files));

    // A folder at a time, since scripts in different folders may share a name. The client has
    // had its own check.
    let mut folders: BTreeMap<_, Vec<&Path>> = BTreeMap::new();
    let is_checked = |file: &&PathBuf| !is_test(file) && !file.starts_with(crate::python::FOLDER);
    for file in files.iter().filter(is_checked) {
        folders.entry(file.parent()).or_default().push(file);
    }
    for files in folders.values() {
        check("mypy", tool("mypy").arg("--cache-dir").arg(cache()?.join("mypy")).args(files));
    }

    // A folder of JavaScript joins the type check by having a tsconfig.json.
    let modules = node::modules()?;
    let node_tool = |name| in_root(modules.join(".bin").join(name), &[]);
    let scripts = listed(&["*.js", "*.mjs", "*.ts", "*.[cm]ts", ":!:*/vendor/*"])?;
    check("Biome", node_tool("biome").args(["ci", "--error-on-warnings"]).args(scripts));
    for project in listed(&["*tsconfig.json"])? {
        let mut tsc = node_tool("tsc");
        tsc.args(["--noEmit", "--strict", "--typeRoots"]).arg(modules.join("@types"));
        check("tsc", tsc.arg("--project").arg(project));
    }
    failed.dedup();
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}

/// All that `deny.toml` asks and that needs no database of advisories.
fn check_dependencies() -> Result<()> {
    let check = ["--locked", "--workspace", "check", "licenses", "bans", "sources"];
    process::run(&mut in_root(programs::cargo_deny()?, &check))
}

/// The repository's files that match these pathspecs, committed or not.
fn listed(patterns: &[&str]) -> Result<Vec<PathBuf>> {
    let mut git = in_root("git", &["ls-files", "-zco", "--exclude-standard"]);
    let names = process::output(git.args(patterns))?;
    let files = names.split('\0').map(PathBuf::from);
    Ok(files.filter(|file| crate::root().join(file).is_file()).collect())
}

fn is_test(file: &Path) -> bool {
    file.iter().any(|name| name == "tests" || name.to_string_lossy().starts_with("test_"))
}
