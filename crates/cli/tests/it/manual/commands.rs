//! Shell examples that need only the binary and the model's stand-in.

use std::fs;

use outboard_testkit::{Answer, GitServer, Repository, Steps};

use super::example::assert_in_order;
use super::{Example, new_env};
use crate::pty::Terminal;
use crate::serve::Served;
use crate::test_env::{TestEnv, exec};

examples! {
    the_demo_runs_and_serves: "sh" in "README.md#try-it",
    each_way_to_use_it_works: "sh" in "README.md#use-it",
    a_session_goes_on_and_shows_its_changes: "sh" in "docs/cli.md#the-command-line",
    a_call_is_denied_with_a_reason: "console" in "docs/cli.md#approvals",
    the_command_is_a_client: "sh" in "docs/cli.md#with-a-server",
    a_chat_starts_and_goes_on: "sh" in "docs/chat.md#chat",
    a_chat_is_piped: "sh" in "docs/chat.md#pipes-and-plain-terminals",
    both_consoles_are_served: "sh" in "docs/console.md#the-console",
    the_server_says_where_it_is: "console" in "docs/api.md#the-http-api",
    one_machine_is_checked_and_serves: "sh" in "docs/deploy.md#one-machine",
    a_local_sandbox_runs_a_command_and_an_agent: "sh" in "docs/local.md#the-local-sandbox",
    the_agent_works_in_the_users_folder: "sh" in "docs/dir.md#your-own-folder-dir",
    a_repositorys_patch_applies: "sh" in "docs/repositories.md#repositories",
    any_chat_server_will_do: "sh" in "docs/testing.md#a-real-model",
}

const CONSOLE: &str = "<title>Outboard";

fn agent() -> Steps {
    Steps::new()
        .on("Fix the failing test", [exec("echo fixed >> notes"), Answer::text("Fixed.")])
        .on("changelog", [exec("echo changed > CHANGELOG"), Answer::text("Added.")])
        .on("fizzbuzz", [exec("echo fizz > fizzbuzz.py"), Answer::text("Written.")])
}

fn notes(env: &TestEnv) -> String {
    fs::read_to_string(env.path("work/notes")).unwrap()
}

async fn the_demo_runs_and_serves(example: Example) {
    let ran = example.with("cargo demo", "outboard demo").run(&new_env(agent()).await).await;
    assert_in_order(&ran.stdout, &["ran once", CONSOLE]);
}

async fn each_way_to_use_it_works(example: Example) {
    let env = new_env(agent()).await;
    let ran = example.with("outboard chat", "echo fizzbuzz | outboard chat").run(&env).await;
    assert_in_order(&ran.stdout, &["Done.\nFixed.\nWritten.\n42\nListening on", CONSOLE]);
    assert_eq!(notes(&env), "fixed\n");
}

async fn the_agent_works_in_the_users_folder(example: Example) {
    let env = new_env(agent()).await;
    example.run(&env).await;
    assert_eq!(notes(&env), "fixed\n");
}

async fn a_session_goes_on_and_shows_its_changes(example: Example) {
    let ran = example.run(&new_env(agent()).await).await;
    assert_in_order(&ran.stdout, &["Done.\nFixed.\nAdded.\n", "+changed", "+fixed"]);
}

async fn a_call_is_denied_with_a_reason(example: Example) {
    let mut env = new_env(Steps::new().on("Tidy up", [exec("rm -r build")])).await;
    env.set("NO_COLOR", "1");
    let mut terminal = Terminal::start(env.command(example.arguments()));
    terminal.expect("= no: ").await;
    terminal.type_line("n keep the cache");
    example.assert_shown_in(&terminal.end().await.1);
    assert!(env.model.last_request().mentions("keep the cache"));
}

async fn the_command_is_a_client(example: Example) {
    let env = new_env(agent()).await;
    let server = Served::start(&env).await;
    assert_eq!(
        example.with("http://127.0.0.1:7700", &server.url).run(&env).await.stdout,
        "Done.\n"
    );
    server.poll("/metrics", r#"/v1/sessions",status="201""#).await;
}

async fn a_chat_starts_and_goes_on(example: Example) {
    let env = new_env(agent()).await;
    example.with("outboard chat", "echo Hello | outboard chat").run(&env).await;
    let last = env.model.last_request();
    let said = last.user_texts().into_iter().filter(|text| ["Tidy up", "Hello"].contains(text));
    assert_eq!(said.collect::<Vec<_>>(), ["Tidy up", "Hello", "Hello"]);
}

async fn a_chat_is_piped(example: Example) {
    let env = new_env(agent()).await;
    example.run(&env).await;
    let answers = fs::read_to_string(env.path("work/answers.txt")).unwrap();
    assert_in_order(&answers, &["Written.", "Done.", "+fizz"]);
}

async fn both_consoles_are_served(example: Example) {
    assert_in_order(&example.run(&new_env(agent()).await).await.stdout, &[CONSOLE, CONSOLE]);
}

async fn the_server_says_where_it_is(example: Example) {
    let mut env = new_env(agent()).await;
    env.set("OUTBOARD_DATA_DIR", "");
    let example = example
        .with("--listen 127.0.0.1:7700", "--listen 127.0.0.1:0")
        .with("7700", "…")
        .with("/home/you", env.path("home").to_str().unwrap());
    let mut terminal = Terminal::start(env.command(example.arguments()));
    terminal.expect("#code=ob_").await;
    terminal.child.start_kill().unwrap();
    example.assert_shown_in(&terminal.end().await.1);
}

async fn one_machine_is_checked_and_serves(example: Example) {
    let mut env = new_env(agent()).await;
    env.set("OUTBOARD_TOKEN", "a-token-for-the-manual");
    env.set("POSTGRES_PASSWORD", "unused");
    let example = example
        .with("/var/lib/outboard", "../data")
        .with("127.0.0.1:7700", "127.0.0.1:0")
        .with("/var/run/docker.sock", ".");
    let ran = example.run(&env).await;
    assert_in_order(&ran.stdout, &["Outboard is ready.", CONSOLE, "is in OUTBOARD_TOKEN"]);
}

async fn a_local_sandbox_runs_a_command_and_an_agent(example: Example) {
    let env = new_env(agent()).await;
    assert_eq!(example.run(&env).await.stdout, "hi\nFixed.\n");
    assert_eq!(notes(&env), "fixed\n");
}

async fn a_repositorys_patch_applies(example: Example) {
    let (env, git) = (new_env(agent()).await, GitServer::start(None));
    let url = git.serve("app", &Repository::with_files([("notes", "broken\n")]));
    env.write("work/notes", "broken\n");
    example.with("https://example.com/team/app.git", &url).run(&env).await;
    assert_eq!(notes(&env), "broken\nfixed\n");
}

async fn any_chat_server_will_do(example: Example) {
    let env = new_env(Steps::new().on("uname -s", [exec("uname -s"), Answer::echo()])).await;
    let ran = example.with("http://127.0.0.1:18431", &env.model.url()).run(&env).await;
    assert!(ran.stdout.contains("Linux"), "{ran:?}");
}
