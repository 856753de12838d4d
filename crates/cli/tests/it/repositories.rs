//! An agent fixes a failing test in projects as people have them, and its work comes out whole.

use outboard_testkit::{Answer, GitServer, Repository, Steps};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::test_env::{Exited, TestEnv, exec, in_time};
use crate::watch::Running;

/// Runs the test, edits `price`, runs `more`, and runs the test again.
fn fixer(more: &str) -> Steps {
    let edit = json!({"path": "price", "old": "41", "new": "42"});
    let steps = [
        exec("sh test.sh || echo red"),
        Answer::call("edit_file", edit),
        exec(&format!("{more}; sh test.sh && echo green")),
        Answer::echo(),
    ];
    Steps::new().on("fix", steps)
}

/// Runs a script as the user, in `work`.
async fn sh(env: &TestEnv, script: &str) -> String {
    let mut shell = env.program("sh".as_ref());
    Exited::of(shell.args(["-ec", script]).spawn().unwrap()).await.succeeded().stdout
}

fn changed_lines(patch: &str) -> Vec<&str> {
    patch.lines().filter(|line| line.starts_with(['+', '-'])).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_test_is_fixed_in_a_subfolder_of_a_monorepo_with_hooks_and_autocrlf() {
    let env =
        TestEnv::new(fixer("mkdir node_modules; touch node_modules/x; git log --format=%s")).await;
    env.write(
        "home/.gitconfig",
        "[core]\nautocrlf = true\n[user]\nname = Ada\nemail = ada@example.com\n",
    );
    for (path, content) in [
        ("AGENTS.md", "Prices are in pence.\r\n"),
        (".gitignore", "node_modules\n.husky/_\n"),
        (".gitattributes", "*.sh eol=lf\n"),
        (".husky/_/pre-commit", "#!/bin/sh\ntouch ../hook-ran\n"),
        ("apps/web/price", "tea\r\n41\r\n"),
        ("apps/web/notes", "untouched\r\n"),
        ("apps/web/test.sh", "grep -q 42 price\n"),
    ] {
        env.write(&format!("work/shop/{path}"), content);
    }
    let set_up = "cd shop; git init -q; git add .; git commit -qm 'Open the shop'
        chmod +x .husky/_/*; git config core.hooksPath .husky/_; cp -a . ../copy";
    sh(&env, set_up).await;

    let ran = env.run(["run", "--dir", "shop/apps/web", "fix"]).await.succeeded();
    assert!(ran.stdout.contains("Open the shop\ngreen"), "{}", ran.stdout);
    let requests = env.model.wait_for_requests(2).await;
    assert!(requests[0].mentions("Prices are in pence.") && requests[1].mentions("red"));

    let diff = env.run(["sessions", "diff", "last"]).await.succeeded();
    assert_eq!(
        changed_lines(&diff.stdout),
        ["--- a/apps/web/price", "+++ b/apps/web/price", "-41", "+42"]
    );
    assert!(diff.stderr.contains("`apps/web/node_modules/`"), "{}", diff.stderr);
    env.write("patch", diff.stdout);
    let check = "git -C shop status -s; cd copy/apps/web; git apply ../../../../patch; sh test.sh; cat price";
    assert_eq!(sh(&env, check).await, " M apps/web/price\ntea\r\n42\r\n");
    assert!(!env.path("work/hook-ran").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_test_is_fixed_in_a_repository_with_a_submodule_and_an_lfs_file_and_pushed() {
    let env = TestEnv::new(fixer("echo coffee >> menu.bin")).await;
    let (server, app) = (GitServer::start(None), Repository::empty());
    let lib = Repository::with_files([(
        "check.sh",
        "grep -q 42 price && grep -q tea menu.bin && grep -q coffee menu.bin\n",
    )]);
    server.serve("lib", &lib);
    app.track_with_lfs("*.bin").write("menu.bin", "tea\n").write("logo.bin", "\0logo");
    app.write("price", "41\n").write("test.sh", "sh lib/check.sh\n");
    app.add_submodule("lib", "../lib.git", &lib).commit("Start");
    let url = server.serve("app", &app);

    let ran = env.run(["run", "--repo", &url, "fix"]).await.succeeded();
    assert!(ran.stdout.contains("green"), "{}", ran.stdout);
    let diff = env.run(["sessions", "diff", "last"]).await.succeeded();
    assert_eq!(diff.stderr, "");
    env.write("patch", diff.stdout);
    env.run(["sessions", "push", "last", "--branch", "fix"]).await.succeeded();

    let check = format!(
        "git lfs install --skip-repo >&2
        git clone -q --recurse-submodules -b fix {url} pushed; (cd pushed; git lfs fsck >&2; sh test.sh)
        git clone -q --recurse-submodules {url} patched; cd patched; git apply ../../patch; sh test.sh
        git status -s; git diff origin/fix"
    );
    assert_eq!(sh(&env, &check).await, " M menu.bin\n M price\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_checkout_a_diff_or_a_push_lacks_is_on_stderr() {
    let work = "echo 2 > a; git stash -q";
    let env = TestEnv::new(Steps::new().on("go", [exec(work), Answer::text("ok")])).await;
    let project = Repository::with_files([("a", "1\n")]);
    project.write("draft", "");
    let ran = env.run(["run", "--repo", project.path().to_str().unwrap(), "go"]).await.succeeded();
    assert!(ran.stderr.contains("`draft`") && ran.stderr.contains("--dir"), "{}", ran.stderr);

    let diff = env.run(["sessions", "diff", "last"]).await.succeeded();
    assert_eq!(
        (&*diff.stdout, &*diff.stderr),
        ("", "warning: The diff leaves out stashed work: `stash@{0}`.\n")
    );
    let json = env.run(["sessions", "diff", "last", "--json"]).await.succeeded().json();
    assert_eq!(json["warnings"][0]["code"], "other_work");
    env.run(["sessions", "push", "last", "--branch", "fix"]).await.exited(1, "nothing to push");
}

#[tokio::test]
async fn ctrl_c_during_the_first_fetch_ends_git() {
    let env = TestEnv::new(Steps::new()).await;
    let silent_host = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/app.git", silent_host.local_addr().unwrap());
    let running = Running::start(env.command(["run", "-n", "--repo", &url, "fix"]));
    let (mut git, _) = in_time(silent_host.accept()).await.unwrap();
    running.signal(Signal::INT);
    running.end().await.exited(130, "");
    let mut request = String::new();
    in_time(git.read_to_string(&mut request)).await.unwrap();
    assert!(request.starts_with("GET /app.git/"), "{request}");
}
