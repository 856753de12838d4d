//! A Rust compiler that can build for WebAssembly.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::programs;
use crate::process;

pub(crate) const TARGET: &str = "wasm32-unknown-unknown";
/// conda-forge has no wasm32 library for 1.95.
const CONDA_VERSION: &str = "1.96.0";

/// The usual compiler if it has the target or rustup can add it, else conda-forge's.
pub(crate) fn compiler() -> Result<PathBuf> {
    if let Some(given) = crate::variable("OUTBOARD_TEST_WASM_RUSTC") {
        return Ok(given.into());
    }
    let usual = crate::variable("RUSTC").unwrap_or_else(|| "rustc".into());
    let has_target = || {
        process::output(Command::new(&usual).args(["--print", "target-libdir", "--target", TARGET]))
            .is_ok_and(|folder| Path::new(&folder).is_dir())
    };
    // Once conda-forge's is installed, rustup has had its chance.
    if !has_target() && !super::cache()?.join("wasm-rust/bin/rustc").exists() {
        let _ = process::output(Command::new("rustup").args(["target", "add", TARGET]));
    }
    if has_target() {
        return Ok(usual.into());
    }
    let [rust, library] =
        [format!("rust={CONDA_VERSION}"), format!("rust-std-{TARGET}={CONDA_VERSION}")];
    let advice = format!("Rust has no {TARGET} target; run `rustup target add {TARGET}`");
    Ok(programs::from_conda("wasm-rust", &[&rust, &library], &advice)?.join("bin/rustc"))
}
