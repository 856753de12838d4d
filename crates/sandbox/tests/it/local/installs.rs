//! Package managers, with packages from files.

use outboard_sandbox::conformance::environment::{PIP_INSTALL, WHEEL};
use outboard_sandbox::{Network, SandboxConfig, Sandboxes};

use super::Host;
use crate::commands::run;

const NPM_INSTALL: &str = r#"mkdir -p hello; cd hello
    echo '{"name": "hello", "version": "1.0.0", "bin": "hello.js"}' >package.json
    printf '#!/usr/bin/env node\nconsole.log(__filename)' >hello.js
    export npm_config_update_notifier=false
    npm install --global --offline --no-audit --no-fund --silent "./$(npm pack --silent)""#;

#[tokio::test(flavor = "multi_thread")]
async fn npm_and_pip_install_programs_that_outlast_sleep_with_and_without_toolchains() {
    let host = Host::new();
    host.sh("mkdir project");
    let plain = SandboxConfig::local().network(Network::None);
    for config in [plain.clone(), plain.dir(host.root.join("project"))] {
        let sandbox = host.create(config).await;
        run(&sandbox, NPM_INSTALL).await;
        // An active environment of the user's may have no pip.
        run(&sandbox, &format!("{WHEEL}; /usr/bin/{PIP_INSTALL}")).await;
        sandbox.sleep().await.unwrap();
        assert!(run(&sandbox, "hello").await.starts_with("/home/sandbox/.local/lib/node_modules"));
        assert!(run(&sandbox, "greet").await.contains("/.local/lib/python3"));
        // nvm refuses to start if it finds a prefix in any of these.
        let prefixes = "env | grep -iE '^(npm_config_)?prefix='; grep -s prefix ~/.npmrc; true";
        assert_eq!(run(&sandbox, prefixes).await, "");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cargo_installs_a_program_on_the_path() {
    let host = Host::new();
    host.write("project/Cargo.toml", "[package]\nname = 'hello'\nedition = '2024'");
    host.write("project/src/main.rs", r#"fn main() { print!("hello") }"#);
    let config = SandboxConfig::local().network(Network::None).dir(host.root.join("project"));
    let install = "cargo install -q --offline --debug --path . && hello";
    assert_eq!(run(&host.create(config).await, install).await, "hello");
}

#[tokio::test(flavor = "multi_thread")]
async fn pip_installs_into_the_users_active_environment_for_the_sandbox_alone() {
    let host = Host::with(|root| {
        let venv = root.join("venv").display().to_string();
        let builder = Sandboxes::builder(root.join("data"));
        builder.variable("PATH", format!("{venv}/bin:/usr/bin")).variable("VIRTUAL_ENV", venv)
    });
    host.sh("mkdir project; /usr/bin/python3 -m venv --without-pip --system-site-packages venv");
    let config = SandboxConfig::local().network(Network::None).dir(host.root.join("project"));
    let sandbox = host.create(config).await;
    run(&sandbox, &format!("{WHEEL}; {PIP_INSTALL} --no-user")).await;
    sandbox.sleep().await.unwrap();
    assert!(run(&sandbox, "greet").await.contains("/venv/lib/"));
    assert_eq!(host.sh("find venv -name 'greet*'"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn cargo_builds_a_member_of_a_workspace_whose_top_is_read_only() {
    let host = Host::new();
    host.write("project/Cargo.toml", "[workspace]\nmembers = ['hello']\nresolver = '3'");
    host.write("project/.gitignore", "target\nCargo.lock");
    host.write("project/hello/Cargo.toml", "[package]\nname = 'hello'\nedition = '2024'");
    host.write("project/hello/src/main.rs", r#"fn main() { print!("hello") }"#);
    host.sh("cd project; git init -q; git add .");
    let config = |dir| SandboxConfig::local().network(Network::None).dir(host.root.join(dir));
    let whole = host.create(config("project")).await;
    run(&whole, "cargo build -q --offline && test -x target/debug/hello").await;
    let member = host.create(config("project/hello")).await;
    assert_eq!(run(&member, "cargo run -q --offline").await, "hello");
}
