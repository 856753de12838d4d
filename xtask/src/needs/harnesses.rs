//! Claude Code and Codex from npm, and the test image with them where `docker/harnesses.Dockerfile` puts them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{Services, cached, docker, docker_image, node};
use crate::process;

/// `docker/harnesses.Dockerfile` and `docs/harnesses.md` name the same versions.
const PACKAGES: [&str; 2] = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"];

/// Adds the `node_modules` in `$2` to a copy of the archive `$1`.
const SCRIPT: &str = r#"set -e
cp "$1" root.tar
mkdir -p usr/local/bin opt/harnesses
place=opt/harnesses/node_modules
ln -s "/$place/$(cd "$2" && echo @anthropic-ai/claude-code-linux-*64/claude)" usr/local/bin/claude
ln -s "/$place/$(cd "$2" && echo @openai/codex-linux-*64/vendor/*/bin/codex)" usr/local/bin/codex
append() { tar --append --file "$PWD/root.tar" --owner=0 --group=0 --mode=a+rX "$@"; }
append ./usr/local/bin/claude ./usr/local/bin/codex ./opt/harnesses
append --directory "$2" --transform "s,^\\.,./$place,S" ."#;

/// The `node_modules` that has both.
pub(super) fn modules() -> Result<PathBuf> {
    match crate::variable("OUTBOARD_TEST_HARNESSES") {
        Some(given) => Ok(given.into()),
        None => node::install_packages("harnesses", &PACKAGES),
    }
}

pub(super) fn image(services: &Services) -> Result<String> {
    let host = services.supplied(docker::HOST, "Docker")?;
    docker_image::import(host, "outboard-test-harnesses:latest", &recipe(), root_tar)
}

/// The image's root file system.
pub(super) fn root_tar() -> Result<PathBuf> {
    let folder = cached("harness-image", &recipe(), |folder| {
        let mut shell = Command::new("sh");
        shell.args(["-c", SCRIPT, "sh"]).current_dir(folder);
        process::run(shell.arg(docker_image::root_tar()?).arg(modules()?))
    })?;
    Ok(folder.join("root.tar"))
}

fn recipe() -> String {
    format!("{},{}", docker_image::recipe(), PACKAGES.join(","))
}
