//! `cargo xtask wasm`.

use std::fs;

use anyhow::Result;

use crate::needs::wasm_rust::{self, TARGET};
use crate::process::{self, cargo};

/// Builds the engine's module, puts it beside the JavaScript host, and prints its path.
pub(crate) fn run() -> Result<()> {
    // A folder of its own, since the compiler may not be the one that builds the rest.
    let target = crate::root().join("target/portable");
    let mut build = cargo();
    build.args(["rustc", "--package", "outboard-wasm", "--lib", "--crate-type", "cdylib"]);
    build.args(["--profile", "wasm", "--target", TARGET, "--target-dir"]).arg(&target);
    process::run(build.env("RUSTC", wasm_rust::compiler()?))?;
    let module = crate::root().join("hosts/js/outboard-engine.wasm");
    // By way of a rename, since a test may be reading the last one.
    let draft = module.with_extension(format!("wasm.{}", std::process::id()));
    let size = fs::copy(target.join(TARGET).join("wasm/outboard_wasm.wasm"), &draft)?;
    fs::rename(draft, &module)?;
    eprintln!("xtask: the module is {size} bytes");
    println!("{}", module.display());
    Ok(())
}
