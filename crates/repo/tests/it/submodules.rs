//! Submodules of a `repo`, from checkout to push.

use outboard_repo::Repo;
use outboard_sandbox::Network;
use outboard_testkit::{GitServer, Repository};

use crate::fixture::{Place, World, assert_fails, assert_warns, paths_in, sh};
use crate::lfs::{self, at_path};

/// `app` has `libs/my lib`, at a commit that is no branch's tip, and that has `inner`, with LFS files.
fn serve() -> (GitServer, Repo, [Repository; 3]) {
    let (server, inner) = (GitServer::start(Some("s3cret")), lfs::project());
    let lib = Repository::with_files([("code", "pinned\n"), ("kept.log", "1\n")]);
    lib.add_submodule("inner", &server.serve("inner", &inner), &inner).commit("Add");
    server.serve("team/lib", &lib);
    let app = Repository::with_files([("main", "1\n"), (".gitignore", "*.log\n")]);
    app.add_submodule("libs/my lib", "../lib.git", &lib).commit("Add");
    lib.write("code", "later\n").commit("Later");
    let repo = Repo::new(server.serve("team/app", &app)).token("s3cret");
    (server, repo, [app, lib, inner])
}

#[tokio::test(flavor = "multi_thread")]
async fn nested_submodules_arrive_at_their_pinned_commits_with_their_lfs_files() {
    let (world, (server, repo, _repositories)) = (World::new(), serve());
    world.pin(&repo).await.unwrap();
    assert!(server.requests().iter().all(|request| request.contains("app.git")));
    for place in [Place::Local, Place::WithoutLfs, Place::Docker] {
        let session = world.checkout(&repo, place, Network::None).await;
        assert_warns(&session.warnings, &[]);
        let look = "touch libs/*/inner/*.bin; git status -s; cat libs/*/code libs/*/inner/a.bin
            git submodule status --recursive | cut -c 1 | tr ' ' =; grep -rl s3cret . || :";
        assert_eq!(session.sh(look).await, "pinned\none\0\n=\n=");
        assert_eq!(session.changes().await, Default::default());
        let restore = "rm -rf libs; git submodule -q update --recursive; cat libs/*/inner/a.bin";
        assert_eq!(session.sh(restore).await, "one\0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn work_in_a_submodule_is_in_the_diff_and_stops_a_push() {
    let (world, (_server, repo, [app, ..])) = (World::new(), serve());
    let url = repo.url.replace("://", "://ada:s3cret@");
    world.sh(&format!(
        "export HOME=$PWD/../home; mkdir -p \"$HOME\"; git lfs install --skip-repo
        git config --global credential.helper '!echo username=a; echo password=s3cret; :'
        git clone -q --recurse-submodules {url} ../clean"
    ));
    for commit in [":", "git add -A; git commit -qm x", "rm .git"] {
        let session = world.session(&repo).await;
        let work = format!(
            "echo 2 >> main; cd libs/*; echo 2 | tee -a code kept.log new inner/a.bin; (cd inner; {commit}); {commit}"
        );
        session.sh(&work).await;
        let diff = session.changes().await;
        let inside =
            ["code", "inner/a.bin", "kept.log", "new"].map(|name| format!("libs/my lib/{name}"));
        assert_eq!(paths_in(&diff), [&inside[..], &["main".to_owned()]].concat(), "{commit}");
        world.sh("rm -rf ../mine; cp -a ../clean ../mine");
        world.apply(&world.path("mine"), diff);
        let listing = "cat main libs/*/code libs/*/new libs/*/inner/a.bin";
        assert_eq!(sh(&world.path("mine"), listing), session.sh(listing).await);
        for path in &inside {
            assert_fails(session.push(&repo, "work").await, "push_incomplete", path);
        }
        assert_eq!(app.git(&["branch", "--list", "work"]), "");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submodule_may_move_to_a_commit_of_its_remote_and_to_no_other() {
    let (world, (_server, repo, [app, lib, _inner])) = (World::new(), serve());
    let session = world.session(&repo).await;
    let bundle = lib.command().args(["bundle", "create", "-q", "-", "main"]).output().unwrap();
    session.sandbox.write_file("/tmp/lib", bundle.stdout).await.unwrap();
    session.sh("cd libs/*; git fetch -q /tmp/lib main:refs/remotes/origin/main; git checkout -q origin/main").await;
    session.push(&repo, "work").await.unwrap();
    assert_eq!(app.git(&["rev-parse", "work:libs/my lib"]).trim(), lib.resolve("main"));

    // Only an earlier commit links to what is nowhere else.
    let work = "git -C libs/* commit -q --allow-empty -m own; git commit -qam own
        git -C libs/* checkout -q HEAD~; git commit -qam back";
    session.sh(work).await;
    assert_fails(
        session.push(&repo, "other").await,
        "push_incomplete",
        "submodule `libs/my lib` to a commit that cannot",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_submodule_is_pushed_and_in_the_diff() {
    let (world, (_server, repo, [app, ..])) = (World::new(), serve());
    let session = world.session(&repo).await;
    session.sh("git rm -q libs/*").await;
    assert_eq!(paths_in(&session.changes().await), [".gitmodules", "libs/my lib"]);
    session.push(&repo, "work").await.unwrap();
    assert_eq!(app.git(&["ls-tree", "--name-only", "work"]), ".gitignore\n.gitmodules\nmain\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_submodule_that_is_not_fetched_is_named_and_work_in_its_folder_is_kept() {
    let (world, lib, app) =
        (World::new(), Repository::with_files([("code", "1\n")]), Repository::empty());
    let (url, marker) = (lib.path().to_str().unwrap(), world.path("ran").display().to_string());
    let unrelated = Repository::with_files([("other", "")]);
    app.add_submodule("lost", url, &unrelated);
    for (path, url) in [
        ("good", url),
        ("skipped", url),
        ("undeclared", url),
        ("escapes", url),
        ("inside", url),
        ("option", "ssh://-oProxyCommand=false/lib"),
        ("helper", &format!("ext::sh -c touch% {marker}")),
        ("bare", "lib"),
        ("mirror", &format!("{}/any.git", world.path("data/mirrors").display())),
    ] {
        app.add_submodule(path, url, &lib);
    }
    sh(
        app.path(),
        &format!(
            "config() {{ git config -f .gitmodules \"$@\"; }}
        config submodule.skipped.update none; config submodule.good.update '!touch {marker}'
        config --remove-section submodule.undeclared
        config --rename-section submodule.escapes submodule.../../hooks
        config --rename-section submodule.inside submodule.good/hooks"
        ),
    );
    app.commit("Add");
    let session = world.session(&at_path(&app)).await;
    let reasons: [&[&str]; 8] = [
        &["`lost`", "has no commit"],
        &["`skipped`", "update = none"],
        &["`undeclared`", "no URL"],
        &["`escapes`, `inside`", "name"],
        &["`option`", "read an option"],
        &["`helper`", "must use https"],
        &["`bare`", "neither absolute"],
        &["`mirror`", "data folder"],
    ];
    assert_warns(&session.warnings, &reasons.map(|words| ("submodule_not_fetched", words)));
    assert_eq!(
        session.sh("git status -s --ignore-submodules=none 2>/dev/null; ls */*").await,
        "good/code"
    );
    assert!(!world.path("ran").exists());

    session.sh("echo work > skipped/new").await;
    assert_eq!(paths_in(&session.changes().await), ["skipped/new"]);
    assert_fails(session.push(&at_path(&app), "work").await, "push_incomplete", "`skipped/new`");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_on_the_backend_supplies_its_own_submodules() {
    let (world, (server, repo, _repositories)) = (World::new(), serve());
    world.sh(&format!(
        "export HOME=$PWD/..; git lfs install --skip-repo
        git config --global credential.helper '!echo username=a; echo password=s3cret; :'
        git clone -q --recurse-submodules {} .",
        repo.url
    ));
    let requests = server.requests().len();
    let session = world.session(&world.repo()).await;
    assert_warns(&session.warnings, &[]);
    assert_eq!(session.sh("cat libs/*/code libs/*/inner/a.bin").await, "pinned\none\0");
    assert_eq!(server.requests().len(), requests);
}
