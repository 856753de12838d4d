//! Shell examples that need a daemon, a database or other programs.

use std::fs;

use outboard_testkit::e2b::E2bServer;
use outboard_testkit::{Answer, FxStandIn, PostgresDatabase, Steps, supplied};
use serde_json::json;

use super::example::assert_in_order;
use super::{Example, new_env};
use crate::sandbox::listed;
use crate::test_env::{TestEnv, exec};

examples! {
    a_page_is_served_from_docker: "sh" in "docs/cli.md#sandbox",
    a_command_runs_in_docker: "sh" in "docs/docker.md#the-docker-sandbox",
    as_root_a_command_runs_in_kubernetes: "sh" in "docs/kubernetes.md#kubernetes",
    a_command_runs_in_e2b: "sh" in "docs/e2b.md#use",
    an_agent_has_a_browser: "sh" in "docs/browser.md#the-browser",
    claude_code_works_in_the_folder: "sh" in "docs/harnesses.md#harnesses",
    fx_is_checked_and_answers: "sh" in "docs/fx.md#the-fx-harness",
    a_store_moves_to_postgres: "sh" in "docs/deploy.md#moving-from-sqlite",
}

/// The image that the docs use.
pub(super) const IMAGE: &str = "python:3.13-slim";

/// A test environment on the tests' daemon, and an image with Python.
pub(super) async fn docker() -> (TestEnv, String) {
    let mut env = new_env(Steps::new()).await;
    env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    (env, supplied("OUTBOARD_TEST_DOCKER_IMAGE"))
}

/// The same on the tests' cluster.
pub(super) async fn kubernetes() -> (TestEnv, String) {
    let mut env = new_env(Steps::new()).await;
    env.set("KUBECONFIG", supplied("OUTBOARD_TEST_BACKEND_KUBECONFIG"));
    (env, supplied("OUTBOARD_TEST_KUBERNETES_IMAGE"))
}

async fn a_page_is_served_from_docker(example: Example) {
    let (env, image) = docker().await;
    env.write("work/script.py", "print(6 * 7)");
    env.write("work/index.html", "A page.");
    assert_in_order(&example.with(IMAGE, &image).run(&env).await.stdout, &["42\n", "A page."]);
    assert!(listed(&env).await.is_empty());
}

async fn a_command_runs_in_docker(example: Example) {
    let (env, image) = docker().await;
    assert_eq!(example.with(IMAGE, &image).run(&env).await.stdout, "hi\n");
}

async fn as_root_a_command_runs_in_kubernetes(example: Example) {
    let (env, image) = kubernetes().await;
    let ran = example.with(IMAGE, &image).run(&env).await;
    assert_in_order(&ran.stdout, &["would be admitted", "Outboard is ready.\nhi\n"]);
}

async fn a_command_runs_in_e2b(example: Example) {
    let (mut env, cloud) = (new_env(Steps::new()).await, E2bServer::start().await);
    cloud.env().into_iter().for_each(|(name, value)| env.set(name, value));
    assert!(example.run(&env).await.stdout.starts_with("Linux "));
    assert!(cloud.machines().is_empty() && cloud.refusals().is_empty());
}

async fn an_agent_has_a_browser(example: Example) {
    let open = Answer::call("browser_open", json!({"url": "data:text/html,<title>Join</title>"}));
    let mut env = new_env(Steps::new().on("sign-up form", [open, Answer::echo()])).await;
    env.set("PATH", format!("{}:/usr/bin:/bin", supplied("OUTBOARD_TEST_BROWSER_PATH")));
    assert_in_order(&example.run(&env).await.stdout, &["\"Join\""]);
}

async fn claude_code_works_in_the_folder(example: Example) {
    let fix = Answer::call("Bash", json!({"command": "echo fixed > notes"}));
    let mut env = new_env(Steps::new().on("Fix the failing test", [fix])).await;
    env.set("PATH", format!("{}/.bin:/usr/bin:/bin", supplied("OUTBOARD_TEST_HARNESSES")));
    example.run(&env).await;
    assert_eq!(fs::read_to_string(env.path("work/notes")).unwrap(), "fixed\n");
}

async fn fx_is_checked_and_answers(example: Example) {
    let env = new_env(Steps::new().on("Hello", [exec("echo $((6 * 7))"), Answer::echo()])).await;
    env.write("home/fx/fx-core.wasm", fs::read(FxStandIn::New.path()).unwrap());
    assert_in_order(&example.run(&env).await.stdout, &["newer generation", "ready.\n", "42\n"]);
}

async fn a_store_moves_to_postgres(example: Example) {
    let (mut env, database) = (new_env(Steps::new()).await, PostgresDatabase::create());
    env.run(["run", "Hello"]).await.succeeded();
    let before = env.session("last").await;
    example.with("postgres://…", &format!("'{}'", database.url())).run(&env).await;
    env.set("OUTBOARD_DATABASE_URL", database.url());
    assert_eq!(env.session("last").await, before);
}
