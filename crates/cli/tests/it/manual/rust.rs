//! Rust examples. The blocks are copied to `rust_blocks.rs`, where they get what they take for granted.
//!
//! As doctests they would need hidden lines, which a reader of the Markdown sees, and could not get a stand-in.

use std::fs;
use std::path::Path;
use std::process::Command;

use outboard_testkit::{Answer, Steps};
use serde_json::json;

use super::example::assert_in_order;
use super::services::{IMAGE, docker, kubernetes};
use super::{new_env, root, rust_blocks as blocks};
use crate::test_env::{Exited, TestEnv, exec};

/// Set in the process that runs a block, to the image that it is to use.
pub(super) const IMAGE_VARIABLE: &str = "OUTBOARD_TEST_BLOCK_IMAGE";

pub(super) fn has_copy_of(block: &str) -> bool {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    let sources = [
        include_str!("rust_blocks.rs"),
        // The sandbox crate's tests run these two.
        include_str!("../../../../sandbox/examples/driver.rs"),
        include_str!("../../../../sandbox/tests/it/own_driver.rs"),
    ];
    bare(&sources.concat()).contains(&bare(&block.replace(&format!("{IMAGE:?}"), "image()")))
}

/// Runs `block` in the test environment that `place` makes, and asserts what it prints.
/// Blocks read the environment and the working folder, so the test runs again in a process of its own.
fn assert_prints(
    block: impl AsyncFnOnce() -> blocks::Outcome,
    place: impl AsyncFnOnce() -> (TestEnv, String),
    pieces: &[&str],
) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    if std::env::var_os(IMAGE_VARIABLE).is_some() {
        return runtime.block_on(block()).unwrap();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    runtime.block_on(async {
        let (env, image) = place().await;
        let mut again = env.program(&std::env::current_exe().unwrap());
        again.args(["--exact", &test, "--nocapture"]).env(IMAGE_VARIABLE, image);
        let printed = Exited::of(again.spawn().unwrap()).await.succeeded().stdout;
        assert_in_order(&printed, &[pieces, &["1 passed"]].concat());
        env.model.assert_sound();
    });
}

async fn local() -> (TestEnv, String) {
    let look_up = Answer::call("look_up_order", json!({"id": 17}));
    let script = Steps::new()
        .on("order 17", [look_up, Answer::echo()])
        .on("our client", [exec("echo Acme Ltd"), Answer::echo()])
        .on("kernel", [exec("uname -s"), Answer::echo()]);
    (new_env(script).await, "none".into())
}

#[test]
fn a_function_is_a_tool() {
    assert_prints(blocks::tools, local, &["Order 17 left the depot", "Order 17 left the depot"]);
}

#[test]
fn a_hook_changes_a_result() {
    assert_prints(blocks::hooks, local, &["the customer"]);
}

#[test]
fn a_session_answers() {
    assert_prints(blocks::library, local, &["Linux"]);
}

#[test]
fn a_client_asks_a_server_and_answers_its_calls() {
    let mut server = None;
    let with_server = async || {
        let (mut env, image) = local().await;
        env.set("OUTBOARD_TOKEN", "token-for-the-docs");
        let url = server.insert(crate::serve::Served::start(&env).await).url.clone();
        env.set("OUTBOARD_URL", url);
        (env, image)
    };
    assert_prints(blocks::client, with_server, &["Linux", "fig\npear", "Order 17 left the depot"]);
}

#[test]
fn a_turn_is_followed_to_its_end() {
    assert_prints(blocks::following, local, &["answered: true"]);
}

#[test]
fn a_sandbox_runs_commands_processes_and_tools() {
    assert_prints(
        blocks::sandboxes,
        local,
        &["http://127.0.0.1:", "1 in app", "42\n[Exit code 0]"],
    );
}

#[test]
fn a_service_runs_a_command_once() {
    assert_prints(blocks::service, local, &["started job-17", "finished job-17: migrated"]);
}

#[test]
fn a_sandbox_is_in_memory() {
    assert_prints(blocks::memory, local, &[]);
}

#[test]
fn a_sandbox_is_in_docker() {
    assert_prints(blocks::docker, docker, &["Python 3."]);
}

#[test]
fn as_root_a_sandbox_is_in_kubernetes() {
    assert_prints(blocks::kubernetes, kubernetes, &["Python 3."]);
}

#[tokio::test]
async fn the_stand_in_starts() {
    blocks::stand_in().await;
}

/// What `cargo run --example` runs.
#[tokio::test]
async fn each_example_program_runs() {
    let folder = Path::new(env!("CARGO_BIN_EXE_outboard")).with_file_name("examples");
    let programs = [
        ("conversation", "Go on with the id sbx_"),
        ("driver", "\nusr\n"),
        ("hooks", "asking "),
        ("orders", "Leeds depot"),
        ("own_loop", "Hello, world\n[Exit code 0]"),
        ("pool", "prepared request-3 in"),
        ("task", "apple\nfig\npear\n"),
    ];
    let crates = fs::read_dir(root().join("crates")).unwrap().flatten();
    let sources = crates.flat_map(|it| fs::read_dir(it.path().join("examples"))).flatten();
    assert_eq!(sources.count(), programs.len(), "an example is not listed here");
    // Cargo builds them with the tests, unless it was given a package or a filter.
    if programs.iter().any(|(name, _)| !folder.join(name).exists()) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--workspace", "--all-features", "--examples"]);
        assert!(cargo.status().unwrap().success());
    }
    let (env, _) = local().await;
    for (name, words) in programs {
        let ran = Exited::of(env.program(&folder.join(name)).spawn().unwrap()).await.succeeded();
        assert_in_order(&ran.stdout, &[words]);
    }
}
