//! One Python environment, with the vendors' SDKs and the linters.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Services, cached, programs};
use crate::process;

const VARIABLE: &str = "OUTBOARD_TEST_PYTHON";
const WHEELS: &str = "OUTBOARD_TEST_PYTHON_WHEELS";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    services.export(VARIABLE, interpreter()?.display());
    Ok(())
}

/// The wheels that the Python client depends on, so that tests can install it with no network.
pub(super) fn supply_wheels(services: &mut Services) -> Result<()> {
    let given = crate::variable(WHEELS).map(PathBuf::from);
    services.export(WHEELS, given.map_or_else(client_wheels, Ok)?.display());
    Ok(())
}

pub(crate) fn client_wheels() -> Result<PathBuf> {
    let (python, requirements) = (interpreter()?, crate::root().join("xtask/requirements.txt"));
    let recipe = process::output(Command::new(&python).arg("--version"))?
        + &std::fs::read_to_string(&requirements)?;
    cached("python-wheels", &recipe, |folder| {
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "download", "--quiet", "docstring-parser", "httpx2", "pydantic"]);
        process::run(pip.arg("--constraint").arg(&requirements).arg("--dest").arg(folder))
    })
}

pub(crate) fn interpreter() -> Result<PathBuf> {
    if let Some(given) = crate::variable(VARIABLE) {
        return Ok(given.into());
    }
    let system = system().or_else(|lack| programs::instead("python3", "python=3.11", &lack))?;
    let requirements = crate::root().join("xtask/requirements.txt");
    let recipe = process::output(Command::new(&system).arg("--version"))?
        + &std::fs::read_to_string(&requirements)?;
    let environment = cached("python", &recipe, |folder| {
        process::run(Command::new(&system).args(["-m", "venv"]).arg(folder))?;
        let mut pip = Command::new(folder.join("bin/python"));
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"])
            .arg(&requirements);
        process::run(&mut pip).context("can't install the Python packages")
    })?;
    Ok(environment.join("bin/python"))
}

/// The machine's own Python, if the pinned packages can be installed with it.
fn system() -> Result<PathBuf> {
    let python = programs::require("python3", "python3")?;
    let check = |code| process::output(Command::new(&python).args(["-c", code]));
    check("import sys; assert sys.version_info >= (3, 11)")
        .ok()
        .context("install Python 3.11 or later")?;
    if check("import ensurepip").is_err() {
        programs::install("python3-venv")?;
    }
    Ok(python)
}
