//! Branches, judged at the repository that receives them.

use crate::fixture::{World, assert_fails, sh};

#[tokio::test(flavor = "multi_thread")]
async fn each_push_extends_the_branch_whatever_the_agent_did_to_its_own_history() {
    let world = World::with(&[("a", "one\n")]);
    let repo = world.repo().author("Ada <ada@example.com>");
    let session = world.session(&repo).await;
    let mirror_state = || sh(&world.mirror(), "find . -type f | sort");
    let mirror_before = mirror_state();
    assert_fails(session.push(&repo, "fix/it").await, "nothing_to_push", "no changed file");
    assert_eq!(world.sh("git branch --list fix/it"), "");

    session.sh("echo two > a; git commit -qam 'By the agent'; echo loose > b").await;
    let first = session.push(&repo, "fix/it").await.unwrap();
    assert_eq!(
        world.sh("git log --format='%an: %s' main..fix/it"),
        "Ada: It's $done\nAda: By the agent"
    );
    assert_eq!(session.sh("git status -s; git log -1 --format=%s").await, "?? b\nBy the agent");
    assert_eq!(session.push(&repo, "fix/it").await.unwrap(), first);

    for work in [
        "echo more > b",
        "git add .; git commit -qm b",
        "echo three > a; git commit -qa --amend -m again",
    ] {
        session.sh(work).await;
        let before = world.sh("git rev-parse fix/it");
        let commit = session.push(&repo, "fix/it").await.unwrap();
        assert_eq!(
            world
                .sh(&format!("git merge-base --is-ancestor {before} fix/it; git rev-parse fix/it")),
            commit
        );
        assert_eq!(world.sh("git show fix/it:a fix/it:b"), session.sh("cat a b").await);
    }
    assert_eq!(mirror_state(), mirror_before);
    assert_eq!(sh(&world.path("data/mirrors/scratch"), "ls -A"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_push_is_never_forced_and_a_refusal_gives_the_reason() {
    let world = World::with(&[]);
    let session = world.session(&world.repo()).await;
    session.sh("echo work > a").await;
    let theirs = world.commit(&[("b", "theirs")]);
    world.sh("git branch shared");
    assert_fails(session.push(&world.repo(), "shared").await, "push_rejected", "never forced");
    assert_eq!(world.sh("git rev-parse shared"), theirs);

    world.sh("mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\necho frozen today; exit 1' > update; chmod +x update");
    assert_fails(session.push(&world.repo(), "new").await, "push_rejected", "frozen today");
    for branch in ["--force", "+shared", "a:shared", "", "HEAD", "refs/tags/v1"] {
        assert_fails(session.push(&world.repo(), branch).await, "invalid_input", "`branch`");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_repository_gets_its_first_commit() {
    let world = World::new();
    world.sh("git init -q --bare");
    let session = world.session(&world.repo()).await;
    assert_eq!(session.diff().await.unwrap(), b"");
    assert_fails(session.push(&world.repo(), "main").await, "nothing_to_push", "no changed file");
    for content in ["one", "two"] {
        assert_eq!(
            session.sh(&format!("echo {content} > a; git branch --show-current")).await,
            "main"
        );
        session.push(&world.repo(), "main").await.unwrap();
        assert_eq!(world.sh("git show main:a"), content);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_commit_is_stopped_in_quarantine() {
    let world = World::with(&[]);
    let repo = world.repo();
    let session = world.session(&repo).await;
    let commit = r"printf 'tree %s\nparent %s\nauthor A 1 +0000\ncommitter A 1 +0000\n\nx\n' $(git rev-parse HEAD: HEAD)";
    session
        .sh(&format!(
            "git update-ref HEAD $({commit} | git hash-object -t commit -w --literally --stdin)"
        ))
        .await;
    assert_fails(session.push(&repo, "work").await, "workspace_failed", "missingEmail");
    assert_eq!(world.sh("git branch --list work"), "");
}
