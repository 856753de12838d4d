//! `cargo xtask chaos`: the chaos tests of `outboard-cli`, for as long as is asked.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::needs::Services;
use crate::process::{self, cargo};

const OPTIONS: &str = "--faults N, --seed N, --store sqlite|postgres and --binary PATH";

#[derive(Debug, PartialEq)]
struct Options {
    /// In all. Without it the run is the short one that the tests have.
    faults: Option<usize>,
    seed: u64,
    stores: Vec<&'static str>,
    binary: Option<PathBuf>,
}

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let Options { faults, seed, stores, mut binary } = Options::parse(arguments)?;
    ensure!(process::is_root(), "the chaos run needs root, for its disks and its Docker daemon");
    if binary.is_none() && faults.is_some() {
        process::run(cargo().args(["build", "--release", "--package", "outboard-cli"]))?;
        binary = Some(crate::target().join("release/outboard"));
    }
    let services = Services::start(|need| {
        matches!(need, "Docker" | "PostgreSQL" | "Node.js" | "Claude Code and Codex")
    })?;
    for (number, store) in stores.iter().enumerate() {
        let mut test = cargo();
        // As `cargo xtask test` builds them, so that nothing is built twice.
        test.args(["test", "--workspace", "--all-features", "--test", "it", "--"]);
        test.args(["--nocapture", &format!("chaos::as_root_on_{store}")]);
        test.envs(&services.variables).env("OUTBOARD_TEST_SEED", seed.to_string());
        test.envs(binary.iter().map(|binary| ("OUTBOARD_CHAOS_BINARY", binary)));
        let share = faults.map(|faults| (faults + number) / stores.len());
        test.envs(share.map(|share| ("OUTBOARD_CHAOS_FAULTS", share.to_string())));
        process::run(&mut test)?;
    }
    Ok(())
}

impl Options {
    fn parse(arguments: &[String]) -> Result<Self> {
        let mut options =
            Self { faults: None, seed: 1, stores: vec!["sqlite", "postgres"], binary: None };
        for pair in arguments.chunks(2) {
            let [name, value] = pair else { bail!("{} needs a value; give {OPTIONS}", pair[0]) };
            let not_a_number = || format!("{name} takes a number, not {value:?}");
            match name.as_str() {
                "--faults" => options.faults = Some(value.parse().with_context(not_a_number)?),
                "--seed" => options.seed = value.parse().with_context(not_a_number)?,
                "--store" => {
                    options.stores.retain(|store| store == value);
                    ensure!(!options.stores.is_empty(), "--store takes sqlite or postgres");
                }
                "--binary" => {
                    let found = std::fs::canonicalize(value);
                    options.binary = Some(found.with_context(|| format!("--binary {value}"))?);
                }
                _ => bail!("there is no option {name}; there are {OPTIONS}"),
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        Options::parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn options_are_read_and_a_wrong_one_is_named() {
        let options = parse("--faults 1000 --store postgres --seed 7").unwrap();
        assert_eq!(
            options,
            Options { faults: Some(1000), seed: 7, stores: vec!["postgres"], binary: None }
        );
        for wrong in ["--faults", "--faults many", "--store mysql", "--binary /no/such", "--x 1"] {
            let name = wrong.split(' ').next().unwrap();
            assert!(parse(wrong).unwrap_err().to_string().contains(name), "{wrong}");
        }
    }
}
