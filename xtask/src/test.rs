//! `cargo xtask test`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::needs::Services;
use crate::process::{self, Process};

const THREADS: &str = "RUST_TEST_THREADS";
/// Many tests spend their time waiting for a pod, a container or a takeover.
const FEWEST_THREADS: usize = 4;

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let arguments = cargo_arguments(arguments, process::is_root());
    // Installing mostly waits for the network and the disk, so the build goes on beside it.
    let mut build = process::cargo();
    build.args(arguments.iter().take_while(|it| !matches!(**it, "--" | "--doc")));
    let mut build =
        Process::start(build.args((!arguments.contains(&"--no-run")).then_some("--no-run")))?;
    let services = Services::start()?;
    ensure!(build.wait()?.success(), "the tests did not build");

    let mut command = process::cargo();
    if crate::variable(THREADS).is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        command.env(THREADS, cores.max(FEWEST_THREADS).to_string());
    }
    command.args(arguments).envs(services.variables()).stdout(Stdio::piped());
    let mut cargo = Process::start(&mut command)?;
    let stdout = cargo.child.stdout.take().expect("stdout is piped");
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            let _ = writeln!(std::io::stdout(), "{line}");
            let _ = sender.send(line);
        }
    });
    let status = cargo.wait()?;
    drop(cargo);

    let mut tally = Tally::default();
    // A process that a test left behind may hold the pipe open.
    while let Ok(line) = lines.recv_timeout(Duration::from_secs(2)) {
        tally.read(&line);
    }
    for test in &tally.ignored {
        println!("Not run (opt-in): {test}");
    }
    if !process::is_root() {
        println!("Not run (they need root): tests with `as_root` in their name");
    }
    for problem in services.problems() {
        println!("Missing: {problem}");
    }
    println!("{} passed, {} failed, {} skipped", tally.passed, tally.failed, tally.ignored.len());
    ensure!(status.success(), "the tests failed ({status})");
    Ok(())
}

fn cargo_arguments(given: &[String], is_root: bool) -> Vec<&str> {
    let given: Vec<&str> = given.iter().map(String::as_str).collect();
    let (for_cargo, for_tests) =
        given.split_at(given.iter().position(|it| *it == "--").unwrap_or(given.len()));
    let names_package =
        for_cargo.iter().any(|it| it.starts_with("-p") || it.starts_with("--package"));
    let defaults = ["--workspace", "--all-features", "--no-fail-fast"]
        .into_iter()
        .skip(usize::from(names_package));
    let mut arguments = vec!["test"];
    arguments.extend(defaults.filter(|flag| !for_cargo.contains(flag)));
    arguments.extend(for_cargo);
    arguments.push("--");
    arguments.extend(for_tests.iter().skip(1));
    if !is_root {
        arguments.extend(["--skip", "as_root"]);
    }
    arguments
}

/// The totals of all test binaries.
#[derive(Debug, Default, PartialEq)]
struct Tally {
    passed: u64,
    failed: u64,
    ignored: Vec<String>,
}

impl Tally {
    fn read(&mut self, line: &str) {
        if let Some(result) = line.strip_prefix("test result: ") {
            let words: Vec<&str> = result.split(' ').collect();
            let count = |label| {
                words.windows(2).find(|pair| pair[1] == label).and_then(|pair| pair[0].parse().ok())
            };
            self.passed += count("passed;").unwrap_or(0);
            self.failed += count("failed;").unwrap_or(0);
        } else if let Some((name, reason)) =
            line.strip_prefix("test ").and_then(|it| it.split_once(" ... ignored"))
        {
            self.ignored.push(format!("{name}{}", reason.replacen(", ", ": ", 1)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(given: &str, is_root: bool) -> String {
        cargo_arguments(&given.split_whitespace().map(String::from).collect::<Vec<_>>(), is_root)
            .join(" ")
    }

    #[test]
    fn the_whole_workspace_runs_unless_a_package_is_named() {
        assert_eq!(command("", true), "test --workspace --all-features --no-fail-fast --");
        assert_eq!(
            command("-p xtask tally", true),
            "test --all-features --no-fail-fast -p xtask tally --"
        );
        assert_eq!(
            command("--workspace", true),
            "test --all-features --no-fail-fast --workspace --"
        );
    }

    #[test]
    fn an_ordinary_user_skips_the_tests_that_need_root() {
        assert!(
            command("-- --nocapture", false)
                .ends_with("--no-fail-fast -- --nocapture --skip as_root")
        );
    }

    #[test]
    fn totals_add_up_and_ignored_tests_keep_their_reasons() {
        let mut tally = Tally::default();
        tally.read("test live::works ... ignored, needs a key, and a network");
        tally.read("test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.00s");
        tally.read("test result: FAILED. 2 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s");
        assert_eq!(
            tally,
            Tally {
                passed: 5,
                failed: 1,
                ignored: vec!["live::works: needs a key, and a network".into()]
            }
        );
    }
}
