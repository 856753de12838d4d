//! `cargo xtask test`.

use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::needs::Services;
use crate::process::{self, Process};
use crate::tally::Tally;

/// Our own flag: a test that this machine cannot run fails.
const NO_SKIP: &str = "--no-skip";
const THREADS: &str = "RUST_TEST_THREADS";
/// Many tests spend their time waiting for a pod, a container or a takeover.
const FEWEST_THREADS: usize = 4;

pub(crate) fn run(given: &[String]) -> Result<()> {
    let may_skip = !given.iter().any(|it| it == NO_SKIP);
    let skips_root = may_skip && !process::is_root();
    let arguments = cargo_arguments(given, skips_root);
    // Installing mostly waits for the network and the disk, so the build goes on beside it.
    let mut build = process::cargo();
    build.args(arguments.iter().take_while(|it| !matches!(**it, "--" | "--doc")));
    let mut build =
        Process::start(build.args((!arguments.contains(&"--no-run")).then_some("--no-run")))?;
    let services = Services::start(|_| true)?;
    ensure!(build.wait()?.success(), "the tests did not build");

    let skippable = if may_skip { &services.unmet[..] } else { &[] };
    let (output, writer) = std::io::pipe()?;
    let mut command = process::cargo();
    if crate::variable(THREADS).is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        command.env(THREADS, cores.max(FEWEST_THREADS).to_string());
    }
    if !skippable.is_empty() {
        command.stderr(writer.try_clone()?).env("CARGO_TERM_COLOR", "never");
    }
    let mut cargo =
        Process::start(command.args(arguments).envs(&services.variables).stdout(writer))?;
    // It holds the pipe open.
    drop(command);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
        }
    });
    let mut tally = Tally::skipping(skippable);
    let status = loop {
        lines.try_iter().for_each(|line| show(tally.read(line)));
        match cargo.child.try_wait()? {
            Some(status) => break status,
            None => process::pause()?,
        }
    };
    drop(cargo);
    // A process that a test left behind may hold the pipe open.
    while let Ok(line) = lines.recv_timeout(Duration::from_secs(2)) {
        show(tally.read(line));
    }

    show(skips_root.then(|| "Not run (they need root): tests with `as_root` in their name".into()));
    show(tally.summary());
    if status.success() || tally.has_only_skips() {
        return Ok(());
    }
    show(services.unmet.iter().map(|need| format!("Missing: {}: {}", need.name, need.cause)));
    bail!("the tests failed ({status})")
}

fn show(lines: impl IntoIterator<Item = String>) {
    for line in lines {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}

fn cargo_arguments(given: &[String], skips_root: bool) -> Vec<&str> {
    let given: Vec<&str> = given.iter().map(String::as_str).filter(|it| *it != NO_SKIP).collect();
    let (for_cargo, for_tests) =
        given.split_at(given.iter().position(|it| *it == "--").unwrap_or(given.len()));
    let names_package =
        for_cargo.iter().any(|it| it.starts_with("-p") || it.starts_with("--package"));
    let defaults = ["--workspace", "--all-features", "--no-fail-fast"];
    let defaults = defaults.into_iter().skip(usize::from(names_package));
    let mut arguments = vec!["test"];
    arguments.extend(defaults.filter(|flag| !for_cargo.contains(flag)));
    arguments.extend(for_cargo);
    arguments.push("--");
    arguments.extend(for_tests.iter().skip(1));
    if skips_root {
        arguments.extend(["--skip", "as_root"]);
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(given: &str, skips_root: bool) -> String {
        cargo_arguments(&given.split_whitespace().map(String::from).collect::<Vec<_>>(), skips_root)
            .join(" ")
    }

    #[test]
    fn the_whole_workspace_runs_unless_a_package_is_named() {
        assert_eq!(command("", false), "test --workspace --all-features --no-fail-fast --");
        assert_eq!(
            command("-p xtask tally", false),
            "test --all-features --no-fail-fast -p xtask tally --"
        );
        assert_eq!(
            command("--workspace", false),
            "test --all-features --no-fail-fast --workspace --"
        );
    }

    #[test]
    fn an_ordinary_user_skips_the_tests_that_need_root() {
        assert!(
            command("-- --nocapture", true)
                .ends_with("--no-fail-fast -- --nocapture --skip as_root")
        );
    }

    #[test]
    fn ci_skips_nothing() {
        let script = std::fs::read_to_string(crate::root().join(".ci/run")).unwrap();
        let mut runs = script.lines().filter(|line| line.contains("xtask test")).peekable();
        assert!(runs.peek().is_some() && runs.all(|line| line.contains(NO_SKIP)), "{script}");
        assert!(!command(NO_SKIP, false).contains("skip"));
    }
}
