//! `cargo xtask bench`.

use anyhow::{Result, ensure};

use crate::needs::{Services, node};
use crate::process::Process;

/// Builds for release, supplies the peers, and runs the parts named, or all.
pub(crate) fn run(parts: &[String]) -> Result<()> {
    // Built together, so that their dependencies get the same features.
    let binary = crate::dist::build(&["--package", "outboard-bench", "--bins"])?;
    let (node, pi) = node::install_pi()?;
    let runs = |name: &str| parts.is_empty() || parts.iter().any(|part| part == name);
    let services = Services::start(|need| match need {
        "Docker" => runs("sandboxes"),
        "Node.js" | "Chromium" => runs("console"),
        "Claude Code and Codex" => runs("harnesses"),
        "PostgreSQL" => runs("stores"),
        _ => false,
    })?;

    let mut bench = std::process::Command::new(crate::target().join("release/outboard-bench"));
    if runs("python") {
        let folder = crate::target().join("bench-python");
        bench.env("OUTBOARD_BENCH_PYTHON", crate::python::install(&binary, &folder)?);
    }
    bench.args(parts).envs(&services.variables).env("OUTBOARD_BENCH_BINARY", binary);
    bench.env("OUTBOARD_BENCH_NODE", node).env("OUTBOARD_BENCH_PI", pi);
    ensure!(Process::start(&mut bench)?.wait()?.success(), "a benchmark failed");
    Ok(())
}
