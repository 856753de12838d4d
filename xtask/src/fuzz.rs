//! `cargo xtask fuzz`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::process::{self, Process, cargo};

const FOLDER: &str = "target/fuzz";

/// Only the crate under test gets these, so that coverage of its dependencies does not distract libFuzzer.
const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// Runs each target that `CRATE[::FILTER]` picks under libFuzzer, and prints a line for it.
pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let (wanted, seconds) = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => ("", "10"),
        ["--seconds", seconds] => ("", *seconds),
        [wanted] => (*wanted, "10"),
        [wanted, "--seconds", seconds] | ["--seconds", seconds, wanted] => (*wanted, *seconds),
        _ => bail!("usage: cargo xtask fuzz [CRATE[::FILTER]] [--seconds N]"),
    };
    ensure!(seconds.parse().is_ok_and(|it: u32| it > 0), "--seconds takes a whole number from 1");
    let (wanted, filter) = wanted.split_once("::").unwrap_or((wanted, ""));
    let crates = crates_with_targets()?;
    ensure!(
        wanted.is_empty() || crates.iter().any(|name| name == wanted),
        "{wanted:?} has no fuzz targets; these crates do: {}",
        crates.join(", ")
    );

    let (mut tried, mut failed) = (0, 0);
    for name in crates.iter().filter(|name| wanted.is_empty() || *name == wanted) {
        let tests = build(name)?;
        let list = process::output(Command::new(&tests).args(["--list", "fuzz::"]))?;
        let targets = list.lines().filter_map(|line| line.strip_suffix(": test"));
        for target in targets.filter(|target| target.contains(filter)) {
            tried += 1;
            failed += usize::from(!fuzz_target(&tests, name, target, seconds)?);
        }
    }
    ensure!(tried > 0, "no target of {wanted} has {filter:?} in its name");
    ensure!(failed == 0, "{failed} of {tried} targets failed");
    Ok(())
}

fn crates_with_targets() -> Result<Vec<String>> {
    let grep = ["-C", "crates", "grep", "-l", "^outboard-fuzz", "--", "*/Cargo.toml"];
    let manifests = process::output(&mut process::in_root("git", &grep))?;
    Ok(manifests.lines().map(|path| path.replace("/Cargo.toml", "")).collect())
}

/// The crate's unit tests, instrumented and linked with libFuzzer.
fn build(name: &str) -> Result<PathBuf> {
    let folder = crate::root().join("crates").join(name);
    let unit = if folder.join("src/lib.rs").exists() { "--lib" } else { "--bin=outboard" };
    let mut build = cargo();
    build.args(["rustc", unit, "--profile=test", "--all-features"]);
    build.arg("--message-format=json-render-diagnostics");
    build.arg("--manifest-path").arg(folder.join("Cargo.toml"));
    build
        .arg("--target-dir")
        .arg(crate::root().join(FOLDER).join("build"))
        .arg("--")
        .args(COVERAGE);
    // With these, `bolero` builds and links libFuzzer.
    build.env("RUSTFLAGS", "--cfg fuzzing --cfg fuzzing_libfuzzer");
    let messages = process::output(build.stderr(Stdio::inherit()))?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let path = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    path.context("Cargo named no executable")
}

fn fuzz_target(tests: &Path, name: &str, target: &str, seconds: &str) -> Result<bool> {
    let folder = crate::root().join(FOLDER).join(name).join(target.replace("::", "."));
    fs::create_dir_all(folder.join("corpus"))?;
    let log = File::create(folder.join("log"))?;
    let mut command = Command::new(tests);
    command.args([target, "--exact", "--nocapture"]).stdout(log.try_clone()?).stderr(log);
    // An input that fails is saved in the corpus too, so the next run begins with it.
    let options =
        "-max_len=4096 -rss_limit_mb=1024 -dict=dictionary -artifact_prefix=corpus/ corpus";
    command.env("BOLERO_LIBFUZZER_ARGS", format!("-max_total_time={seconds} {options}"));
    let status = Process::start(command.current_dir(&folder))?.wait()?;

    let log = String::from_utf8_lossy(&fs::read(folder.join("log"))?).into_owned();
    let done = log.lines().find_map(|line| line.strip_prefix("Done ")).filter(|_| status.success());
    println!("{name}::{target}: {}", done.unwrap_or("FAILED"));
    if done.is_none() {
        let is_progress = |line: &&str| line.starts_with('#') || line.starts_with("INFO:");
        let is_shown = |line: &&str| !is_progress(line) && !line.contains("NEW_FUNC");
        log.lines().filter(is_shown).for_each(|line| eprintln!("    {line}"));
    }
    Ok(done.is_some())
}
