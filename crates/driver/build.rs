//! Builds the guest as a static Linux program, for `src/guest.rs` to embed.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rerun-if-env-changed=OUTBOARD_GUEST");
    let target = linux_target();
    // For the build scripts of drivers that compile a program of their own.
    println!("cargo::metadata=target={}", target.as_deref().unwrap_or_default());
    println!("cargo::metadata=flags={}", static_flags().join("\x1f"));
    let program = match env::var_os("OUTBOARD_GUEST").filter(|path| !path.is_empty()) {
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            fs::read(&path).unwrap_or_else(|error| {
                panic!("cannot read OUTBOARD_GUEST ({}): {error}", path.display())
            })
        }
        None => target.map(|target| build(&target, &out)).unwrap_or_default(),
    };
    let mut digest = DefaultHasher::new();
    digest.write(&program);
    println!("cargo::rustc-env=OUTBOARD_GUEST_DIGEST={:016x}", digest.finish());
    fs::write(out.join("guest"), program).expect("OUT_DIR is writable");
}

/// On other systems the guest needs the musl target. Without it none is embedded, and starting a sandbox says so.
fn linux_target() -> Option<String> {
    if variable("CARGO_CFG_TARGET_OS") == "linux" {
        return Some(variable("TARGET"));
    }
    let target = format!("{}-unknown-linux-musl", variable("CARGO_CFG_TARGET_ARCH"));
    let output = Command::new(variable("RUSTC"))
        .args(["--print", "target-libdir", "--target", &target])
        .output()
        .ok()?;
    let libraries = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim());
    // While the folder is missing this script runs at every build, so adding the target takes effect.
    println!("cargo::rerun-if-changed={}", libraries.display());
    libraries.is_dir().then_some(target)
}

fn build(target: &str, out: &Path) -> Vec<u8> {
    let source = PathBuf::from(variable("DEP_OUTBOARD_GUEST_SOURCE"));
    // `text` lies beside the guest only in this repository. A published crate does not change.
    let parts = ["src", "Cargo.toml", "../text/src"].map(|part| source.join(part));
    for part in parts.iter().filter(|part| part.exists()) {
        println!("cargo::rerun-if-changed={}", part.display());
    }
    // One folder for all profiles, so that the guest is built once for debug, release and clippy.
    let shared =
        out.ancestors().take(6).filter(|folder| folder.join("CACHEDIR.TAG").exists()).last();
    let folder = shared.unwrap_or(out).join("guest-build");

    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--features", "program"])
        .args(["--bin", "outboard-guest", "--target", target])
        .arg("--manifest-path")
        .arg(source.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env("CARGO_ENCODED_RUSTFLAGS", static_flags().join("\x1f"))
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "s")
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_STRIP", "true")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo can run itself");
    assert!(
        status.success(),
        "the sandbox's guest did not build. If the linker misses libc, install the static one (glibc-static on Fedora), \
         or set OUTBOARD_GUEST to a guest built elsewhere"
    );
    fs::read(folder.join(target).join("release/outboard-guest"))
        .expect("a successful build leaves the program")
}

fn static_flags() -> Vec<String> {
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        flags.push("-Clinker=rust-lld".to_owned());
    } else if let Ok(linker) = env::var("RUSTC_LINKER") {
        flags.push(format!("-Clinker={linker}"));
    }
    flags
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name} for build scripts"))
}
