use outboard_sandbox::{SandboxConfig, Sandboxes};

use super::{Host, is_root};
use crate::commands::{refused, run};

const REPOSITORY: &str =
    "git init -q project; cd project; echo a >a; git add a; git commit -qm First";

fn in_dir(host: &Host, dir: &str) -> SandboxConfig {
    SandboxConfig::local().dir(host.root.join(dir)).toolchains(false)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dir_is_at_both_paths_and_new_files_are_its_owners() {
    let host = Host::new();
    host.sh("mkdir -m 700 project; echo a >project/a; chmod 600 project/a; echo b >beside");
    let sandbox = host.create(in_dir(&host, "project")).await;
    let expected = format!("{}/project\na\nproject", host.root.display());
    assert_eq!(run(&sandbox, "pwd; cp a /workspace/new; cat new; ls ..").await, expected);
    sandbox.delete().await.unwrap();
    assert_eq!(
        host.sh("ls -A project; stat -c %u:%g project project/new | uniq | wc -l"),
        "a\nnew\n1"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn as_root_new_files_in_another_users_dir_are_that_users() {
    assert!(is_root(), "this test needs root");
    let host = Host::new();
    host.sh("mkdir -m 700 project; chown 4242:4343 project");
    run(&host.create(in_dir(&host, "project")).await, "touch new").await;
    assert_eq!(host.sh("stat -c %u:%g project/new"), "4242:4343");
}

#[tokio::test(flavor = "multi_thread")]
async fn git_can_be_read_but_changed_only_with_git_writable() {
    let host = Host::new();
    host.sh(REPOSITORY);
    let sandbox = host.create(in_dir(&host, "project")).await;
    assert_eq!(run(&sandbox, "echo b >a; git log --format=%s; git status -s").await, "First\n M a");
    for command in ["git config a.b c", "touch .git/hooks/a", "touch /workspace/.git/a"] {
        refused(&sandbox, command, "Read-only file system").await;
    }
    refused(&sandbox, "mv .git old", "busy").await;
    refused(&sandbox, "ln .git/config config", "cross-device").await;

    let trusted = host.create(in_dir(&host, "project").git_writable(true)).await;
    run(&trusted, "git -c user.name=A -c user.email=a@b.test commit -qam Second").await;
    assert_eq!(host.sh("git -C project log -1 --format=%s"), "Second");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worktree_reads_its_repository_and_cannot_be_pointed_elsewhere() {
    let host = Host::new();
    host.sh(&format!(
        "{REPOSITORY}; git worktree add -q ../tree; mkdir ../forged; cp ../tree/.git ../forged"
    ));
    let sandbox = host.create(in_dir(&host, "tree")).await;
    assert_eq!(run(&sandbox, "git log --format=%s; ls -A ../project").await, "First\n.git");
    refused(&sandbox, "echo >.git", "Read-only file system").await;
    refused(&sandbox, "git config a.b c", "Read-only file system").await;

    let forged = host.create(in_dir(&host, "forged")).await;
    assert_eq!(run(&forged, "ls ..").await, "forged");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fork_of_a_worktree_or_submodule_is_a_repository_of_its_own() {
    let host = Host::new();
    host.sh(&format!(
        "{REPOSITORY}; git clone -q --bare . ../bare; git worktree add -q ../tree
         git -C ../bare worktree add -q ../leaf; git rev-parse HEAD >.git/MERGE_HEAD
         git -c protocol.file.allow=always submodule -q add ../bare library"
    ));
    for dir in ["tree", "leaf", "project/library"] {
        let before = host.sh(&format!("cd {dir}; touch staged; git add .; git status -sb"));
        let source = host.create(in_dir(&host, dir)).await;
        let fork = source.fork(SandboxConfig::local()).await.unwrap();
        assert_eq!(run(&fork, "git status -sb").await, before);
        let commit = "git -c user.name=B -c user.email=b@b.test commit -qm Second";
        run(&fork, &format!("test ! -e .git/MERGE_HEAD && {commit}")).await;
        assert_eq!(run(&fork, "git log --format=%s").await, "Second\nFirst");
        assert_eq!(run(&source, "git log --format=%s").await, "First");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submodules_git_file_and_a_linked_git_folder_cannot_be_swapped() {
    let host = Host::new();
    host.sh(&format!(
        "{REPOSITORY}; git clone -q . ../library; git clone -q . ../linked
         git -c protocol.file.allow=always submodule -q add ../library vendor/library
         cd ../linked; mkdir kept; mv .git kept/git; ln -s kept/git .git"
    ));
    let sandbox = host.create(in_dir(&host, "project")).await;
    run(&sandbox, "echo b >vendor/library/a; git status").await;
    refused(&sandbox, "echo >vendor/library/.git", "Read-only file system").await;
    refused(&sandbox, "mv vendor old", "busy").await;
    run(&sandbox, "chmod 0 vendor").await;
    sandbox.sleep().await.unwrap();
    refused(&sandbox, "chmod 755 vendor; echo >vendor/library/.git", "Read-only file system").await;

    let linked = host.create(in_dir(&host, "linked")).await;
    refused(&linked, "git config a.b c", "Read-only file system").await;
    refused(&linked, "rm .git", "busy").await;
    refused(&linked, "mv kept old", "busy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dir_that_holds_the_data_or_settings_is_refused() {
    let host =
        Host::with(|root| Sandboxes::builder(root.join("a/data")).hide(root.join("b/not/yet")));
    host.sh("mkdir a b; ln -s a link");
    for dir in ["a", "b", "link"] {
        let error = host.create(in_dir(&host, dir)).await.exec("true").await.unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("OUTBOARD_DATA_DIR"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dir_that_became_a_link_is_refused_at_the_next_wake() {
    let host = Host::new();
    host.sh("mkdir project private");
    let sandbox = host.create(in_dir(&host, "project")).await;
    host.sh("rmdir project; ln -s private project");
    assert!(sandbox.exec("true").await.unwrap_err().to_string().contains("has become a link"));
}

#[tokio::test(flavor = "multi_thread")]
async fn mounts_are_read_only_and_do_not_show_the_data_or_settings() {
    let host =
        Host::with(|root| Sandboxes::builder(root.join("data")).hide(root.join("outboard.toml")));
    host.write("outboard.toml", "secret");
    host.write("data/journal", "secret");
    let file = host.write("notes", "hello");
    let config =
        SandboxConfig::local().mount(&host.root, "/all").mount(file, "/workspace/in/notes");
    let sandbox = host.create(config).await;
    assert_eq!(
        run(&sandbox, "cat /all/notes in/notes /all/outboard.toml; ls -A /all/data").await,
        "hellohello"
    );
    refused(&sandbox, "touch /all/notes", "Read-only file system").await;

    let buried = host.create(SandboxConfig::local().mount(&host.root, "/usr")).await;
    assert!(buried.exec("true").await.unwrap_err().to_string().contains("cannot appear at /usr"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submodule_that_only_the_index_knows_cannot_be_given_a_git_of_its_own() {
    let host = Host::new();
    for (name, format, index) in [
        ("plain", "sha1", "--index-version 2"),
        ("flagged", "sha1", "--skip-worktree a"),
        ("short", "sha256", "--index-version 4"),
        ("split", "sha1", "--split-index"),
    ] {
        host.sh(&format!(
            "git init -q --object-format={format} {name}; cd {name}; mkdir -p in/empty
             touch a in/{long}; git add .; git commit -qm First; git clone -q . in/cloned
             for path in in/empty in/cloned; do
                 git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$path
             done
             git update-index {index}",
            long = "b".repeat(200)
        ));
        let sandbox = host.create(in_dir(&host, name)).await;
        refused(&sandbox, "mkdir in/empty/.git", "Read-only file system").await;
        refused(&sandbox, "touch in/cloned/.git/config", "Read-only file system").await;
        run(&sandbox, "touch in/new in/cloned/new").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_leaves_out_mounts_within_the_workspace() {
    let host = Host::new();
    host.write("notes/a", "hello");
    let config = SandboxConfig::local().mount(host.root.join("notes"), "/workspace/in/notes");
    let origin = host.create(config.clone()).await;
    run(&origin, "echo mine >in/own").await;
    assert_eq!(
        run(&origin.fork(config).await.unwrap(), "cat in/own in/notes/a").await,
        "mine\nhello"
    );
    assert_eq!(run(&origin.fork(SandboxConfig::local()).await.unwrap(), "ls in").await, "own");
}
