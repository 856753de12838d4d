//! Claude Code and Codex, from npm.

use std::process::Command;

use anyhow::Result;

use super::{Services, cached, programs};
use crate::process;

const MODULES: &str = "OUTBOARD_TEST_HARNESSES";

/// `docker/harnesses.Dockerfile` and `docs/harnesses.md` name the same versions.
const PACKAGES: [&str; 2] = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"];

pub(super) fn supply(services: &mut Services) -> Result<()> {
    if let Some(given) = crate::variable(MODULES) {
        services.export(MODULES, given);
        return Ok(());
    }
    let folder = cached("harnesses", &PACKAGES.join("\n"), |folder| {
        let mut npm = Command::new(programs::require("npm", "npm")?);
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
        process::run(npm.arg("--prefix").arg(folder).args(PACKAGES))
    })?;
    services.export(MODULES, folder.join("node_modules").display());
    Ok(())
}
