//! The image that Docker tests run. It is made from Debian's packages, so that no image registry is needed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{cached, docker, programs};
use crate::process;

const TAG: &str = "outboard-test:latest";
const SUITE: &str = "bookworm";
const PACKAGES: &str =
    "bash,ca-certificates,curl,git,git-lfs,procps,python3,python3-pip,python3-venv";

/// Imports the image unless the daemon has it, and returns its tag.
pub(super) fn provide(host: &str) -> Result<String> {
    import(host, TAG, &recipe(), root_tar)
}

pub(super) fn recipe() -> String {
    format!("{SUITE}:{PACKAGES}")
}

/// Its root file system.
pub(super) fn root_tar() -> Result<PathBuf> {
    let folder = cached("docker-image", &recipe(), |folder| {
        let mut bootstrap = Command::new(programs::require("mmdebstrap", "mmdebstrap")?);
        if !Path::new("/usr/share/keyrings/debian-archive-keyring.gpg").exists() {
            programs::install("debian-archive-keyring")?;
        }
        bootstrap.args(["--quiet", "--variant=apt", "--include", PACKAGES]);
        bootstrap.arg("--dpkgopt=path-exclude=/usr/share/doc/*");
        bootstrap.arg("--dpkgopt=path-exclude=/usr/share/locale/*");
        // As in the usual Python images, pip may install outside a virtual environment.
        bootstrap.arg(r#"--customize-hook=rm -f "$1"/usr/lib/python3*/EXTERNALLY-MANAGED"#);
        process::run(bootstrap.arg(SUITE).arg(folder.join("root.tar")))
    })?;
    Ok(folder.join("root.tar"))
}

/// Makes an image of a root file system, unless the daemon has one from the same `recipe`, which is one word.
pub(super) fn import(
    host: &str,
    tag: &str,
    recipe: &str,
    root_tar: fn() -> Result<PathBuf>,
) -> Result<String> {
    if !exists(host, tag, recipe) {
        let path = "--change=ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        let changes =
            [path, r#"--change=CMD ["bash"]"#, &format!("--change=LABEL recipe={recipe}")];
        process::run(docker::command(host).arg("import").args(changes).arg(root_tar()?).arg(tag))?;
    }
    Ok(tag.into())
}

pub(super) fn exists(host: &str, tag: &str, recipe: &str) -> bool {
    let label = ["image", "inspect", "--format", "{{.Config.Labels.recipe}}", tag];
    docker::run(host, &label).is_ok_and(|made_from| made_from == recipe)
}
