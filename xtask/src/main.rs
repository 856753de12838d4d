//! Chores of this repository. Run `cargo xtask` for the list.

mod api;
mod bench;
mod chaos;
#[cfg(test)]
mod clients;
mod dist;
mod fuzz;
#[cfg(test)]
mod layers;
mod lint;
mod needs;
mod process;
mod python;
mod tally;
mod test;
mod typescript;
mod wasm;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  test [ARGUMENTS]   install and start what the tests need, then run `cargo test` with the arguments;
                     with --no-skip, tests that this machine cannot run fail
  services           start the same, print its variables, and stay up until interrupted
  lint               check formatting, clippy, licences, the Rust API, generated files, ruff, mypy, Biome and tsc
  generate           rewrite the clients' generated files, after a change to docs/openapi.json or a client
  api                compare the public Rust API with its snapshots
  snapshots          rewrite the snapshots of the HTTP API, the command's help and the Rust API
  fixture            keep stores written by this release, for later ones to open
  dist               make a release's archive and packages in target/dist; --binary PATH takes a binary already built
  bench [PARTS]      measure the release build beside its peers
  fuzz [TARGET]      run the fuzz targets under libFuzzer, each for `--seconds N`
  chaos [OPTIONS]    inject faults under traffic: --faults N, --seed N, --store NAME, --binary PATH
  wasm               build the engine as hosts/js/outboard-engine.wasm";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (command, rest) =
        arguments.split_first().map_or(("", &[][..]), |(command, rest)| (command, rest));
    let chore: fn(&[String]) -> Result<()> = match (command, rest) {
        ("test", _) => test::run,
        ("bench", _) => bench::run,
        ("fuzz", _) => fuzz::run,
        ("chaos", _) => chaos::run,
        ("services", []) => |_| needs::serve(),
        ("lint", []) => |_| lint::run(),
        ("generate", []) => |_| python::generate().and_then(|()| typescript::generate()),
        ("api", []) => |_| api::check(),
        ("snapshots", []) => |_| api::update_snapshots(),
        ("fixture", []) => |_| write_fixture(),
        ("dist", _) => dist::run,
        ("wasm", []) => |_| wasm::run(),
        ("help" | "--help" | "-h", _) => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match process::catch_interrupts().and_then(|()| chore(rest)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::from(if process::interrupted() { 130 } else { 1 })
        }
    }
}

/// Keeps stores that this release wrote, for all later ones to open.
fn write_fixture() -> Result<()> {
    test::run(&["--no-skip", "--test", "it", "upgrade::write", "--", "--ignored"].map(String::from))
}

/// The repository's top folder.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}

/// Where Cargo puts what it builds.
fn target() -> PathBuf {
    root().join(variable("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
