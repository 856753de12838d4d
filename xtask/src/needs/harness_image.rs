//! The test image with Claude Code and Codex in it, where `docker/harnesses.Dockerfile` puts them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{Services, cached, docker_image, harnesses};
use crate::process;

const IMAGE: &str = "OUTBOARD_TEST_HARNESS_IMAGE";
const TAG: &str = "outboard-test-harnesses:latest";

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

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let image = match crate::variable(IMAGE) {
        Some(given) => given,
        None => {
            let host = services.supplied(super::docker::HOST, "Docker")?;
            docker_image::import(host, TAG, &recipe(), root_tar)?
        }
    };
    services.export(IMAGE, image);
    Ok(())
}

/// Its root file system.
pub(super) fn root_tar() -> Result<PathBuf> {
    let folder = cached("harness-image", &recipe(), |folder| {
        let mut shell = Command::new("sh");
        shell.args(["-c", SCRIPT, "sh"]).current_dir(folder);
        process::run(shell.arg(docker_image::root_tar()?).arg(harnesses::modules()?))
    })?;
    Ok(folder.join("root.tar"))
}

fn recipe() -> String {
    format!("{},{}", docker_image::recipe(), harnesses::PACKAGES.join(","))
}
