use outboard_sandbox::{Network, SandboxConfig, Sandboxes};

use super::Host;
use crate::commands::{refused, run};

const PIPENV: &str = "home/.local/share/virtualenvs/app";

fn project(host: &Host) -> SandboxConfig {
    SandboxConfig::local().dir(host.root.join("project")).network(Network::None)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rust_project_builds_offline_from_the_users_toolchain_and_crates() {
    let host = Host::new();
    // This test was itself built with `itoa`, so the user's cache has it.
    let lock = include_str!("../../../../../Cargo.lock");
    let version = lock.split("name = \"itoa\"\n").nth(1).unwrap().split('"').nth(1).unwrap();
    let manifest =
        format!("[package]\nname = 'a'\nedition = '2024'\n[dependencies]\nitoa = '={version}'");
    host.write("project/Cargo.toml", &manifest);
    host.write(
        "project/src/lib.rs",
        r#"#[test] fn prints() { assert_eq!(itoa::Buffer::new().format(7), "7") }"#,
    );
    host.sh("cd project; cargo generate-lockfile --offline");
    let output = run(&host.create(project(&host)).await, "cargo test --lib").await;
    assert!(output.contains("test prints ... ok"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_python_project_is_tested_with_the_users_own_python() {
    let host = Host::new();
    let test = "import ssl, sqlite3, unittest\nclass T(unittest.TestCase):\n  def test(self): self.assertEqual(1, 1)";
    host.write("project/test_a.py", test);
    let sandbox = host.create(project(&host)).await;
    assert!(run(&sandbox, "python3 -m unittest 2>&1").await.contains("Ran 1 test"));
    let which = "python3 -c 'import sys; print(sys.prefix)'";
    assert_eq!(run(&sandbox, which).await, host.sh(which));
}

#[tokio::test(flavor = "multi_thread")]
async fn toolchains_come_without_credentials_and_with_caches_of_their_own() {
    let host = Host::with(|root| {
        let home = root.join("home").display().to_string();
        let path = format!("{home}/bin:{home}/.nvm/versions/node/v1/bin:/usr/bin");
        let builder =
            Sandboxes::builder(root.join("data")).variable("PATH", path).variable("HOME", home);
        let builder = builder.variable("VIRTUAL_ENV", root.join(PIPENV).display().to_string());
        let unset = ["CARGO_HOME", "NVM_DIR", "PYTHONUSERBASE", "npm_config_cache"];
        unset.into_iter().fold(builder, |builder, name| builder.variable(name, ""))
    });
    let secrets = [
        ".cargo/credentials.toml",
        ".npmrc",
        ".npm/_logs/a",
        ".nvm/versions/node/v1/etc/npmrc",
        "bin/deploy",
        "miniconda3/envs/other/pip.conf",
        ".conda/envs/other/.condarc",
        ".conda/envs/other/pip.conf",
        ".local/share/keyrings/login",
    ];
    for path in secrets {
        host.write(&format!("home/{path}"), "hush");
    }
    host.write("home/.cargo/config.toml", "registry.token = 'hush'\nbuild.jobs = 3");
    host.write("home/.cargo/registry/cache/old", "old\n");
    host.write("home/.nvm/versions/node/v1/bin/node", "#!/bin/sh\necho mine");
    host.write(&format!("{PIPENV}/pyvenv.cfg"), "shown");
    let user_site = host.sh("PYTHONUSERBASE=home/.local /usr/bin/python3 -m site --user-site");
    host.write(&format!("{user_site}/installed.py"), "print('for the user')");
    host.sh("mkdir project; chmod -R go-rwx home; chmod u+x home/.nvm/versions/node/v1/bin/node");
    let before = host.sh("ls -lR --full-time home/.cargo");

    let sandbox = host.create(project(&host)).await;
    assert_eq!(run(&sandbox, "node; grep jobs $CARGO_HOME/config.toml").await, "mine\njobs = 3");
    assert_eq!(run(&sandbox, "grep -rls hush ../home || true").await, "");
    assert_eq!(run(&sandbox, "python3 -m installed").await, "for the user");
    assert_eq!(run(&sandbox, "cat $VIRTUAL_ENV/pyvenv.cfg").await, "shown");
    refused(&sandbox, "touch $(which node)", "Read-only file system").await;
    run(&sandbox, "cd $CARGO_HOME/registry/cache; echo more >>old; echo new >new").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, "cd $CARGO_HOME/registry/cache; cat old new").await, "old\nmore\nnew");
    assert_eq!(host.sh("ls -lR --full-time home/.cargo"), before);

    let without = host.create(project(&host).toolchains(false)).await;
    assert_eq!(run(&without, "ls ..").await, "project");
}

#[tokio::test(flavor = "multi_thread")]
async fn as_root_a_home_in_opt_is_not_taken_for_a_package() {
    let folder = tempfile::tempdir_in("/opt").expect("this test needs root");
    let home = folder.path().display().to_string();
    let host = Host::with(|root| {
        let builder = Sandboxes::builder(root.join("data")).variable("HOME", &home);
        builder.variable("PATH", format!("{home}/.local/bin:/usr/bin"))
    });
    host.sh(&format!("cd {home}; mkdir -p .local/bin; echo hush >.env; chmod -R a+rX ."));
    let sandbox = host.create(SandboxConfig::local()).await;
    refused(&sandbox, &format!("cat {home}/.env"), "No such file").await;
}
