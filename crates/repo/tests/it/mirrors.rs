//! Resolving what a session starts from.

use std::fs;

use outboard_repo::{Prepared, Repo, Workspaces, validate};

use crate::fixture::{World, assert_fails, passes_with, sh};

#[tokio::test]
async fn nothing_to_prepare_touches_no_disk() {
    let world = World::new();
    let Prepared { origin, instructions, .. } = world.workspaces.prepare(None, None).await.unwrap();
    assert!(origin.is_empty() && instructions.is_empty() && !world.path("data").exists());
}

#[tokio::test]
async fn a_branch_a_tag_a_commit_and_the_default_each_give_their_commit() {
    let world = World::with(&[]);
    let [tagged, short, whole, side, main] =
        [1, 2, 3, 4, 5].map(|n| world.commit(&[("n", &n.to_string())]));
    world.sh(&format!(
        "git tag -am one v1 {tagged}; git branch fix/it {side}; git tag fix/it {tagged}"
    ));
    world.sh(&format!("git update-ref refs/pull/7/head {whole}"));
    for (reference, commit) in [
        ("v1", &tagged),
        (&short[..9].to_uppercase(), &short),
        (&whole, &whole),
        ("pull/7/head", &whole),
        ("fix/it", &side),
        ("refs/tags/fix/it", &tagged),
        ("HEAD", &main),
        ("", &main),
    ] {
        let origin = world.pin(&world.repo().reference(reference)).await.unwrap();
        assert_eq!(origin.commit(), Some(commit.as_str()), "{reference}");
    }
    let newer = world.commit(&[]);
    let by_url = Repo::new(format!("file://{}", world.project.display()).replace(' ', "%20"));
    assert_eq!(world.pin(&by_url).await.unwrap().commit(), Some(&*newer));
}

#[tokio::test]
async fn a_default_branch_that_was_never_pushed_gives_way_to_the_only_one() {
    let world = World::with(&[]);
    let commit = world.sh(
        "git init -q --bare -b master ../bare; git push -q ../bare main:trunk; git rev-parse main",
    );
    let repo = Repo::new(world.path("bare").to_str().unwrap());
    assert_eq!(world.pin(&repo).await.unwrap().commit(), Some(&*commit));
}

#[tokio::test]
async fn what_does_not_exist_is_named() {
    let world = World::with(&[]);
    assert_fails(world.pin(&world.repo().reference("mian")).await, "unknown_ref", "such as main");
    for id in ["abcdef12".to_owned(), "1".repeat(40)] {
        assert_fails(world.pin(&world.repo().reference(&id)).await, "unknown_ref", &id);
    }
    assert_fails(
        world.pin(&Repo::new(world.path("gone").to_str().unwrap())).await,
        "repo_unreachable",
        "`repo.url`",
    );
    assert_fails(
        world.workspaces.prepare(None, Some(&world.path("gone"))).await,
        "invalid_input",
        "`dir`",
    );

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://ada:hunter22@{}/a.git", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let error = world.pin(&Repo::new(url)).await.unwrap_err();
    assert!(
        error.code().as_str() == "repo_unreachable" && !format!("{error:?}").contains("hunter22"),
        "{error}"
    );
}

#[tokio::test]
async fn options_that_git_would_misread_are_refused() {
    for url in [
        "",
        "--upload-pack=true",
        "ssh://-oOption/a",
        "git@-oOption:a",
        "ext::true",
        "git://host/a",
        "a\nb",
        "https:///a",
    ] {
        assert_fails(validate(&Repo::new(url)), "invalid_input", "`repo.url`");
    }
    let world = World::with(&[]);
    for name in ["--all", "+main", "a..b", "main:other", "main~1", "*", "a b", "a.lock", "@{1}"] {
        assert_fails(world.pin(&world.repo().reference(name)).await, "invalid_input", "`repo.ref`");
    }
    assert_fails(
        world.pin(&world.repo().author("A\n[core] <a@b>")).await,
        "invalid_input",
        "`repo.author`",
    );
    assert_fails(
        validate(&Repo::new("https://host/a").token("a\nhost=b")),
        "invalid_input",
        "`repo.token`",
    );
    let both = world.workspaces.prepare(Some(&world.repo()), Some(&world.project)).await;
    assert_fails(both, "invalid_input", "only one");

    world.pin(&world.repo()).await.unwrap();
    assert_fails(
        world.pin(&Repo::new(world.mirror().to_str().unwrap())).await,
        "invalid_input",
        "own mirrors",
    );
}

#[test]
fn a_token_is_stored_but_never_shown() {
    for repo in
        [Repo::new("https://host/a").token("hunter22"), Repo::new("https://ada:hunter22@host/a")]
    {
        assert_eq!(serde_json::to_string(&repo.redacted()).unwrap(), r#"{"url":"https://host/a"}"#);
        assert!(!format!("{repo:?}").contains("hunter22"));
        assert_eq!(
            serde_json::from_value::<Repo>(serde_json::to_value(&repo).unwrap()).unwrap(),
            repo
        );
    }
}

#[tokio::test]
async fn a_backend_without_git_says_so() {
    if std::env::var_os("PATH").is_some_and(|path| path == "/dev/null") {
        let world = World::new();
        return assert_fails(world.pin(&world.repo()).await, "git_missing", "install git");
    }
    passes_with("a_backend_without_git_says_so", &[("PATH", "/dev/null")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_sessions_fill_one_mirror_at_once() {
    let world = World::with(&[]);
    let mut tasks = tokio::task::JoinSet::new();
    let commits = [0, 1, 2, 3].map(|n| {
        let commit = world.commit(&[("AGENTS.md", &format!("rule {n}"))]);
        world.sh(&format!("git branch b{n}"));
        commit
    });
    for (n, commit) in commits.into_iter().enumerate().cycle().take(12) {
        let (workspaces, repo) =
            (Workspaces::new(world.path("data")), world.repo().reference(format!("b{n}")));
        tasks.spawn(async move {
            let Prepared { origin, instructions, .. } =
                workspaces.prepare(Some(&repo), None).await.unwrap();
            assert_eq!(origin.commit(), Some(&*commit));
            assert!(instructions[0].text.ends_with(&format!("rule {n}")));
        });
    }
    tasks.join_all().await;
    sh(&world.mirror(), "git fsck --strict");
}

#[tokio::test]
async fn what_a_killed_git_left_behind_does_not_block_the_next_session() {
    let world = World::with(&[]);
    world.pin(&world.repo()).await.unwrap();
    let newer = world.commit(&[("a", "b")]);
    let locks = format!("config.lock refs/incoming.lock packed-refs.lock refs/pins/{newer}.lock");
    sh(&world.mirror(), &format!("rm HEAD; touch objects/pack/tmp_pack_x {locks}"));
    assert_eq!(world.pin(&world.repo()).await.unwrap().commit(), Some(&*newer));
    assert!(!world.mirror().join("objects/pack/tmp_pack_x").exists());
}

#[tokio::test]
async fn a_pinned_commit_outlives_a_forced_push_and_is_fetched_again_or_reported_lost() {
    let world = World::with(&[("docs/AGENTS.md", "old rule")]);
    let origin = world.pin(&world.repo()).await.unwrap();
    let rule = async || world.workspaces.instructions_for(&origin, "docs/a").await.remove(0).text;

    fs::remove_dir_all(world.mirror()).unwrap();
    world.workspaces.restore(&origin, &world.repo()).await.unwrap();
    assert!(rule().await.ends_with("old rule"));

    world.sh("echo new > docs/AGENTS.md; git commit -qa --amend -m new; git reflog expire --expire=now --all");
    world.sh("git gc -q --prune=now");
    world.pin(&world.repo()).await.unwrap();
    sh(&world.mirror(), "git gc -q --prune=now");
    assert!(rule().await.ends_with("old rule"));

    fs::remove_dir_all(world.mirror()).unwrap();
    assert_fails(
        world.workspaces.restore(&origin, &world.repo()).await,
        "mirror_lost",
        origin.commit().unwrap(),
    );
}

#[tokio::test]
async fn a_backend_killed_in_the_middle_of_a_fetch_does_not_block_the_next() {
    const NAME: &str = "a_backend_killed_in_the_middle_of_a_fetch_does_not_block_the_next";
    if let Ok(root) = std::env::var("BACKEND_ROOT") {
        fs::write(format!("{root}/pid"), std::process::id().to_string()).unwrap();
        let repo = Repo::new(format!("git@host.invalid:{root}/my project"));
        let workspaces = Workspaces::new(format!("{root}/data"));
        let Prepared { instructions, .. } = workspaces.prepare(Some(&repo), None).await.unwrap();
        return assert!(instructions[0].text.ends_with("rule"));
    }
    // It takes the place of ssh and connects nowhere. Its second run is the first backend's fetch.
    let ssh = r#"#!/bin/sh
        cd "$(dirname "$0")"; echo >> runs
        [ "$(wc -l < runs)" -ne 2 ] || kill -9 "$(cat pid)"
        for last; do :; done; eval "$last""#;
    let world = World::with(&[("AGENTS.md", "rule"), ("../ssh", ssh)]);
    let root = world.sh("cd ..; chmod +x ssh; pwd");
    let variables = [("BACKEND_ROOT", &*root), ("GIT_SSH_COMMAND", &format!("{root}/ssh"))];
    let mut backend = std::process::Command::new(std::env::current_exe().unwrap());
    assert_eq!(backend.arg(NAME).envs(variables).output().unwrap().status.code(), None);
    passes_with(NAME, &variables);
    sh(&world.mirror(), "git fsck --strict");
}
