use std::{os::unix::process::CommandExt, process::Command};

use super::{Host, is_root};

const USER: u32 = 4242;

/// A closed home with a Rust toolchain, one crate as yet unpacked, and a Python environment.
const HOME: &str = r#"
    mkdir -p home/.rustup/toolchains/own home/.cargo/registry
    (cd "${CARGO_HOME:-$HOME/.cargo}/registry" &&
     cp --parents cache/*/itoa-* index/*/config.json index/*/.cache/it/oa/itoa "$OLDPWD/home/.cargo/registry")
    cp "${CARGO_HOME:-$HOME/.cargo}/config.toml" home/.cargo 2>/dev/null || true
    /usr/bin/python3 -m venv --without-pip home/venv
    chown -hR 4242:4242 home; chmod 700 home; chmod 755 .
    link() { cp -al "$@" 2>/dev/null || cp -a "$@"; }
    link "$(rustc --print sysroot)/bin" "$(rustc --print sysroot)/lib" home/.rustup/toolchains/own
"#;

#[tokio::test(flavor = "multi_thread")]
async fn as_root_all_of_this_holds_for_a_plain_user_too() {
    assert!(is_root(), "this test needs root");
    let host = Host::new();
    host.sh(&format!("{HOME} link '{}' tests", std::env::current_exe().unwrap().display()));
    let home = host.root.join("home").display().to_string();
    let output = Command::new(host.root.join("tests"))
        .args(["local::", "--skip", "as_root", "--skip", "kinds::"])
        .env_clear()
        .env("HOME", &home)
        .env("PATH", format!("{home}/venv/bin:{home}/.rustup/toolchains/own/bin:/usr/bin:/bin"))
        .env("VIRTUAL_ENV", format!("{home}/venv"))
        .env("CARGO_PKG_NAME", env!("CARGO_PKG_NAME"))
        .current_dir("/")
        .uid(USER)
        .gid(USER)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("a_rust_project"), "{said}");
}
