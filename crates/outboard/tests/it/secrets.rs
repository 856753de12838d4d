use std::convert::Infallible;

use outboard::sandbox::SandboxConfig;
use outboard::{Session, Tool};
use outboard_testkit::{Answer, Steps};
use serde_json::{Value, json};

use crate::test_env::*;

pub(crate) const TOKEN: &str = "dpl_4f9a1c7e2b8d6053";
pub(crate) const KEY: &str = "k3y-0f-the-pr0ject";

/// Checks what the provider was sent, and what the session shows.
pub(crate) async fn assert_unseen(test: &TestEnv, session: &Session, secrets: &[&str]) {
    let requests: Vec<_> = test.model.requests().iter().map(|request| request.json()).collect();
    let seen = json!([requests, history(session).await, session.info().await.unwrap()]).to_string();
    for secret in secrets {
        assert!(!seen.contains(secret), "{secret} is in {seen}");
    }
}

#[tokio::test]
async fn a_folders_secrets_reach_neither_the_provider_nor_the_store() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(".env"), format!("API_KEY={KEY}\nPORT=300000\n")).unwrap();
    std::fs::write(folder.path().join("AGENTS.md"), "Settings are in @.env\n").unwrap();
    let steps = Steps::new().on("look", [exec("env; grep -r API_KEY ."), Answer::echo()]);
    let test = TestEnv::new(steps).await;
    let sandbox = SandboxConfig::local().dir(folder.path()).env("DEPLOY_TOKEN", TOKEN);
    let session = test.session(agent().sandbox(sandbox)).await;

    let answer = session.ask("look").await.unwrap();
    assert!(answer.contains("DEPLOY_TOKEN=[redacted]") && answer.contains("API_KEY=[redacted]"));
    assert!(test.model.last_request().conversation.mentions("PORT=300000"));
    assert_unseen(&test, &session, &[TOKEN, KEY]).await;
    for file in ["outboard.db", "outboard.db-wal"] {
        let stored = std::fs::read(test.data().join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains(KEY));
    }
    test.finish().await;
}

#[tokio::test]
async fn messages_and_functions_results_are_masked_and_start_no_sandbox() {
    let steps = Steps::new().on("look", [Answer::call("peek", json!({})), Answer::echo()]);
    let mut test = TestEnv::new(steps.on("again", [Answer::text("Yes.")])).await;
    let (_, provider_key) =
        test.model.env().into_iter().find(|it| it.0 == "ANTHROPIC_API_KEY").unwrap();
    let both = format!("{TOKEN} {provider_key}");
    let result = both.clone();
    let peek = Tool::new("peek", "", move |_: Value| {
        std::future::ready(Ok::<_, Infallible>(result.clone()))
    });
    let agent = agent().tool(peek).sandbox(SandboxConfig::local().env("DEPLOY_TOKEN", TOKEN));
    let new = outboard::NewSession::new(agent).message(format!("look at {both}"));
    let session = test.outboard.session(new).await.unwrap();
    turn_end(&session, 1).await;
    assert!(outputs(&session).await[0].starts_with("[redacted] [redacted]\n"));

    let session = test.restart(&session).await;
    session.ask(format!("again: {both}")).await.unwrap();
    assert_eq!(all(&session, "user.message").await[1]["text"], "again: [redacted] [redacted]");
    assert_unseen(&test, &session, &[TOKEN, &provider_key]).await;
    assert!(states(&session).await.is_empty());
    test.finish().await;
}

#[tokio::test]
async fn a_pasted_log_is_masked_with_the_folders_secrets_before_any_sandbox_starts() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(".env"), format!("API_KEY={KEY}\n")).unwrap();
    let steps = Steps::new().on("explain", [Answer::text("Expired.")]);
    let test = TestEnv::new(steps.on("again", [Answer::text("Yes.")])).await;
    let agent = agent().sandbox(SandboxConfig::local().dir(folder.path()));
    let new = outboard::NewSession::new(agent).message(format!("explain: 401 for {KEY}"));
    let session = test.outboard.session(new).await.unwrap();
    turn_end(&session, 1).await;
    session.ask(format!("again: {KEY}")).await.unwrap();
    assert!(test.model.last_request().conversation.mentions("401 for [redacted]"));
    assert_unseen(&test, &session, &[KEY]).await;
    assert!(states(&session).await.is_empty());
    test.finish().await;
}

#[tokio::test]
async fn a_setup_that_fails_does_not_show_its_secrets() {
    let test = TestEnv::new(Steps::new().on("look", [exec("true"), Answer::echo()])).await;
    let sandbox = SandboxConfig::local().env("DEPLOY_TOKEN", TOKEN);
    let session = test.session(agent().sandbox(sandbox.setup("set -x; false $DEPLOY_TOKEN"))).await;
    assert!(session.ask("look").await.unwrap().contains("false [redacted]"));
    assert_unseen(&test, &session, &[TOKEN]).await;
    test.finish().await;
}

#[cfg(feature = "memory")]
#[tokio::test]
async fn the_memory_kind_masks_alike() {
    let test = TestEnv::new(Steps::new().on("look", [exec("cat app/.env"), Answer::echo()])).await;
    let session = test.session(agent().sandbox(SandboxConfig::memory())).await;
    let sandbox = session.sandbox().await.unwrap();
    sandbox.write_file("app/.env", format!("API_KEY={KEY}\n")).await.unwrap();
    assert!(session.ask("look").await.unwrap().contains("API_KEY=[redacted]"));
    assert_unseen(&test, &session, &[KEY]).await;
    test.finish().await;
}

#[tokio::test]
async fn the_mask_is_refused_as_input_only_once_it_may_stand_for_a_secret() {
    let write = Answer::call("save", json!({"text": "[redacted]"}))
        .and_call("exec", json!({"command": "echo '[redacted]'"}));
    let steps = Steps::new()
        .on("cue: write", [write, Answer::text("Done.")])
        .on("cue: read", [exec("cat notes"), Answer::text("Done.")]);
    let test = TestEnv::new(steps).await;
    let save = Tool::new("save", "", |_: Value| std::future::ready(Ok::<_, Infallible>("saved")));
    let session = test.session(agent().tool(save)).await;
    let (_, key) = test.model.env().into_iter().find(|it| it.0 == "ANTHROPIC_API_KEY").unwrap();
    session.sandbox().await.unwrap().write_file("notes", key).await.unwrap();
    for message in ["write", "read", "write"] {
        session.ask(format!("cue: {message}")).await.unwrap();
    }
    let is_refused = |output: &String| output.contains("must not be written in its place");
    let refused: Vec<_> = outputs(&session).await.iter().map(is_refused).collect();
    assert_eq!(refused, [false, false, false, true, true]);
    test.finish().await;
}
