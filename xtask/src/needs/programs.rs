//! Programs from the system's packages, or else from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Error, Result, ensure};

use super::{Services, cached};
use crate::process;

pub(super) fn supply(_: &mut Services) -> Result<()> {
    // Tests run these in local sandboxes and with a bare `PATH`, so no copy in the cache would do.
    for program in ["git", "git-lfs", "curl", "openssl"] {
        require(program, program)?;
    }
    if !Path::new("/usr/bin/python3").exists() {
        install("python3")?;
    }
    // Only tests that need root make a network namespace.
    if cfg!(target_os = "linux") && process::is_root() {
        require("ip", "iproute2")?;
    }
    Ok(())
}

pub(super) fn jq() -> Result<PathBuf> {
    require("jq", "jq").or_else(|lack| instead("jq", "jq", &lack))
}

pub(super) fn chromium() -> Result<PathBuf> {
    let names = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];
    names.into_iter().find_map(find).map_or_else(|| require(names[0], names[0]), Ok)
}

/// The one on `PATH`, else conda-forge's, else one that is built, which takes minutes.
pub(crate) fn cargo_deny() -> Result<PathBuf> {
    let (name, version) = ("cargo-deny", "0.19.0");
    let folder = match (find(name), find("micromamba")) {
        (Some(program), _) => return Ok(program),
        (None, Some(_)) => from_conda(name, &[&format!("{name}={version}")], "install cargo-deny")?,
        (None, None) => cached(name, version, |folder| {
            let install = ["install", "--locked", name, "--version", version, "--root"];
            process::run(process::cargo().args(install).arg(folder))
        })?,
    };
    Ok(folder.join("bin").join(name))
}

/// A command whose parent-death signal stops it even if xtask is killed.
pub(super) fn daemon(program: &Path) -> Result<Command> {
    let mut command = Command::new(require("setpriv", "util-linux")?);
    command.args(["--pdeathsig", "TERM"]).arg(program);
    Ok(command)
}

/// The path of a program, after installing its Debian package if it is missing.
pub(crate) fn require(program: &str, package: &str) -> Result<PathBuf> {
    if find(program).is_none() {
        install(package)?;
    }
    find(program).with_context(|| format!("the package {package} did not bring `{program}`"))
}

pub(super) fn find(program: &str) -> Option<PathBuf> {
    let path = format!("{}:/usr/sbin:/sbin", crate::variable("PATH").unwrap_or_default());
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub(super) fn install(package: &str) -> Result<()> {
    static UPDATE: Once = Once::new();
    ensure!(
        process::is_root() && find("apt-get").is_some(),
        "{package} is missing; install it (on Debian: sudo apt-get install {package})"
    );
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.args(["-qq", "-o", "DPkg::Lock::Timeout=300"]).env("DEBIAN_FRONTEND", "noninteractive");
        apt
    };
    eprintln!("xtask: installing the package {package}");
    // One unreachable source fails the update, though the package may well come from another.
    UPDATE.call_once(|| drop(process::run(apt().arg("update"))));
    process::run(apt().args(["install", "--yes", "--no-install-recommends", package]))
}

/// The path of a program from a package of conda-forge, which needs no root. `lack` says why the system's will not do.
pub(super) fn instead(program: &str, package: &str, lack: &Error) -> Result<PathBuf> {
    let folder = from_conda(&format!("conda-{program}"), &[package], &format!("{lack:#}"))?;
    Ok(folder.join("bin").join(program))
}

/// A folder in the cache with these packages of conda-forge. `advice` says what to do without micromamba.
pub(super) fn from_conda(name: &str, packages: &[&str], advice: &str) -> Result<PathBuf> {
    cached(name, &packages.join(" "), |folder| {
        let micromamba =
            find("micromamba").with_context(|| format!("{advice}, or install micromamba"))?;
        // micromamba wants to make the folder itself.
        std::fs::remove_dir(folder)?;
        let mut create = Command::new(micromamba);
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        process::run(create.arg(folder).args(packages))
    })
}
