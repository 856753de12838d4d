//! The Python client's chores: its generated files, its type check, its packages and its tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::needs::cache;
use crate::needs::python::{client_wheels, interpreter};
use crate::process;

pub(crate) const FOLDER: &str = "clients/python";

/// Rewrites the types and the sync client.
pub(crate) fn generate() -> Result<()> {
    process::run(python()?.arg("scripts/generate.py"))
}

/// Fails if the generated files are out of date, or the package does not pass mypy.
pub(crate) fn lint() -> Result<()> {
    process::run(python()?.args(["scripts/generate.py", "--check"]))?;
    let mut mypy = python()?;
    mypy.args(["-m", "mypy", "--strict", "--cache-dir"]).arg(cache()?.join("mypy-client"));
    process::run(mypy.args(["src", "scripts", "examples"]))
}

/// Writes an sdist, a pure wheel and, on Linux, a wheel with the binary to `folder`. Returns their paths.
pub(crate) fn pack(binary: &Path, notices: &str, folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = std::path::absolute(folder)?;
    let build = |target: &str, variables: &[(&str, &Path)]| {
        let code =
            format!("import sys, hatchling.build as it; print(it.build_{target}(sys.argv[1]))");
        let mut hatchling = python()?;
        hatchling.args(["-c", &code]).arg(&folder).env_remove("OUTBOARD_WHEEL_BINARY");
        process::output(hatchling.envs(variables.iter().copied())).map(|name| folder.join(name))
    };
    let mut packages = vec![build("sdist", &[])?, build("wheel", &[])?];
    if cfg!(target_os = "linux") {
        let notices_file = tempfile::NamedTempFile::new()?;
        std::fs::write(&notices_file, notices)?;
        let binary = std::path::absolute(binary)?;
        let variables =
            [("OUTBOARD_WHEEL_BINARY", &*binary), ("OUTBOARD_WHEEL_NOTICES", notices_file.path())];
        packages.push(build("wheel", &variables)?);
    }
    Ok(packages)
}

/// Installs the wheel with this binary in a new virtual environment, and returns its interpreter.
pub(crate) fn install(binary: &Path, folder: &Path) -> Result<PathBuf> {
    let wheel = pack(binary, "", folder)?.pop().context("there is no wheel")?;
    let environment = folder.join("environment");
    process::run(python()?.args(["-m", "venv", "--clear"]).arg(&environment))?;
    let installed = environment.join("bin/python");
    let mut pip = Command::new(&installed);
    pip.args(["-m", "pip", "install", "--quiet", "--no-index", "--find-links"]);
    process::run(pip.arg(client_wheels()?).arg(wheel))?;
    Ok(installed)
}

fn python() -> Result<Command> {
    let mut python = Command::new(interpreter()?);
    python.current_dir(crate::root().join(FOLDER));
    Ok(python)
}

#[cfg(test)]
mod tests {
    use outboard_testkit::{python, supplied};

    use super::FOLDER;

    const WHEELS: &str = "OUTBOARD_TEST_PYTHON_WHEELS";

    #[test]
    fn the_client_passes_its_suite() {
        let mut pytest = python();
        pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).env(WHEELS, supplied(WHEELS));
        crate::clients::run_suite(pytest.current_dir(crate::root().join(FOLDER)));
    }
}
