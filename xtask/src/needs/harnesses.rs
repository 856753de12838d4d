//! Claude Code and Codex, from npm.

use std::path::PathBuf;

use anyhow::Result;

use super::{Services, cached, node};
use crate::process;

const MODULES: &str = "OUTBOARD_TEST_HARNESSES";

/// `docker/harnesses.Dockerfile` and `docs/harnesses.md` name the same versions.
pub(super) const PACKAGES: [&str; 2] =
    ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"];

pub(super) fn supply(services: &mut Services) -> Result<()> {
    services.export(MODULES, modules()?.display());
    Ok(())
}

/// The `node_modules` that has both.
pub(super) fn modules() -> Result<PathBuf> {
    if let Some(given) = crate::variable(MODULES) {
        return Ok(given.into());
    }
    let folder = cached("harnesses", &PACKAGES.join("\n"), |folder| {
        process::run(node::npm("install")?.arg("--prefix").arg(folder).args(PACKAGES))
    })?;
    Ok(folder.join("node_modules"))
}
