//! Patches, judged by applying them.

use outboard_sandbox::SandboxConfig;

use crate::fixture::{Place, Session, World, assert_fails, assert_warns, paths_in, sh};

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
async fn a_dir_with_files_too_large_to_record_has_a_diff_that_names_them_once_they_change() {
    let world = World::new();
    world.sh("truncate -s 300M kept grown rewritten removed; echo one > small");
    let session = world.session_in_dir().await;
    assert_eq!(session.changes().await, Default::default());
    session.sh("echo two >> small; echo >> grown; rm removed; echo x | dd of=rewritten conv=notrunc; truncate -s 2G new").await;
    let diff = session.changes().await;
    assert_eq!(paths_in(&diff), ["small"]);
    assert_warns(
        &diff.warnings,
        &[
            ("files_left_out", &["`grown`", "`rewritten`", "`removed`"]),
            ("files_left_out", &["too large: `new`"]),
        ],
    );
    assert!(!format!("{diff:?}").contains("kept"));
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_git_is_told_to_skip_are_compared_and_absent_ones_of_a_sparse_checkout_are_not()
{
    const SPARSE: &str =
        "git sparse-checkout set --sparse-index in; git update-index --split-index || :";
    for is_dir in [true, false] {
        let world = World::with(&[("in/a", "one\n"), ("out/b", "one\n"), ("local", "one\n")]);
        let session = if is_dir {
            world.sh(&format!("{SPARSE}; git update-index --skip-worktree local"));
            world.session_in_dir().await
        } else {
            let session = world.session(&world.repo()).await;
            session.sh(&format!("{SPARSE}; git update-index --skip-worktree local")).await;
            session
        };
        assert_eq!(session.changes().await, Default::default());
        session.sh("test ! -e out; mkdir out; echo two | tee -a in/a local out/new").await;
        assert_eq!(paths_in(&session.changes().await), ["in/a", "local", "out/new"]);
        if !is_dir {
            session.push(&world.repo(), "work").await.unwrap();
            assert_eq!(world.sh("git diff --name-only main work"), "in/a\nlocal\nout/new");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_first_state_from_the_previous_release_still_gives_a_diff() {
    let world = World::with(&[("a", "one\n")]);
    let session = world.session_in_dir().await;
    session.sh("cd ~/.outboard/baseline; rm began tips unrecorded*; echo /gone/objects > objects/info/alternates").await;
    session.sh("echo two >> a").await;
    let diff = session.changes().await;
    assert_eq!((paths_in(&diff), diff.warnings), (vec!["a".to_owned()], vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_keeps_a_files_size_and_mtime_is_in_the_diff() {
    let world = World::with(&[("app/port", "1111\n"), ("app/other", "same\n")]);
    // Git always reads a file that is as new as the index.
    let age = "touch -d yesterday app/*; git status";
    let change = "echo 2222 > ~/new; touch -r port ~/new; mv ~/new port";
    for folder in ["", "app"] {
        world.sh(&format!("git checkout .; {age}"));
        let session = world.session_in(&world.project.join(folder), Place::Local).await;
        session.sh(&format!("[ -f port ] || cd app; {change}")).await;
        assert_eq!(paths_in(&session.changes().await), ["app/port"], "in {folder:?}");
        world.sh("rm app/port");
    }
    let session = world.session(&world.repo()).await;
    session.sh(&format!("{age}; cd app; {change}")).await;
    assert_eq!(paths_in(&session.changes().await), ["app/port"]);
    session.push(&world.repo(), "work").await.unwrap();
    assert_eq!(world.sh("git show work:app/port"), "2222");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_committed_against_its_attributes_is_no_change_until_it_is_edited() {
    let world = World::with(&[("run.bat", "a\r\n"), ("edited.bat", "a\r\n")]);
    world.sh("touch -d yesterday *; git status");
    world.write(".gitattributes", "*.bat text eol=crlf\n");
    world.sh("git add .gitattributes; git commit -qm attributes");
    let work = r"touch *; printf 'b\r\n' >> edited.bat";

    let session = world.session(&world.repo()).await;
    session.sh(work).await;
    assert_eq!(paths_in(&session.changes().await), ["edited.bat"]);
    session.push(&world.repo(), "work").await.unwrap();
    assert_eq!(world.sh("git diff --name-only main work"), "edited.bat");

    let session = world.session_in_dir().await;
    session.sh(work).await;
    assert_eq!(paths_in(&session.changes().await), ["edited.bat"]);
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
