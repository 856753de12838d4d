//! Patches, judged by applying them.

use outboard_sandbox::SandboxConfig;

use crate::fixture::{Session, World, assert_fails, sh};

const FILES: [(&str, &str); 5] = [
    ("edited", "one\n"),
    ("deleted", "gone\n"),
    ("moved", "same\n"),
    ("run", "true\n"),
    (".gitignore", "target\n"),
];

const WORK: &str = r#"echo two >> edited; rm deleted; mv moved 'new näme'; chmod +x run; ln -s run link
    printf '\0\1\377' > binary; printf 'caf\351\r\nno newline' > latin; : > empty; mkdir -p target; echo x > target/out
    git init -q 'sub "é'; git init -q 'sub "é/inner'; echo nested > 'sub "é/inner/file'"#;

/// Every file's name, kind and content, apart from what git ignores.
const LISTING: &str = r"export LC_ALL=C; find . \( -name .git -o -name target \) -prune -o -type f -exec cksum {} + | sort
    find . \( -name .git -o -name target \) -prune -o \( -type l -o -type f -perm -100 \) -print | sort";

/// Checks that the patch turns the copy in `before` into the workspace.
async fn assert_patch_applies(world: &World, session: &Session<'_>) {
    std::fs::write(world.path("patch"), session.diff().await.unwrap()).unwrap();
    let patched =
        sh(&world.path("before"), &format!("git apply ../patch; test ! -e target; {LISTING}"));
    assert_eq!(patched, session.sh(LISTING).await);
    assert_eq!(session.sh("ls ~/.outboard | grep job- || :").await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_holds_committed_staged_and_loose_work_and_disturbs_none_of_it() {
    let world = World::with(&FILES);
    world.sh("cp -a . ../before");
    let session = world.session(&world.repo()).await;
    assert_eq!(session.diff().await.unwrap(), b"");
    session.sh("git checkout -qb side; echo c > committed; git add .; git commit -qm c; echo s > staged; git add .").await;
    session.sh("git config diff.noprefix true; git config color.ui always; git update-index --assume-unchanged edited").await;
    session.sh(WORK).await;
    let state = "find .git -type f -exec cksum {} + | sort";
    let before = session.sh(state).await;
    assert_patch_applies(&world, &session).await;
    assert_eq!(session.sh(state).await, before);

    session.sh("rm -rf .git").await;
    assert_fails(session.diff().await, "workspace_failed", ".git is gone");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dirs_patch_leaves_out_what_was_dirty_at_the_start_with_or_without_a_repository() {
    for preparation in ["git add edited", "rm -rf .git"] {
        let world = World::with(&FILES);
        world.sh(&format!(
            "echo mine >> edited; echo mine > untracked; {preparation}; cp -a . ../before"
        ));
        let session = world.session_in_dir().await;
        assert_eq!(session.diff().await.unwrap(), b"");
        session.sh(WORK).await;
        session.sandbox.sleep().await.unwrap();
        session.provision().await.unwrap();
        assert_patch_applies(&world, &session).await;
        world.sh("test ! -d ../before/.git || diff -r .git ../before/.git");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_workspaces_patch_creates_every_file() {
    let world = World::new();
    world.sh("mkdir ../before");
    let session = world.start(Default::default(), SandboxConfig::local()).await;
    assert_eq!(session.diff().await.unwrap(), b"");
    session
        .sh(&format!("git init -q; touch deleted moved run; echo target > .gitignore; {WORK}"))
        .await;
    assert_patch_applies(&world, &session).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dir_too_large_to_record_still_works_and_diff_says_why_it_cannot() {
    let world = World::new();
    // Links are cheap to make, and each counts in full.
    world.sh("head -c 9000000 /dev/zero > 0; for n in $(seq 30); do ln 0 $n; done");
    let session = world.session_in_dir().await;
    assert_fails(session.diff().await, "workspace_failed", "more than 256 MB");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_past_the_limit_is_refused() {
    let world = World::new();
    let session = world.start(Default::default(), SandboxConfig::local()).await;
    session
        .sh("head -c 7000000 /dev/zero | tr '\\0' x > 0; for n in $(seq 9); do ln 0 $n; done")
        .await;
    assert_fails(session.diff().await.map(|patch| patch.len()), "too_large", "64 MB");
}
