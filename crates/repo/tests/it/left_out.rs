//! Work that a checkout, a diff or a push cannot hold is named.

use outboard_repo::{Diff, Repo};
use outboard_sandbox::SandboxConfig;

use crate::fixture::{World, assert_fails, assert_warns, paths_in};

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_read_is_named_and_the_rest_is_in_the_diff_and_the_push() {
    for origin in ["repo", "dir", "nothing"] {
        let files = [("a", "1\n"), ("tracked", "1\n"), ("shut/b", "1\n"), ("piped", "1\n")];
        let world = World::with(&files);
        world.sh("cp -a . ../before");
        let session = match origin {
            "repo" => world.session(&world.repo()).await,
            "dir" => world.session_in_dir().await,
            _ => world.start(Default::default(), SandboxConfig::local()).await,
        };
        let work = "mkdir -p shut blind; echo 2 | tee -a a tracked shut/b blind/c $'new\\nline'; rm -f piped; mkfifo piped fifo
            chmod 000 tracked shut new?line; chmod 400 blind";
        session.sh(work).await;
        let expected: [(&str, &[&str]); 2] = [
            (
                "files_left_out",
                &["cannot read", "`tracked`", "`shut/`", "`blind/c`", r"`new\nline`"],
            ),
            ("files_left_out", &["pipes", "`fifo`", "`piped`"]),
        ];
        let diff = session.changes().await;
        assert_eq!(paths_in(&diff), ["a"], "{origin}");
        assert_warns(&diff.warnings, &expected);
        assert_eq!(Diff::from_bytes(diff.clone().into_bytes()), diff);
        if origin == "repo" {
            assert_warns(
                &session.push_with_warnings(&world.repo(), "work").await.unwrap().warnings,
                &expected,
            );
            assert_eq!(world.sh("git diff --name-only main work"), "a");
            world.apply(&world.path("before"), diff);
            assert_eq!(world.sh("cat ../before/a"), "1\n2");
        }
        session.sh("chmod 700 shut blind").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_whose_name_or_encoding_git_refuses_are_named() {
    let world = World::with(&[(".gitattributes", "*.rc working-tree-encoding=UTF-16\n")]);
    let session = world.session(&world.repo()).await;
    session.sh("mkdir .GIT; echo odd | tee .GIT/x a b no-bom.rc z").await;
    let diff = session.changes().await;
    assert_eq!(paths_in(&diff), ["a", "b", "z"]);
    assert_warns(&diff.warnings, &[("files_left_out", &["`.GIT/x`", "`no-bom.rc`"])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_unreadable_at_the_start_does_not_count_as_new() {
    let world = World::new();
    world.sh("echo 1 | tee a locked; chmod 000 locked");
    let session = world.session_in_dir().await;
    session.sh("chmod 600 locked; echo 2 | tee -a a locked").await;
    let diff = session.changes().await;
    assert_eq!(paths_in(&diff), ["a"]);
    assert_warns(&diff.warnings, &[("files_left_out", &["at the start", "`locked`"])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_push_with_nothing_new_says_where_the_work_is_and_a_later_one_names_it() {
    let world = World::with(&[("a", "1\n"), (".gitignore", "dist\n")]);
    let repo = world.repo();
    for (work, code, name) in [
        (
            "git checkout -qb side; echo 2 > a; git commit -qam x; git checkout -q main",
            "other_work",
            "`side`",
        ),
        (
            "git checkout -q --detach; echo 2 > a; git commit -qam x; git checkout -q main",
            "other_work",
            "on no branch",
        ),
        ("echo 2 > a; git stash -q", "other_work", "`stash@{0}`"),
        ("git worktree add -q ~/second; echo 2 > ~/second/a", "other_work", "/second`"),
        ("mkdir dist; echo 2 > dist/out", "ignored_files", "`dist/`"),
    ] {
        let session = world.session(&repo).await;
        session.sh(work).await;
        assert_fails(session.push(&repo, "work").await, "nothing_to_push", name);
        assert_eq!(world.sh("git branch --list work"), "");
        let diff = session.changes().await;
        assert_eq!(diff.patch, b"");
        assert_warns(&diff.warnings, &[(code, &[name])]);

        session.sh("echo new > b").await;
        assert_warns(
            &session.push_with_warnings(&repo, "work").await.unwrap().warnings,
            &[(code, &[name])],
        );
        world.sh("git branch -D work");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_push_succeeds_unless_new_work_is_elsewhere() {
    let world = World::with(&[("a", "1\n")]);
    let (repo, session) = (world.repo(), world.session(&world.repo()).await);
    session.sh("git checkout -qb merged; echo 2 > a; git commit -qam x; git checkout -q main; git merge -q merged").await;
    assert_warns(&session.push_with_warnings(&repo, "work").await.unwrap().warnings, &[]);
    let again = session.push_with_warnings(&repo, "work").await.unwrap();
    assert_warns(&again.warnings, &[("nothing_to_push", &["`work`"])]);
    session.sh("echo 3 > a; git stash -q").await;
    assert_fails(session.push(&repo, "work").await, "nothing_to_push", "stash");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dirs_diff_names_only_the_stashes_and_ignored_files_that_are_new() {
    let world = World::with(&[("a", "1\n"), (".gitignore", "*.log\ncache\nvendor\n")]);
    world.sh(
        "echo 2 > a; git stash -q; mkdir -p cache/deep vendor; touch old.log cache/deep/x vendor/y",
    );
    let origin = world.workspaces.prepare(None, Some(&world.project)).await.unwrap().origin;
    let config =
        SandboxConfig::local().dir(world.project.clone()).toolchains(false).git_writable(true);
    let session = world.start(origin, config).await;
    assert_eq!(session.changes().await, Diff::default());
    session.sh("echo 3 > a; git -c user.name=A -c user.email=a@b stash -q; echo x | tee new.log cache/deep/x").await;
    let expected: [(&str, &[&str]); 2] =
        [("other_work", &[": `stash@{0}`."]), ("ignored_files", &[": `cache/`, `new.log`."])];
    assert_warns(&session.changes().await.warnings, &expected);
}

#[tokio::test]
async fn uncommitted_work_in_a_path_is_named_without_running_anything_that_its_settings_name() {
    let world = World::with(&[("a", "1\n"), (".gitattributes", "a filter=x\n")]);
    world.sh(r"git lfs install --local; git lfs track '*.bin'; echo large > b.bin; git config core.autocrlf true
        git init -q ../lib; cd ../lib; echo 1 > c; git add .; git commit -qm c; cd -
        git -c protocol.file.allow=always submodule add -q ../lib; printf 'x\r\n' > crlf; git add .; git commit -qm more
        echo mine >> .git/info/exclude; touch mine; touch -d tomorrow a b.bin crlf lib/c
        for key in core.fsmonitor filter.x.clean; do git config $key 'touch ../ran'; git -C lib config $key 'touch ../../ran'; done");
    let warnings =
        async |repo: Repo| world.workspaces.prepare(Some(&repo), None).await.unwrap().warnings;
    assert_warns(&warnings(world.repo()).await, &[]);

    world.sh("echo 2 > a; touch new; echo 2 > lib/c; git clone -q --bare . ../bare");
    assert_warns(
        &warnings(world.repo()).await,
        &[("uncommitted_work", &["`a`, `new`, `lib/c`.", "--dir"])],
    );
    assert_warns(&warnings(Repo::new(world.path("bare").to_str().unwrap())).await, &[]);
    assert!(!world.path("ran").exists());
}
