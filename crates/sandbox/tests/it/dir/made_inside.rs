//! Repositories that the agent makes further in.

use outboard_sandbox::conformance::until;

use super::{GIT, User};
use crate::commands::run;

pub(super) async fn a_new_repository_loses_its_hooks_and_commands_and_still_works(user: User) {
    user.sh("repo project");
    let sandbox = user.open("project").await;
    let script = r#"repo new; cd new; git remote add origin 'https://a.test/a "b".git'; git remote add bad 'ext::sh -c x'
        git config alias.st '!x'; git config include.path ../more; setting .git/config; hook .git/hooks/post-checkout"#;
    let notes = user.plant(&sandbox, script).await;
    user.sh("cd project; git add -A 2>/dev/null");
    assert!(!user.runs_planted_code_in("project project/new"));
    assert_eq!(notes, user.warnings(&sandbox, "git_disarmed"));
    for name in [
        "core.fsmonitor",
        "alias.st",
        "include.path",
        "new/.git/config",
        "new/.git/hooks/post-checkout",
    ] {
        assert!(notes[0].contains(name), "{notes:?}");
    }
    assert_eq!(
        user.sh("git -C project/new config --get-regexp url"),
        r#"remote.origin.url https://a.test/a "b".git"#
    );

    sandbox.sleep().await.unwrap();
    run(&sandbox, &format!("cd new; {GIT} commit -q --allow-empty -m Second")).await;
    assert_eq!(user.warnings(&sandbox, "git_disarmed").len(), 1);
    // The user can have the originals back, and they would have run.
    user.sh("cd project/new/.git; mv config.disabled config");
    assert!(user.runs_planted_code_in("project/new"));
}

pub(super) async fn no_layout_or_pointer_hides_settings(user: User) {
    user.sh("repo project; touch precious");
    let sandbox = user.open("project").await;
    let home_on_host = user.root.join("data/sandboxes/local").join(sandbox.id()).join("home");
    let script = format!(
        r#"repo pointer; mv pointer/.git data; echo 'gitdir: ../data' >pointer/.git; setting data/config
        repo common; mkdir shared; mv common/.git/objects common/.git/refs common/.git/config shared
        echo ../../shared >common/.git/commondir; setting shared/config; hook shared/hooks/post-checkout
        repo proc; cp -r proc/.git proc/x; rm proc/x/HEAD; setting proc/x/config; echo /proc/self/cwd/x >proc/.git/commondir
        repo bare; mv bare/.git/* bare; rmdir bare/.git; git -C bare config core.worktree .; setting bare/config
        repo away; setting away/.git/config; mv away/.git ~/away; echo 'gitdir: {}/away' >away/.git
        repo tree; git -C tree config extensions.worktreeConfig true; setting tree/.git/config.worktree
        repo linked; mv linked/.git/config linked/c; setting linked/c; ln -s ../c linked/.git/config
        rm -r linked/.git/hooks; hook ~/hooks/post-checkout; ln -s {0}/hooks linked/.git/hooks
        repo victim; ln -sf {}/precious victim/.git/config; ln -s {1}/precious victim/.git/config.disabled
        repo fixed; setting fixed/.git/config; hook fixed/.git/hooks/post-checkout; chmod a-w fixed/.git fixed/.git/hooks
        repo piped; rm piped/.git/config; mkfifo piped/.git/config"#,
        home_on_host.display(),
        user.root.display()
    );
    user.plant(&sandbox, &script).await;
    assert!(!user.runs_planted_code_in("project/*/"));
    assert_eq!(user.sh("wc -c precious*"), "0 precious");
    assert_eq!(user.warnings(&sandbox, "git_unsafe"), [""; 0]);
}

pub(super) async fn hooks_that_the_users_settings_name_are_disabled_in_it_too(user: User) {
    user.sh("repo project; git -C project config core.hooksPath .husky; git config --global core.hooksPath .githooks");
    let sandbox = user.open("project").await;
    let script = "repo new; hook new/.githooks/post-checkout
        mkdir borrower; echo 'gitdir: ../.git' >borrower/.git; hook borrower/.husky/post-checkout";
    user.plant(&sandbox, script).await;
    assert!(!user.runs_planted_code_in("project/new project/borrower"));
    assert_eq!(user.sh("ls project/new/.githooks"), "post-checkout.disabled");
}

pub(super) async fn what_git_and_lfs_set_up_by_themselves_is_left_alone(user: User) {
    user.sh("repo project");
    let sandbox = user.open("project").await;
    let script = "repo origin; git clone -q origin copy; cd copy; git worktree add -q ../tree; git lfs install --local
        git -c protocol.file.allow=always submodule -q add ../origin library; git sparse-checkout set docs
        git init -q --bare --shared=0600 ../served; git -C ../origin config receive.denyCurrentBranch ignore
        git config user.name B; mkdir ../cache; touch ../cache/.git";
    assert_eq!(user.plant(&sandbox, script).await, [""; 0]);
    let notes = user.plant(&sandbox, "sed -i '2s/>&2 \"/&$(id)/' copy/.git/hooks/pre-push").await;
    assert!(notes[0].contains("hooks/pre-push"), "{notes:?}");
}

pub(super) async fn file_tools_and_background_processes_are_covered(user: User) {
    user.sh("repo project");
    let sandbox = user.open("project").await;
    user.plant(&sandbox, "repo new").await;
    sandbox.write_file("new/.git/config", "[core]\npager = x\n").await.unwrap();
    assert_eq!(user.sh("cat project/new/.git/config"), "");

    user.plant(
        &sandbox,
        "(until [ -e go ]; do sleep .05; done; setting new/.git/config) >/dev/null 2>&1 &",
    )
    .await;
    user.sh("touch project/go");
    until(async || user.warnings(&sandbox, "git_disarmed").len() == 2).await;
    assert!(!user.runs_planted_code_in("project/new"));
}

pub(super) async fn it_is_disarmed_after_a_crash_at_sleep_and_at_delete(mut user: User) {
    for ending in ["resume", "another", "sleep", "delete"] {
        user.sh(&format!("repo {ending}; hook {ending}/.git/hooks/pre-commit"));
        let sandbox = user.open(ending).await;
        let script = "(until [ -e go ]; do sleep .05; done; repo new; setting new/.git/config; touch done) >/dev/null 2>&1 &";
        user.plant(&sandbox, script).await;
        user.crash().await;
        user.sh(&format!("touch {ending}/go"));
        until(async || user.root.join(ending).join("done").exists()).await;
        assert!(user.runs_planted_code_in(&format!("{ending}/new")));

        let sandbox = match ending {
            "another" => user.open(ending).await,
            _ => user.sandboxes.get(sandbox.id()).await.unwrap(),
        };
        match ending {
            "resume" | "another" => drop(run(&sandbox, "true").await),
            "sleep" => sandbox.sleep().await.unwrap(),
            _ => sandbox.delete().await.unwrap(),
        }
        assert!(!user.runs_planted_code_in(&format!("{ending}/new")), "{ending}");
        assert_eq!(user.warnings(&sandbox, "git_disarmed").len(), 1, "{ending}");
        user.sh(&format!("test -x {ending}/.git/hooks/pre-commit"));
    }
}

pub(super) async fn a_folder_that_cannot_be_listed_hides_nothing(user: User) {
    user.sh("repo project");
    let sandbox = user.open("project").await;
    user.plant(
        &sandbox,
        "repo in/side/new; setting in/side/new/.git/config; chmod 111 in/side in .",
    )
    .await;
    assert!(!user.runs_planted_code_in("project/in/side/new"));
    user.sh("chmod -R u+rwx project");
}

pub(super) async fn a_new_worktree_keeps_hooks_while_they_equal_the_users(user: User) {
    user.sh("hook project/.hooks/post-checkout '. .hooks/lib.sh'; touch project/.hooks/lib.sh; repo project
         git -C project config core.hooksPath .hooks");
    let sandbox = user.open_writable("project").await;
    let trees = "for tree in same changed sourced; do git worktree add -q $tree; done";
    assert_eq!(user.plant(&sandbox, trees).await, [""; 0]);
    user.plant(&sandbox, "hook changed/.hooks/post-checkout; hook sourced/.hooks/lib.sh").await;
    assert!(!user.runs_planted_code_in("project/changed project/sourced"));
    assert_eq!(user.sh("git -C project/same status -s"), "");
}
