//! cargo-deny, which checks the licences of dependencies.

use std::path::PathBuf;

use anyhow::Result;

use super::{cached, programs};
use crate::process::{self, cargo};

const NAME: &str = "cargo-deny";
const VERSION: &str = "0.19.0";

/// The one on `PATH`, else conda-forge's, else one that is built, which takes minutes.
pub(crate) fn program() -> Result<PathBuf> {
    if let Some(program) = programs::find(NAME) {
        return Ok(program);
    }
    let folder = if programs::find("micromamba").is_some() {
        programs::from_conda(NAME, &[format!("{NAME}={VERSION}")], "install cargo-deny")?
    } else {
        cached(NAME, VERSION, |folder| {
            let mut install = cargo();
            install.args(["install", "--locked", NAME, "--version", VERSION, "--root"]);
            process::run(install.arg(folder))
        })?
    };
    Ok(folder.join("bin").join(NAME))
}
