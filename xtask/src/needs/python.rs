//! One Python environment, with the vendors' SDKs and the linters.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{cached, programs};
use crate::process;

const REQUIREMENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/requirements.txt");

/// The wheels that the Python client depends on, so that tests can install it with no network.
pub(crate) fn client_wheels() -> Result<PathBuf> {
    let python = interpreter()?;
    cached("python-wheels", &recipe(&python)?, |folder| {
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "download", "--quiet", "docstring-parser", "httpx2", "pydantic"]);
        process::run(pip.arg("--constraint").arg(REQUIREMENTS).arg("--dest").arg(folder))
    })
}

pub(crate) fn interpreter() -> Result<PathBuf> {
    if let Some(given) = crate::variable("OUTBOARD_TEST_PYTHON") {
        return Ok(given.into());
    }
    let system = system().or_else(|lack| programs::instead("python3", "python=3.11", &lack))?;
    let environment = cached("python", &recipe(&system)?, |folder| {
        process::run(Command::new(&system).args(["-m", "venv"]).arg(folder))?;
        let mut pip = Command::new(folder.join("bin/python"));
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"]);
        process::run(pip.arg(REQUIREMENTS)).context("can't install the Python packages")
    })?;
    Ok(environment.join("bin/python"))
}

fn recipe(python: &Path) -> Result<String> {
    let version = process::output(Command::new(python).arg("--version"))?;
    Ok(version + &std::fs::read_to_string(REQUIREMENTS)?)
}

/// The machine's own Python, if the pinned packages can be installed with it.
fn system() -> Result<PathBuf> {
    let python = programs::require("python3", "python3")?;
    let check = |code| process::output(Command::new(&python).args(["-c", code]));
    let is_recent = check("import sys; assert sys.version_info >= (3, 11)").is_ok();
    ensure!(is_recent, "install Python 3.11 or later");
    if check("import ensurepip").is_err() {
        programs::install("python3-venv")?;
    }
    Ok(python)
}
