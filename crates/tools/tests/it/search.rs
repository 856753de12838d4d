//! A search never says "nothing" of something that is there.

use std::process::Command;

use outboard_sandbox::{Sandbox, SandboxConfig};
use serde_json::json;

use crate::helpers::{assert_has, succeeds, with_config, with_each_kind, with_sandbox};

async fn write_files(sandbox: &Sandbox, paths: &str) {
    for path in paths.split(' ') {
        sandbox.write_file(path, "pin\n").await.unwrap();
    }
}

async fn sh(sandbox: &Sandbox, script: &str) -> String {
    sandbox.exec(script).await.unwrap().check().unwrap().stdout.to_string()
}

async fn glob(sandbox: &Sandbox, pattern: &str) -> String {
    succeeds(sandbox, "glob", json!({"pattern": pattern})).await
}

/// What `grep` says of `pin`, with only the paths of the lines.
async fn grep(sandbox: &Sandbox, path: &str, glob: &str) -> String {
    let input = json!({"pattern": "^pin", "path": path, "glob": glob});
    succeeds(sandbox, "grep", input).await.replace(":1:pin", "")
}

#[tokio::test]
async fn globs_find_folders_with_brackets_and_take_any_spelling_of_a_path() {
    with_each_kind(async |sandbox| {
        write_files(
            sandbox,
            "routes/[user]/a.ts routes/[user-id]/b.ts routes/(group)/[...slug].ts {x}/c.ts",
        )
        .await;
        let absolute = format!("{}/routes/[user]/*.ts", sandbox.workspace());
        for (pattern, found) in [
            ("routes/[user]/*.ts", "routes/[user]/a.ts\n"),
            ("./routes/[user]/[a-c].ts", "routes/[user]/a.ts\n"),
            (&absolute, "routes/[user]/a.ts\n"),
            ("**/[user-id]/*", "routes/[user-id]/b.ts\n"),
            ("**/[user]/", "routes/[user]/a.ts\n"),
            ("routes/(group)/*.ts", "routes/(group)/[...slug].ts\n"),
            ("[...slug].ts", "routes/(group)/[...slug].ts\n"),
            ("{x}/*.{ts,js}", "{x}/c.ts\n"),
        ] {
            assert_eq!(glob(sandbox, pattern).await, found, "{pattern}");
            assert_eq!(grep(sandbox, "", pattern).await, found, "{pattern}");
        }
        assert_eq!(grep(sandbox, "routes/../{x}", "").await, "{x}/c.ts\n");
    })
    .await;
}

#[tokio::test]
async fn a_folder_that_matches_or_is_missing_is_named() {
    with_each_kind(async |sandbox| {
        write_files(sandbox, "src/ui/a.js src/b.js chart.js/README").await;
        assert_eq!(glob(sandbox, "ui").await, "[Folders that match: src/ui/.]");
        assert_eq!(glob(sandbox, "src/*").await, "src/b.js\n[Folders that match: src/ui/.]");
        assert_eq!(glob(sandbox, "src/**").await, "src/b.js\nsrc/ui/a.js\n");
        assert_has(&glob(sandbox, "lib/*").await, "[There is no such folder: lib/.]");
        assert_eq!(grep(sandbox, "", "ui").await, "src/ui/a.js\n");
        assert_eq!(grep(sandbox, "", "*.js").await, "src/b.js\nsrc/ui/a.js\n");
        assert_has(&grep(sandbox, "src", "*.js,*.ts").await, "matches `glob`, in: src/.]");
    })
    .await;
}

#[tokio::test]
async fn zero_bytes_hide_no_match() {
    with_each_kind(async |sandbox| {
        sandbox.write_file("log", "pin\npadded\0\n").await.unwrap();
        sandbox.write_file("late", format!("{}\0\x01\npin\n", "x".repeat(99_000))).await.unwrap();
        sandbox.write_file("data", "\0\x01\x02\npin\0\n").await.unwrap();
        assert_eq!(grep(sandbox, "log", "").await, "log\n");
        assert_eq!(grep(sandbox, "data", "").await, "data:2:pin␀\n");
        assert_eq!(
            grep(sandbox, "", "").await,
            "late:2:pin\nlog\n[Binary files that match: data. To see the lines, give one as `path`.]"
        );
    })
    .await;
}

#[tokio::test]
async fn what_was_skipped_and_could_hold_the_answer_is_named() {
    with_each_kind(async |sandbox| {
        write_files(sandbox, ".env build/deep/out.js .git/config").await;
        sandbox.write_file(".gitignore", ".env\nbuild/**\n").await.unwrap();
        sandbox.write_file("paper.pdf", "%PDF-1.4\n").await.unwrap();
        sandbox.write_file("weights", [vec![0; 9 << 20], "\npin".into()].concat()).await.unwrap();
        sh(sandbox, "ln -s /absent dangling").await;
        assert_eq!(
            grep(sandbox, "", "").await,
            "[No matches in what was searched]\n\
             [Too large to search: weights. Use a command, such as `grep -a`.]\n\
             [Git-ignored, so not searched: .env, build/deep/. To search one, start the path with it.]\n\
             [Links not followed: dangling. To search one, start the path with it.]\n\
             [Compressed, so their text was not searched: paper.pdf. Extract it with a command.]"
        );
        assert_eq!(grep(sandbox, "weights", "").await, "weights:2:pin\n");
        assert_eq!(grep(sandbox, "build/deep", "").await, "build/deep/out.js\n");
        assert_has(&glob(sandbox, ".env*").await, "[Git-ignored files that match: .env.]");
        assert_has(&glob(sandbox, "*.js").await, "[Git-ignored, so not searched: build/deep/.");
        assert_has(&glob(sandbox, "**/.git/config").await, ".git/config\n");
    })
    .await;
}

#[tokio::test]
async fn a_linked_file_is_searched_and_a_linked_folder_is_named() {
    with_each_kind(async |sandbox| {
        write_files(sandbox, "/tmp/elsewhere/a.txt").await;
        sh(sandbox, "ln -s /tmp/elsewhere/a.txt file; ln -s /tmp/elsewhere folder").await;
        assert_has(&grep(sandbox, "", "").await, "file\n[Links not followed: folder/.");
        assert_has(&glob(sandbox, "*.txt").await, "[Links not followed: folder/.");
        assert_eq!(grep(sandbox, "folder", "").await, "folder/a.txt\n");
    })
    .await;
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    with_sandbox(async |sandbox| {
        write_files(sandbox, "open closed shut/a").await;
        sh(sandbox, "chmod 0 closed shut").await;
        assert_eq!(grep(sandbox, "", "").await, "open\n[Could not be read: shut/, closed.]");
        assert_has(&glob(sandbox, "a").await, "[Could not be read: shut/.]");
        sh(sandbox, "chmod 400 shut").await;
        let listing = crate::helpers::fails(sandbox, "read_file", json!({"path": "shut"})).await;
        assert_has(&listing, "Permission denied");
    })
    .await;
}

#[tokio::test]
async fn searches_see_the_files_that_git_sees() {
    with_sandbox(async |sandbox| {
        let make = r"mkdir -p dist/sub apps/web/node_modules; printf 'dist\n*.log\nnode_modules\n' >.gitignore
            echo pin | tee {kept,new}.log dist/sub/{kept,new}.js apps/web/{a.js,mine,a.swp,node_modules/b.js}
            git add -f kept.log dist/sub/kept.js; echo mine >>.git/info/exclude";
        sh(sandbox, "mkdir -p ~/.outboard/git; echo '*.swp' >~/.outboard/git/ignore").await;
        for (folder, init, then) in [
            ("plain", "", "true"),
            ("sha256", "--object-format=sha256", "git update-index --index-version 4"),
            ("split", "", "git update-index --split-index"),
            ("apart", "--separate-git-dir ~/apart", "echo mine >~/apart/info/exclude"),
        ] {
            sh(sandbox, &format!("git init -q {init} {folder}; cd {folder}; {make}; {then}")).await;
            let by_git = "git -c core.excludesFile=~/.outboard/git/ignore ls-files -co --exclude-standard";
            let by_git = sh(sandbox, &format!("cd {folder}; {by_git} | grep -v ignore | sort")).await;
            assert_eq!(by_git, "apps/web/a.js\ndist/sub/kept.js\nkept.log\n");
            assert_eq!(grep(sandbox, folder, "").await.replace(&format!("{folder}/"), ""), by_git);
            let web = format!("{folder}/apps/web");
            assert_eq!(grep(sandbox, &web, "").await, format!("{web}/a.js\n"));
            assert_has(&glob(sandbox, &format!("{folder}/**/kept.js")).await, "dist/sub/kept.js\n");
        }
    })
    .await;
}

#[tokio::test]
async fn in_a_subfolder_the_rules_of_the_whole_repository_hold() {
    let repository = tempfile::tempdir().unwrap();
    let make = r"git init -q; mkdir -p apps/web/node_modules; printf 'node_modules\n*.log\n' >.gitignore
        echo mine >>.git/info/exclude; cd apps/web; echo pin | tee a.js mine kept.log new.log node_modules/b.js
        git add -f a.js kept.log";
    let made = Command::new("sh").args(["-ec", make]).current_dir(&repository).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    with_config(SandboxConfig::local().dir(repository.path().join("apps/web")), async |sandbox| {
        assert_eq!(grep(sandbox, "", "").await, "a.js\nkept.log\n");
        assert_eq!(glob(sandbox, "*.js").await, "a.js\n");
    })
    .await;
}
