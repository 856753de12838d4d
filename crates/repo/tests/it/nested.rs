//! Repositories inside the workspace.

use crate::fixture::{Place, World, assert_fails, assert_warns, paths_in};

const MAKE: &str =
    "make() { git init -q \"$1\"; echo 1 | tee \"$1/code\" \"$1/kept.log\"; git -C \"$1\" add -f .
    git -C \"$1\" -c user.name=A -c user.email=a@b commit -qm x; }";

#[tokio::test(flavor = "multi_thread")]
async fn work_in_a_dirs_submodules_and_nested_repositories_is_in_its_diff() {
    for (place, root) in
        [(Place::Local, ":"), (Place::Local, "rm -rf .git sub"), (Place::Docker, ":")]
    {
        let world = World::with(&[(".gitignore", "*.log\n/repos\n")]);
        world.sh(&format!(
            "{MAKE}; make ../lib; git -c protocol.file.allow=always submodule add -q ../lib sub; git commit -qm sub
            make 'my app'; make 'my app/deep'; make repos/ignored; echo dirty | tee -a sub/code 'my app/code'
            echo private >> 'my app/.git/info/exclude'; {root}; cp -a . ../before"
        ));
        let session = world.session_in(&world.project, place).await;
        assert_eq!(session.changes().await, Default::default());

        let folders = if root == ":" { "sub my* my*/deep repos/*" } else { "my* my*/deep repos/*" };
        let work = format!(
            "for f in {folders}; do (cd \"$f\"; echo 2 | tee -a code new; rm kept.log); done; touch 'my app/private'"
        );
        session.sh(&work).await;
        let diff = session.changes().await;
        assert_warns(&diff.warnings, &[("ignored_files", &[": `my app/private`."])]);
        if place == Place::Local {
            assert_eq!(session.fork().await.changes().await.patch, diff.patch);
        }
        drop(session);
        world.apply(&world.path("before"), diff);
        world.sh("diff -r -x private . ../before");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submodule_outside_a_sparse_checkout_is_not_taken_for_gone() {
    let world = World::with(&[("src/a", "1\n")]);
    world.sh("git update-index --add --cacheinfo 160000 $(git rev-parse HEAD) vendor/lib
        git commit -qm lib; mkdir -p vendor/lib; git sparse-checkout set src; rm -rf vendor");
    let session = world.session_in_dir().await;
    session.sh("echo 2 >> src/a").await;
    let diff = session.changes().await;
    assert_eq!((paths_in(&diff), diff.warnings), (vec!["src/a".to_owned()], vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_repository_that_is_gone_is_named() {
    let world = World::with(&[("a", "1\n")]);
    world.sh(&format!("{MAKE}; make removed; make emptied"));
    let session = world.session_in_dir().await;
    session.sh("echo 2 >> a; echo 2 >> emptied/code").await;
    session.sandbox.sleep().await.unwrap();
    world.sh("rm -rf removed emptied/.git");
    let diff = session.changes().await;
    assert_eq!(paths_in(&diff), ["a"]);
    assert_warns(&diff.warnings, &[("files_left_out", &["`removed`", "`emptied`"])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repository_made_in_the_checkout_is_pushed_as_its_files_and_never_as_a_link() {
    let world = World::with(&[("a", "1\n")]);
    let (repo, session) = (world.repo(), world.session(&world.repo()).await);
    session.sh(&format!("{MAKE}; make tool")).await;
    for (branch, work) in [("untracked", ":"), ("staged", "git add -A 2>/dev/null")] {
        session.sh(work).await;
        session.push(&repo, branch).await.unwrap();
        assert_eq!(
            world.sh(&format!("git ls-tree -r --name-only {branch}")),
            "a\ntool/code\ntool/kept.log"
        );
    }
    for work in [
        "git commit -qm link",
        "git submodule -q add ./tool tool 2>/dev/null || :; git commit -qa --amend -m x",
    ] {
        session.sh(work).await;
        assert_fails(session.push(&repo, "committed").await, "push_incomplete", "`tool`");
        assert!(paths_in(&session.changes().await).contains(&"tool/code".to_owned()));
    }
    assert_eq!(world.sh("git branch --list committed"), "");
}
