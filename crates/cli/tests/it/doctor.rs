use outboard_testkit::{ModelServer, PostgresDatabase, Steps, psql};
use serde_json::Value;

use crate::test_env::TestEnv;

pub(crate) fn check<'a>(findings: &'a Value, subject: &str) -> &'a Value {
    let mut checks = findings["checks"].as_array().unwrap().iter();
    checks.find(|check| check["subject"] == subject).unwrap_or_else(|| panic!("{findings}"))
}

#[tokio::test]
async fn a_sound_machine_is_ready_and_no_key_is_shown() {
    let env = TestEnv::new(Steps::new()).await;
    let ran = env.run(["doctor"]).await.succeeded();
    assert!(ran.stdout.contains("memory_mb cap") && ran.stdout.ends_with("is ready.\n"), "{ran:?}");
    assert!(!ran.stdout.contains(ModelServer::KEY));
    assert_eq!(env.model.request_count(), 0);
}

#[tokio::test]
async fn each_problem_comes_with_its_fix() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.variables.retain(|(name, _)| !name.ends_with("_KEY"));
    env.set("PATH", "/nowhere");
    let findings = env.run(["doctor", "--json"]).await.exited(1, "").json();
    assert!(check(&findings, "default model")["fix"].as_str().unwrap().contains("OPENAI_API_KEY"));
    assert_eq!(check(&findings, "git")["status"], "warning");
    assert_eq!(check(&findings, "local sandbox")["status"], "ok");

    env.set("OUTBOARD_DATA_DIR", env.write("a-file", ""));
    let findings = env.run(["doctor", "--json"]).await.exited(1, "").json();
    assert_eq!(check(&findings, "data folder")["status"], "problem");

    env.config("modle = 'a/b'");
    assert!(env.run(["doctor"]).await.exited(1, "").stdout.contains("outboard.toml:1:1"));
}

#[tokio::test]
async fn completions_know_the_commands() {
    let env = TestEnv::new(Steps::new()).await;
    assert!(env.run(["completions", "bash"]).await.succeeded().stdout.contains("--data-dir"));
    env.run(["completions"]).await.exited(2, "name the shell");
}

#[tokio::test]
async fn the_database_is_checked_and_its_password_is_not_shown() {
    let (mut env, database) = (TestEnv::new(Steps::new()).await, PostgresDatabase::create());
    env.set("OUTBOARD_DATABASE_URL", database.url());
    let findings = env.run(["doctor", "--json"]).await.succeeded().json();
    let finding = check(&findings, "database")["finding"].as_str().unwrap();
    assert!(finding.starts_with("PostgreSQL at ") && finding.ends_with("nodes: 0"), "{finding}");
    let syncs = psql(database.url(), "SHOW fsync") == "on";
    assert_eq!(findings.to_string().contains("set fsync = on"), !syncs);

    env.set("OUTBOARD_DATABASE_URL", database.url().replacen('@', "hush@", 1));
    let findings = env.run(["doctor", "--json"]).await.exited(1, "").json();
    assert_eq!(check(&findings, "database")["fix"], "check the URL's user and password");
    assert!(!findings.to_string().contains("hush"));
}

#[tokio::test]
async fn a_key_command_runs_beside_its_file_and_headers_and_ends_are_reported() {
    let mut env = TestEnv::new(Steps::new()).await;
    let config = "model = 'google/gemini-4-argon'\n[providers.openai]\n\
                  key_command = 'test -e outboard.toml && echo hush-0123456789'\n\
                  headers = { x-team = 'hush' }";
    env.config(config);
    env.set("ANTHROPIC_WORKSPACE_ID", "wrkspc_1");
    let shown = env.run(["doctor"]).await.succeeded().stdout;
    for words in ["`key_command` prints a key", "x-team", "anthropic-workspace-id", "ended on 2026"]
    {
        assert!(shown.contains(words) && !shown.contains("hush"), "{words}: {shown}");
    }
    env.config(config.replace("test -e", "test ! -e"));
    let findings = env.run(["doctor", "--json"]).await.exited(1, "").json();
    assert_eq!(check(&findings, "provider openai")["status"], "problem");
}
