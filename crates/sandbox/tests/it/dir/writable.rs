//! `git_writable`.

use outboard_sandbox::conformance::until;

use super::{GIT, User, all_refused, notes_on};
use crate::commands::run;

pub(super) async fn commits_work_but_settings_and_hooks_stay_read_only(user: User) {
    user.sh("repo library; repo project; cd project; git worktree add -q ../tree
         git -c protocol.file.allow=always submodule -q add ../library library; git commit -qm Library");
    let sandbox = user.open_writable("project").await;
    let work = format!(
        "git switch -qc fix; echo b >a; {GIT} stash -q; git stash pop -q; {GIT} commit -qam Fix; git gc -q"
    );
    run(&sandbox, &format!("set -e; {work}; cd library; {GIT} commit -q --allow-empty -m More"))
        .await;
    assert_eq!(user.sh("git -C project log -1 --format=%s"), "Fix");
    all_refused(
        &sandbox,
        &[
            "git config core.fsmonitor x",
            "echo >>.git/config",
            "touch .git/hooks/pre-commit",
            "mv .git/hooks .git/old",
            "mv .git old",
            "echo x >.git/commondir",
            "touch .git/config.worktree",
            "echo >.git/worktrees/tree/commondir",
            "touch .git/worktrees/tree/config.worktree",
            "echo >>.git/modules/library/config",
            "echo >library/.git",
        ],
    )
    .await;
    assert!(notes_on(&sandbox, "git remote add a b").await.contains("git -c NAME=VALUE"));

    let script = "repo new; setting new/.git/config; mv new/.git .git/modules/new; echo 'gitdir: ../.git/modules/new' >new/.git
        git -c core.fsmonitor= update-index --add --cacheinfo 160000,$(git -C new rev-parse HEAD),new";
    user.plant(&sandbox, script).await;
    assert!(!user.runs_planted_code_in("project project/new"));
}

pub(super) async fn an_empty_folder_can_become_a_repository_without_hooks(user: User) {
    user.sh("mkdir empty");
    let sandbox = user.open_writable("empty").await;
    user.plant(&sandbox, "repo .; git remote add origin https://a.test/a; setting .git/config")
        .await;
    assert!(!user.runs_planted_code_in("empty"));
    assert_eq!(user.sh("cd empty; git log --format=%s; git remote"), "First\norigin");
    sandbox.set_git_writable(false).await.unwrap();
    all_refused(&sandbox, &["git tag a"]).await;
}

pub(super) async fn it_can_be_changed_for_the_next_command(user: User) {
    user.sh("repo project");
    let sandbox = user.open("project").await;
    all_refused(&sandbox, &["git tag a"]).await;
    for _ in 0..2 {
        sandbox.set_git_writable(true).await.unwrap();
    }
    run(&sandbox, "git tag a").await;
    assert_eq!(sandbox.info().await.unwrap().config.git_writable, Some(true));
    sandbox.set_git_writable(false).await.unwrap();
    all_refused(&sandbox, &["git tag b"]).await;
    assert_eq!(
        ["git_writable", "git_read_only"].map(|code| user.warnings(&sandbox, code).len()),
        [1, 1]
    );

    let without_dir = user.sandboxes.create(user.config.clone()).await.unwrap();
    assert!(
        without_dir
            .set_git_writable(true)
            .await
            .unwrap_err()
            .to_string()
            .contains("only to a `dir`")
    );
}

pub(super) async fn settings_that_the_user_replaces_while_a_process_runs_are_named(user: User) {
    user.sh("repo project");
    let sandbox = user.open_writable("project").await;
    run(&sandbox, "true").await;
    user.sh("git -C project config a.b idle");
    run(&sandbox, "sleep 600 >/dev/null 2>&1 &").await;
    assert_eq!(user.warnings(&sandbox, "git_unsafe"), [""; 0]);

    user.sh("git -C project config a.b running");
    until(async || user.warnings(&sandbox, "sandbox_restarted").len() == 2).await;
    assert!(user.warnings(&sandbox, "git_unsafe")[0].starts_with(".git/config was replaced"));
    all_refused(&sandbox, &["echo >>.git/config"]).await;
}
