//! The user's own repositories and settings.

use super::{User, all_refused, notes_on};
use crate::commands::run;

pub(super) async fn nested_repositories_are_read_only_at_any_depth(user: User) {
    user.sh(
        "mkdir all; cd all; repo app; echo node_modules >app/.gitignore; repo app/node_modules/a/b
         git init -q --bare served.git; mkdir kept; git init -q --separate-git-dir=kept/data split
         git -C app worktree add -q ../tree",
    );
    let sandbox = user.open("all").await;
    all_refused(
        &sandbox,
        &[
            "git -C app config core.fsmonitor x",
            "git -C /workspace/app config core.fsmonitor x",
            "rm -r app/.git",
            "mv app old",
            "mv app/node_modules/a app/node_modules/c",
            "touch app/node_modules/a/b/.git/hooks/pre-commit",
            "touch served.git/hooks/post-receive",
            "touch kept/data/config",
            "echo >split/.git",
            "echo >tree/.git",
            "touch app/.git/worktrees/tree/config.worktree",
            "ln app/.git/config linked",
        ],
    )
    .await;
    assert_eq!(
        run(&sandbox, "echo b >app/a; touch new kept/new; git -C app status -s a").await,
        "M a"
    );
}

pub(super) async fn hook_folders_are_read_only_even_if_missing(user: User) {
    user.sh("mkdir all; cd all; repo husky; repo absent; repo home; repo global
         hook husky/.husky/_/post-checkout; hook husky/.husky/pre-commit; git -C husky config core.hooksPath .husky/_
         git -C absent config core.hooksPath \"$PWD/shared/hooks\"
         git -C home config core.hooksPath '~/../all/tilde'; git config --global core.hooksPath .githooks");
    let sandbox = user.open("all").await;
    all_refused(
        &sandbox,
        &[
            "echo >>husky/.husky/_/post-checkout",
            "touch /workspace/husky/.husky/_/pre-push",
            "mv husky/.husky husky/old",
            "mkdir -p shared/hooks",
            "mkdir made; mv made shared",
            "ln -s made tilde",
            "mkdir /workspace/global/.githooks",
        ],
    )
    .await;
    // What a hook goes on to run is the project's, and is in the diff.
    run(&sandbox, "echo 'npm test' >husky/.husky/pre-commit; mkdir global/shared").await;
}

pub(super) async fn included_settings_are_read_only_under_any_condition(user: User) {
    user.sh("repo project; cd project; mkdir etc; git config include.path ../.gitconfig
         git config -f .gitconfig includeIf.onbranch:never.path etc/more; git config -f etc/more include.path last
         git config -f etc/more core.hooksPath tools");
    let sandbox = user.open("project").await;
    all_refused(
        &sandbox,
        &[
            "echo >>.gitconfig",
            "git config -f .gitconfig core.fsmonitor x",
            "rm .gitconfig",
            "echo >>etc/more",
            "mv etc old",
            "echo >etc/last",
            "ln -s etc/last by-link; echo >by-link",
            "ln a etc/last",
            "mkdir tools",
        ],
    )
    .await;
    assert!(sandbox.write_file(".gitconfig", "").await.is_err());
    assert!(sandbox.write_file("etc/last", "").await.is_err());
    assert_eq!(user.sh("ls -A project/etc"), "more");
}

pub(super) async fn what_links_and_settings_name_in_the_work_tree_is_read_only(user: User) {
    user.sh("repo project; cd project; hook scripts/check; hook scripts/twin; hook scripts/watch false; hook scripts/clean cat
         ln -s ../../scripts/check .git/hooks/pre-commit; ln -s ../../scripts/later .git/hooks/pre-push
         ln scripts/twin .git/hooks/post-merge; git config core.fsmonitor scripts/watch
         git config filter.x.clean 'sh ./scripts/clean %f'; mv .git/config settings; ln -s ../settings .git/config");
    let sandbox = user.open("project").await;
    let appends = ["check", "later", "twin", "watch", "clean", "../settings"]
        .map(|it| format!("echo >>scripts/{it}"));
    all_refused(&sandbox, &appends.each_ref().map(String::as_str)).await;
    run(&sandbox, "touch scripts/other").await;
}

pub(super) async fn global_settings_and_templates_in_the_folder_are_read_only(user: User) {
    user.sh("repo dotfiles; mkdir dotfiles/git; touch dotfiles/git/config; ln -s ../dotfiles/git/config home/.gitconfig
         hook dotfiles/template/hooks/pre-commit; git config --global init.templateDir \"$PWD/dotfiles/template\"
         git config --global include.path '~/../dotfiles/git/work'");
    let sandbox = user.open("dotfiles").await;
    let commands = [
        "echo >>git/config",
        "mv git old",
        "echo >git/work",
        "echo >>template/hooks/pre-commit",
        "touch template/config",
    ];
    all_refused(&sandbox, &commands).await;
    run(&sandbox, "touch git/ignore bashrc").await;
}

pub(super) async fn a_link_on_the_way_to_the_hooks_cannot_be_replaced(user: User) {
    user.sh("repo project; cd project; hook tools/hooks/pre-commit; ln -s tools/hooks .hooks; git config core.hooksPath .hooks");
    if user.is_on_docker() {
        return assert!(user.refusal("project").await.contains("set `kind` to local"));
    }
    all_refused(
        &user.open("project").await,
        &["rm .hooks", "ln -sfn /tmp .hooks", "touch tools/hooks/a", "mv tools old"],
    )
    .await;
}

pub(super) async fn a_plain_folder_cannot_become_a_repository_and_holds_nothing_of_ours(
    mut user: User,
) {
    // As an earlier release left it after a crash.
    user.sh("mkdir plain; mkdir -m 1755 plain/.git plain/HEAD");
    let sandbox = user.open("plain").await;
    run(&sandbox, &format!("{} repo /tmp/origin", user.tools())).await;
    for command in ["git init", "git clone /tmp/origin .", "cd /workspace; git init"] {
        let notes = notes_on(&sandbox, command).await;
        assert!(
            notes.contains("cannot be made a git repository") && notes.contains("--git-writable"),
            "{command}: {notes}"
        );
    }
    all_refused(
        &sandbox,
        &["echo 'gitdir: x' >.git", "echo >/proc/self/cwd/HEAD", "ln -s /tmp/origin/.git .git"],
    )
    .await;
    assert_eq!(user.sh("ls -A plain"), "");
    user.crash().await;
    assert_eq!(user.sh("ls -A plain"), "");
}

pub(super) async fn what_the_user_adds_while_it_is_awake_is_kept_and_protected(user: User) {
    user.sh("mkdir all");
    let sandbox = user.open("all").await;
    user.plant(&sandbox, "repo taken").await;
    let listing = "cd all; cat */.git/config; ls */.git/hooks";
    let before = user.sh(&format!(
        "repo all/mine; for it in mine taken; do
             hook all/$it/.git/hooks/pre-commit; git -C all/$it config alias.x '!true'; done; {listing}"
    ));
    all_refused(&sandbox, &["touch mine/.git/hooks/a", "touch taken/.git/hooks/a"]).await;
    assert_eq!(user.sh(listing), before);

    user.sh("cd all; git init -q; touch shared; git config include.path ../shared");
    all_refused(&sandbox, &["git config a.b c", "echo >shared"]).await;
    // Editors and git replace a file, which takes the mount off it.
    user.sh("cd all; touch new; mv new shared");
    all_refused(&sandbox, &["echo >shared"]).await;
    user.sh("cd all; rm -rf mine; repo mine");
    all_refused(&sandbox, &["touch mine/.git/hooks/a"]).await;

    user.sh("cd all; git add shared; git commit -qm First; git config a.b c");
    run(&sandbox, "true").await;
    assert_eq!(user.warnings(&sandbox, "sandbox_restarted").len(), 4);
    assert_eq!(user.warnings(&sandbox, "git_disarmed"), [""; 0]);
}

pub(super) async fn a_folder_that_cannot_be_made_safe_is_refused(user: User) {
    user.sh("git init -q --bare bare; repo project; hook hooks/pre-commit; git config --global core.hooksPath \"$PWD/hooks\"
         git -C project push -q ../bare HEAD:main; git -C bare worktree add -q tree main
         mkdir many; cd many; mkdir -p $(seq -f %g/.git 501)");
    for (dir, cause, instead) in [
        ("bare", "is a bare repository", "--repo"),
        ("bare/hooks", "is a bare repository", "--repo"),
        ("project/.git/refs", "a repository's own data", "a checkout"),
        ("hooks", "takes its hooks", "the folder above"),
        ("many", "more than 500 git repositories", "one project's folder"),
    ] {
        let refusal = user.refusal(dir).await;
        assert!(refusal.contains(cause) && refusal.contains(instead), "{refusal}");
    }
    assert_eq!(run(&user.open("bare/tree").await, "touch new; git log --format=%s").await, "First");
}

pub(super) async fn a_failure_on_read_only_git_says_what_to_use(user: User) {
    user.sh("repo project; echo b >project/a");
    let sandbox = user.open("project").await;
    let commit = format!("{} commit -am Second", super::GIT);
    for command in
        ["git checkout a", "git stash", "git add a", "git switch -c x", "(git stash)", &commit]
    {
        let notes = notes_on(&sandbox, command).await;
        assert!(
            notes.contains("git cat-file --filters") && notes.contains("--git-writable"),
            "{command}: {notes}"
        );
    }
    assert_eq!(notes_on(&sandbox, "git show nothing").await, "");
    let stash = "git diff >/tmp/p && git apply -R /tmp/p; cat a; git apply /tmp/p; cat a";
    assert_eq!(
        run(&sandbox, &format!("{stash}; git cat-file --filters HEAD:./a >a; cat a")).await,
        "a\nb\na"
    );
}

pub(super) async fn husky_is_off_unless_the_agent_can_commit(user: User) {
    user.sh(
        "repo project; hook project/.husky/pre-commit; git -C project config core.hooksPath .husky",
    );
    let sandbox = user.open("project").await;
    // As version 8 does in each `npm install`.
    let install = r#"[ "$HUSKY" = 0 ] || mkdir .husky/_"#;
    run(&sandbox, install).await;
    sandbox.set_git_writable(true).await.unwrap();
    assert!(notes_on(&sandbox, install).await.contains("HUSKY=0"));
}
