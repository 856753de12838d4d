//! A `dir` within a larger repository.

use super::{GIT, User, all_refused, notes_on};
use crate::commands::run;

const MONOREPO: &str = r"mkdir -p mono/apps/web mono/apps/api; cd mono; printf 'node_modules\n.env\nprivate\n' >.gitignore
    echo '*.txt text eol=crlf' >.gitattributes; echo web >apps/web/a; echo api >apps/api/a; repo .;";

pub(super) async fn git_agrees_with_outside_and_only_the_subfolder_is_writable(mut user: User) {
    user.sh(&format!(
        "{MONOREPO} mkdir node_modules apps/web/node_modules; echo hoisted >node_modules/a; touch apps/web/node_modules/a
         echo changed >apps/api/a; touch apps/api/new; hook apps/web/.husky/pre-commit; git config core.hooksPath apps/web/.husky"
    ));
    let sandbox = user.open("mono/apps/web").await;
    run(&sandbox, "echo fixed >a; touch new.txt").await;
    let report = "git status -s; git diff HEAD; git log --format=%s; git check-attr eol new.txt; git rev-parse --show-prefix";
    assert_eq!(run(&sandbox, report).await, user.sh(&format!("cd mono/apps/web; {report}")));
    assert_eq!(run(&sandbox, "cat ../../node_modules/a").await, "hoisted");
    all_refused(
        &sandbox,
        &[
            "touch ../api/a",
            "touch ../../new",
            "git config a.b c",
            "touch .husky/pre-commit",
            "git init",
        ],
    )
    .await;
    assert!(notes_on(&sandbox, "git add a").await.contains(".git is read-only"));
    user.crash().await;
    assert_eq!(
        user.sh("cd mono/apps/web; git diff HEAD --name-only .; LC_ALL=C ls -A"),
        "apps/web/a\n.husky\na\nnew.txt\nnode_modules"
    );
}

pub(super) async fn private_files_of_the_enclosing_repository_are_hidden(user: User) {
    user.sh(&format!(
        "repo library; {MONOREPO} git -c protocol.file.allow=always submodule -q add ../library library
         echo local >>.git/modules/library/info/exclude; git config --global core.excludesFile ~/ignore; echo notes >~/ignore
         repo other; mkdir private apps/new; touch apps/new/a; echo own >apps/web/.env
         for file in .env apps/api/.env apps/new/.env apps/new/notes private/a library/local other/b server.key; do echo hunter2 >$file; done"
    ));
    let sandbox = user.open("mono/apps/web").await;
    let search = "grep -rls hunter2 ../..; cat .env ../api/a";
    assert_eq!(run(&sandbox, search).await, "own\napi");
    user.sh("cd mono; echo hunter2 >new; mv new .env");
    assert_eq!(run(&sandbox, search).await, "own\napi");
    user.sh("echo hunter2 >mono/apps/.env");
    assert_eq!(sandbox.read_text("../.env").await.unwrap_or_default(), "");
}

pub(super) async fn a_home_folder_or_an_unrelated_repository_is_not_shown(user: User) {
    user.sh("repo home; mkdir home/project; repo home/.config; mkdir home/.config/editor
         repo ignoring; mkdir ignoring/scratch; echo scratch >ignoring/.gitignore
         git init -q unused; mkdir unused/project; touch unused/a");
    for dir in ["home/project", "home/.config/editor", "ignoring/scratch", "unused/project"] {
        assert_eq!(run(&user.open(dir).await, "ls -A ..").await, dir.rsplit('/').next().unwrap());
    }
    // This repository holds the data folder, and ignores nothing.
    user.sh("git init -q; mv home/.git home.git; mv home ignoring; ln -s /nonexistent home; mkdir project; touch a; git add a");
    let sandbox = user.open("project").await;
    assert_eq!(run(&sandbox, "git ls-files ..; ls -A ../data").await, "../a");
}

pub(super) async fn commits_work_in_a_subfolder_of_a_linked_worktree(user: User) {
    user.sh(&format!("{MONOREPO} git worktree add -q ../tree"));
    for top in ["mono", "tree"] {
        let sandbox = user.open_writable(&format!("{top}/apps/web")).await;
        run(&sandbox, &format!("echo fixed >a; git add -A; {GIT} commit -qm Fix")).await;
        assert_eq!(
            user.sh(&format!("cd {top}; git show --format=%s --name-only; git status -s")),
            "Fix\n\napps/web/a"
        );
        all_refused(
            &sandbox,
            &["git config a.b c", "touch $(git rev-parse --git-path hooks)/a", "touch ../../a"],
        )
        .await;
    }
}

pub(super) async fn a_private_file_stays_hidden_when_the_agent_has_git_track_it(user: User) {
    user.sh(&format!("{MONOREPO} echo hunter2 >.env"));
    let sandbox = user.open_writable("mono/apps/web").await;
    run(
        &sandbox,
        "cd ../..; git update-index --add --cacheinfo 100644,$(git hash-object -w .gitignore),.env",
    )
    .await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, "git ls-files ../../.env; cat ../../.env").await, "../../.env");
}

pub(super) async fn what_other_packages_have_built_for_import_is_shown(user: User) {
    user.sh(&format!(
        r#"{MONOREPO} echo dist >>.gitignore; mkdir -p ui/dist ui/private apps/api/dist; echo built >ui/dist/index.js
         echo '{{"exports": {{".": {{"import": "./dist/index.js"}}}}}}' >ui/package.json
         for file in ui/dist/.env ui/private/a apps/api/dist/a; do echo hunter2 >$file; done"#
    ));
    let sandbox = user.open("mono/apps/web").await;
    assert_eq!(run(&sandbox, "grep -rls hunter2 ../..; cat ../../ui/dist/index.js").await, "built");
}

pub(super) async fn a_write_outside_it_says_what_to_do(user: User) {
    user.sh(&format!(
        "{MONOREPO} git switch -qc other; echo more | tee apps/api/a apps/web/a; git commit -qam More; git switch -q -"
    ));
    let sandbox = user.open_writable("mono/apps/web").await;
    assert!(notes_on(&sandbox, "mkdir ../../out").await.contains("top folder as --dir"));
    let notes = sandbox.exec("git switch other").await.unwrap().notes.join("\n");
    assert!(notes.contains("git reset -q @{-1}"), "{notes}");
    run(&sandbox, "git reset -q @{-1} -- :/apps/api/a && git switch -").await;
    assert_eq!(user.sh("cd mono; git status -s; git log --format=%s"), "First");
}
