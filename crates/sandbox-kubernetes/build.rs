//! Builds `src/loader.rs`, the static Linux program that brings the guest into a pod.

use std::{env, fs, path::Path, process::Command};

const SOURCE: &str = "src/loader.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var(name).unwrap_or_default();
    let loader = Path::new(&variable("OUT_DIR")).join("loader");
    // If it cannot be built it is left empty, and starting a pod says so.
    fs::write(&loader, "").expect("OUT_DIR is writable");
    let target = variable("DEP_OUTBOARD_DRIVER_TARGET");
    if target.is_empty() {
        return;
    }
    let status = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(variable("DEP_OUTBOARD_DRIVER_FLAGS").split('\x1f'))
        .args(["--target", &target, SOURCE, "-o"])
        .arg(&loader)
        .status();
    if !status.is_ok_and(|status| status.success()) {
        println!("cargo::warning=Kubernetes sandboxes will not start: {SOURCE} did not build");
        fs::write(loader, "").expect("OUT_DIR is writable");
    }
}
