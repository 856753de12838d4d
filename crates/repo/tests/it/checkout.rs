//! What arrives in the sandbox.

use outboard_repo::Repo;
use outboard_sandbox::SandboxConfig;

use crate::fixture::{World, assert_fails};

#[tokio::test(flavor = "multi_thread")]
async fn the_pinned_commit_arrives_with_its_own_history_and_no_other() {
    let world = World::with(&[("a", "one")]);
    world.sh("git checkout -qb other");
    let other = world.commit(&[("private", "other branch")]);
    world.pin(&world.repo()).await.unwrap();
    world.sh("git checkout -q main; ln -s a link; echo 'echo ran' > run; chmod +x run");
    let commit = world.commit(&[("a", "two")]);
    let origin =
        world.pin(&world.repo().author(r#"Ada "A\L" King <ada@example.com>"#)).await.unwrap();
    world.commit(&[("a", "later")]);

    let session = world.start(origin, SandboxConfig::local()).await;
    assert_eq!(session.sh("git rev-parse HEAD origin/main").await, format!("{commit}\n{commit}"));
    assert_eq!(
        session.sh("git fsck --strict; git status -sb; ./run; cat link").await,
        "## main\nran\ntwo"
    );
    assert_eq!(
        session
            .sh(&format!("git rev-list --count HEAD; git cat-file -e {other} || echo absent"))
            .await,
        "2\nabsent"
    );
    let author =
        session.sh("git commit -q --allow-empty -m x; git log -1 --format='%an <%ae>'").await;
    assert_eq!(author, r#"Ada "A\L" King <ada@example.com>"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn provisioning_again_completes_a_cut_checkout_and_never_undoes_work() {
    let world = World::with(&[("a", "one"), ("b", "two")]);
    let session = world.session(&world.repo()).await;
    session.sh("rm .git/outboard/complete .git/objects/pack/*.idx a; echo t > b; touch .git/index.lock").await;
    std::fs::remove_dir_all(world.mirror()).unwrap();
    session.provision().await.unwrap();
    assert_eq!(session.sh("git fsck; git status -s; cat a b").await, "onetwo");

    session.sh("echo work > a").await;
    session.provision().await.unwrap();
    assert_eq!(session.sh("cat a; rm -rf .git; git init -q").await, "work");
    assert_fails(session.provision().await, "workspace_failed", "another repository");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_without_git_gets_the_whole_checkout() {
    let world = World::with(&[(".gitattributes", "tests export-ignore\n"), ("tests/a", "kept")]);
    world.sh("git lfs install --local; git lfs track '*.bin'; printf ', large' > a.bin
        git init -q ../lib; cd ../lib; printf ', linked' > b; git add .; git commit -qm b; cd -
        git -c protocol.file.allow=always submodule add -q ../lib; git add .; git commit -qm more");
    let bare = world.start(Default::default(), SandboxConfig::local()).await;
    let link_programs =
        "mkdir ~/bin; for name in mkdir rm rmdir tar cat; do ln -s $(command -v $name) ~/bin; done";
    let printed = bare.sh(&format!("{link_programs}; echo ~/bin; command -v git")).await;
    let (programs, git) = printed.split_once('\n').unwrap();
    bare.sandbox.set_env([("PATH".to_owned(), Some(programs.to_owned()))].into()).await.unwrap();

    let origin = world.pin(&world.repo()).await.unwrap();
    world.workspaces.provision(&origin, None, &bare.sandbox).await.unwrap();
    assert_eq!(
        bare.sh(&format!(
            "cat tests/a a.bin lib/b; echo; PATH=/usr/bin; {git} fsck; {git} status -sb"
        ))
        .await,
        "kept, large, linked\n## main"
    );
    assert_fails(
        world.workspaces.diff(&origin, &bare.sandbox).await,
        "git_missing",
        "`sandbox.setup`",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn shallow_and_sha256_repositories_and_tags_work_from_checkout_to_push() {
    for (format, depth, commits) in [("sha1", 1, "1"), ("sha256", 9, "2")] {
        let world = World::new();
        world.sh(&format!("git init -q -b main --object-format={format}"));
        world.commit(&[("a", "one")]);
        world.commit(&[("a", "two"), ("docs/AGENTS.md", "rule")]);
        world.sh(&format!("git tag v1; git clone -q --bare --no-local --depth {depth} . ../copy"));
        let repo = Repo::new(world.path("copy").to_str().unwrap()).reference("v1");
        let session = world.session(&repo).await;
        assert_eq!(world.workspaces.instructions_for(&session.origin, "docs").await.len(), 1);
        assert_eq!(
            session.sh("git fsck; git rev-list --count HEAD; echo three > a").await,
            commits
        );
        session.push(&repo, "work").await.unwrap();
        assert_eq!(world.sh("git -C ../copy show work:a"), "three");
    }
}
