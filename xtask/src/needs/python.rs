//! One Python environment, with the vendors' SDKs and the linters.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Services, cached, programs};
use crate::process;

const VARIABLE: &str = "OUTBOARD_TEST_PYTHON";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    services.export(VARIABLE, interpreter()?.display());
    Ok(())
}

pub(crate) fn interpreter() -> Result<PathBuf> {
    if let Some(given) = crate::variable(VARIABLE) {
        return Ok(given.into());
    }
    let system = programs::require("python3", "python3")?;
    let requirements = crate::root().join("xtask/requirements.txt");
    let recipe = process::output(Command::new(&system).arg("--version"))?
        + &std::fs::read_to_string(&requirements)?;
    let environment = cached("python", &recipe, |folder| {
        if process::output(Command::new(&system).args(["-c", "import ensurepip"])).is_err() {
            programs::install("python3-venv")?;
        }
        process::run(Command::new(&system).args(["-m", "venv"]).arg(folder))?;
        let mut pip = Command::new(folder.join("bin/python"));
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"])
            .arg(&requirements);
        process::run(&mut pip)
            .context("can't install the Python packages, which are pinned for Python 3.11 or later")
    })?;
    Ok(environment.join("bin/python"))
}
