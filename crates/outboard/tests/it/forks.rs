use futures_util::FutureExt;
use outboard::sandbox::SandboxConfig;
use outboard::{NewSession, SessionFilter};
use outboard_testkit::{Answer, Repository, Steps};
use serde_json::json;

use crate::test_env::*;

fn steps() -> Steps {
    Steps::new()
        .on("add", [exec("echo $WORD >> notes"), Answer::text("ok")])
        .on("serve", [Answer::call("spawn", json!({"command": "sleep 600"})), Answer::text("ok")])
        .on("hold", [exec(&held("a"))])
        .on("chat", [Answer::text("ok")])
        .summary(Answer::text("Goal: add notes."))
}

#[tokio::test]
async fn a_fork_has_the_conversation_and_the_files_and_then_goes_its_own_way() {
    let test = TestEnv::new(steps()).await;
    let source = test.session(agent().sandbox(SandboxConfig::new().env("WORD", "one"))).await;
    source.ask("add").await.unwrap();
    source.compact().await.unwrap();
    source.ask("serve").await.unwrap();

    let fork = source.fork().await.unwrap();
    let (before, copied) = (history(&source).await, history(&fork).await);
    assert!(
        before
            .iter()
            .zip(&copied)
            .all(|(a, b)| (a.seq, &a.kind) == (b.seq, &b.kind) && b.session == fork.id())
    );
    event(&fork, json!({"type": "process.exited"})).await;
    fork.ask("add").await.unwrap();
    assert!(test.model.last_request().conversation.mentions("Goal: add notes."));
    assert_eq!(
        (read(&source, "notes").await, read(&fork, "notes").await),
        ("one\n".into(), "one\none\n".into())
    );

    source.delete().await.unwrap();
    assert_eq!(fork.ask("add").await.unwrap(), "ok");
    test.finish().await;
}

#[tokio::test]
async fn a_fork_of_a_chat_starts_no_sandbox() {
    let test = TestEnv::new(steps()).await;
    let source = test.session(agent()).await;
    source.ask("chat").await.unwrap();
    let fork = source.fork().await.unwrap();
    fork.ask("chat").await.unwrap();
    assert_eq!(test.model.last_request().conversation.replies(), 1);
    assert_eq!(test.outboard.stats().awake_sandboxes, 0);
    test.finish().await;
}

#[tokio::test]
async fn a_fork_of_a_users_folder_works_on_a_copy() {
    let (test, folder) = (TestEnv::new(steps()).await, Repository::with_files([("old", "old\n")]));
    let source = test
        .session(agent().sandbox(SandboxConfig::new().dir(folder.path()).env("WORD", "one")))
        .await;
    source.ask("add").await.unwrap();
    let fork = source.fork().await.unwrap();
    fork.ask("add").await.unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("notes")).unwrap(), "one\n");
    assert_eq!(read(&fork, "notes").await, "one\none\n");
    let patch = String::from_utf8(fork.diff().await.unwrap()).unwrap();
    assert!(patch.starts_with("diff --git a/notes") && patch.ends_with("+one\n+one\n"), "{patch}");
    test.finish().await;
}

#[tokio::test]
async fn a_session_is_not_forked_in_mid_turn() {
    let test = TestEnv::new(steps()).await;
    let source = test.outboard.session(NewSession::new(agent()).message("hold")).await.unwrap();
    assert_eq!(source.fork().await.unwrap_err().code(), "busy");
    assert_eq!(test.outboard.sandboxes().list(None, 9).await.unwrap().len(), 1);
    test.finish().await;
}

#[tokio::test]
async fn a_fork_whose_caller_leaves_is_finished_so_that_each_sandbox_has_its_session() {
    let test = TestEnv::new(steps()).await;
    let source = test.session(agent()).await;
    assert!(source.fork().now_or_never().is_none());
    soon(async {
        while test.outboard.sessions(SessionFilter::default()).await.unwrap().data.len() < 2 {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(test.outboard.sandboxes().list(None, 9).await.unwrap().len(), 2);
    test.finish().await;
}

#[tokio::test]
async fn a_fork_marks_what_it_inherited_and_has_a_bill_and_a_budget_of_its_own() {
    let expensive = Answer::text("ok").usage(outboard_testkit::Usage {
        input: 10,
        output: 100_000,
        ..Default::default()
    });
    let mut test = TestEnv::new(expensive).await;
    let source =
        test.session(agent().limits(outboard::Limits::default().usd_per_session(0.5))).await;
    source.ask("chat").await.unwrap();
    assert_eq!(source.ask("chat").await.unwrap_err().code(), "cost_limit");
    let (fork, once) = (source.fork().await.unwrap(), source.info().await.unwrap());
    assert_eq!(fork.info().await.unwrap().total_usage, outboard::Usage::default());
    let fork = test.restart(&fork).await;
    fork.ask("chat").await.unwrap();

    let info = fork.info().await.unwrap();
    let inherited = info.inherited.unwrap();
    assert_eq!(
        (inherited.session.as_deref(), inherited.last_seq),
        (Some(source.id()), once.last_seq)
    );
    assert_eq!([&info.usage, &inherited.usage, &test.outboard.stats().usage], [&once.usage; 3]);
    let marks: Vec<_> =
        all(&fork, "agent.message").await.iter().map(|it| it["inherited"] == true).collect();
    assert_eq!(marks, [true, false]);
    let second = fork.fork().await.unwrap().info().await.unwrap();
    assert_eq!(
        (second.usage.output_tokens, second.inherited.unwrap().usage.output_tokens),
        (0, 200_000)
    );
    test.finish().await;
}
