//! Git LFS files, judged by the real git-lfs.

use std::fs;

use outboard_repo::Repo;
use outboard_sandbox::Network;
use outboard_testkit::{GitServer, Repository};

use crate::fixture::{Place, World, assert_fails, assert_warns, paths_in, sh};

pub(crate) fn project() -> Repository {
    let project = Repository::empty();
    project.track_with_lfs("*.bin").write("a.bin", "one\0\n").write("sub dir/é.bin", "two\n");
    project.write("empty.bin", "").write("text", "plain\n").commit("Start");
    project
}

pub(crate) fn at_path(project: &Repository) -> Repo {
    Repo::new(project.path().to_str().unwrap())
}

/// Runs a script in a fresh clone of the branch `work`, once git-lfs has checked it.
#[track_caller]
fn in_clone(world: &World, url: &str, script: &str) -> String {
    let clone = format!(
        "export HOME=$PWD; git lfs install --skip-repo; git clone -qb work {url} clone; cd clone"
    );
    world.sh(&format!(
        "rm -rf clone; {{ {clone}; git lfs fsck; git lfs fetch --all; }} >&2; {script}"
    ))
}

async fn check_from_checkout_to_push(place: Place, transport: &str) {
    let (world, project, server) = (World::new(), project(), GitServer::start(Some("s3cret")));
    let (http, file) =
        (server.serve("shop", &project), format!("file://{}", project.path().display()));
    let (repo, url) = match transport {
        "http" => (Repo::new(&http).token("s3cret"), http.replace("://", "://ada:s3cret@")),
        "file" => (Repo::new(&file), file),
        _ => (at_path(&project), file),
    };
    let origin = world.pin(&repo).await.unwrap();
    assert!(!server.requests().iter().any(|request| request.contains("lfs")), "{origin:?}");
    let session = world.checkout(&repo, place, Network::None).await;
    assert_warns(&session.warnings, &[]);
    assert_eq!(session.sh("cat a.bin sub*/*.bin; touch *.bin; git status -s").await, "one\0\ntwo");
    assert_eq!(session.sh("rm a.bin; git checkout -q a.bin; cat a.bin").await, "one\0");
    assert_eq!(session.changes().await, Default::default());

    let work = "echo between > c.bin; git add .; git commit -qm c; echo committed > c.bin; git commit -qam c
        echo more >> a.bin; echo new > new.bin; mv sub*/*.bin moved.bin; head -c 3000000 /dev/urandom > random.bin";
    session.sh(work).await;
    let listing = "cksum *.bin";
    let expected = session.sh(listing).await;
    session.push(&repo, "work").await.unwrap();
    assert_eq!(in_clone(&world, &url, listing), expected);
    assert_eq!(in_clone(&world, &url, "git checkout -q HEAD~2; cat c.bin"), "between");

    world.sh(&format!("HOME=$PWD git clone -q {url} mine; cd mine; git lfs install --local"));
    world.apply(&world.project.join("mine"), session.changes().await);
    assert_eq!(world.sh(&format!("cd mine; {listing}")), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn lfs_files_go_from_checkout_to_push_over_http() {
    check_from_checkout_to_push(Place::Local, "http").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lfs_files_go_from_checkout_to_push_in_a_sandbox_without_git_lfs() {
    check_from_checkout_to_push(Place::WithoutLfs, "path").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lfs_files_go_from_checkout_to_push_on_docker() {
    check_from_checkout_to_push(Place::Docker, "file").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_is_missing_wrong_or_excluded_is_named_and_stays_a_clean_pointer() {
    let (world, project, server) = (World::new(), project(), GitServer::start(None));
    project.write("gone.bin", "gone").write("wrong.bin", "right").write("video/x.bin", "x");
    project.write(".lfsconfig", "[lfs]\nfetchexclude = other, video\n").commit("More");
    // The objects go last, since a commit may store those of new files again.
    let damage = "object() { find .git/lfs -name $(sha256sum < $1 | cut -c 1-64); }
        git update-index --add --cacheinfo 100644 $(echo raw | git hash-object -w --stdin) 'raw [1].bin'
        git commit -qm raw
        rm $(object gone.bin); printf wrong > $(object wrong.bin)";
    sh(project.path(), damage);
    for (repo, place) in [
        (at_path(&project), Place::Local),
        (Repo::new(server.serve("a", &project)), Place::WithoutLfs),
    ] {
        let session = world.checkout(&repo, place, Network::Web).await;
        let expected: [(&str, &[&str]); 3] = [
            ("lfs_not_fetched", &["`gone.bin`"]),
            ("lfs_not_fetched", &["`wrong.bin`", "hash"]),
            ("lfs_not_fetched", &["`video/x.bin`", "`.lfsconfig`"]),
        ];
        assert_warns(&session.warnings, &expected);
        assert_eq!(
            session.sh("touch *.bin; git status -s; head -c 7 wrong.bin; cat raw*").await,
            "versionraw"
        );
        session.sh("echo work > text").await;
        session.push(&repo, "work").await.unwrap();
        assert_eq!(project.git(&["diff", "--name-only", "main", "work"]), "text\n");
        project.git(&["branch", "-D", "work"]);

        session.sh("echo more >> gone.bin").await;
        let pushed = session.push(&repo, "work").await;
        assert_fails(pushed, "push_incomplete", "`gone.bin` (the content was never fetched");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_push_is_refused_if_an_object_is_not_what_its_pointer_says() {
    let (world, project, server) = (World::new(), project(), GitServer::start(None));
    for repo in [at_path(&project), Repo::new(server.serve("a", &project))] {
        let session = world.session(&repo).await;
        let object = "$(find .git/lfs/objects -name $(echo new | sha256sum | cut -c 1-64))";
        session
            .sh("echo new > new.bin; touch -d yesterday new.bin; git add .; git commit -qm new")
            .await;
        // A file that is as new as the index would be read again, which would repair its object.
        session.sh(&format!("touch -d tomorrow .git/index; echo bad > {object}")).await;
        assert_fails(
            session.push(&repo, "work").await,
            "push_incomplete",
            "`new.bin` (the content does not match",
        );
        session.sh(&format!("rm {object}")).await;
        assert_fails(
            session.push(&repo, "work").await,
            "push_incomplete",
            "`new.bin` (the sandbox lacks",
        );
        assert_eq!(sh(project.path(), &format!("git branch --list work; echo {object}")), "");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_the_agent_puts_under_lfs_are_pushed_as_objects_and_lookalikes_are_not() {
    let (world, project) = (World::new(), Repository::with_files([("old.dat", "old\n")]));
    let session = world.checkout(&at_path(&project), Place::WithoutLfs, Network::None).await;
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 1\n",
        "0".repeat(64)
    );
    session.sandbox.write_file("example.txt", pointer).await.unwrap();
    let work = "echo new > new.dat; touch -d yesterday *.dat; git add .; git commit -qm raw
        echo '*.dat filter=lfs diff=lfs merge=lfs -text' > .gitattributes";
    session.sh(work).await;
    session.push(&at_path(&project), "work").await.unwrap();
    assert_eq!(project.git(&["lfs", "ls-files", "-n", "work"]), "example.txt\nnew.dat\nold.dat\n");
    let objects = "cat $(find .git/lfs/objects -type f) | sort";
    assert_eq!(sh(project.path(), objects), "new\nold");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dirs_diff_has_only_the_lfs_files_that_changed_and_carries_their_content() {
    for place in [Place::Local, Place::WithoutLfs, Place::Docker] {
        let (world, project) = (World::new(), project());
        project.write("dirty.bin", "mine\n");
        world.sh(&format!(
            "cp -a {0}/. .; cp -a . ../before; touch a.bin",
            project.path().display()
        ));
        let session = world.session_in(&world.project, place).await;
        session.sh("touch *.bin sub*/*").await;
        assert_eq!(session.changes().await, Default::default(), "{place:?}");

        session.sh("echo more | tee -a a.bin dirty.bin new.bin; truncate -s 46M huge.bin").await;
        let diff = session.changes().await;
        assert_eq!(paths_in(&diff), ["a.bin", "dirty.bin", "new.bin"]);
        assert_warns(&diff.warnings, &[("files_left_out", &["`huge.bin`"])]);
        world.sh("diff -r .git ../before/.git");
        world.apply(&world.path("before"), diff);
        fs::remove_file(world.project.join("huge.bin")).unwrap();
        world.sh("diff -r -x .git . ../before");
    }
}
