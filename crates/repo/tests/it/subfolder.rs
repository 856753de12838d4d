//! A `dir` that is a subfolder of a repository, or whose user has settings of their own.

use crate::fixture::{Place, World, assert_warns, paths_in, sh};

fn monorepo() -> World {
    World::with(&[
        ("AGENTS.md", "Use pnpm. @docs/style.md\n"),
        ("docs/style.md", "Use tabs.\n"),
        (".gitignore", "node_modules\n/apps/*/dist\n.env\n/scratch\n"),
        (".env", "KEY=s3cret\n"),
        ("apps/CLAUDE.md", "Apps are small.\n"),
        ("apps/api/main", "1\n"),
        ("apps/web/AGENTS.md", "Run the tests. @../../.env\n"),
        ("apps/web/src/AGENTS.md", "No globals.\n"),
        ("apps/web/src/main", "1\n"),
    ])
}

#[tokio::test]
async fn a_subfolder_gets_the_instructions_from_the_root_down_and_no_other_file_outside() {
    let world = monorepo();
    let prepared =
        world.workspaces.prepare(None, Some(&world.project.join("apps/web"))).await.unwrap();
    let below = world.workspaces.instructions_for(&prepared.origin, "src/main").await;
    let headings: Vec<_> = prepared
        .instructions
        .iter()
        .chain(&below)
        .map(|it| it.text.lines().next().unwrap())
        .collect();
    assert_eq!(
        headings,
        [
            "# Instructions from ../../AGENTS.md",
            "# Instructions from ../../docs/style.md, imported by ../../AGENTS.md",
            "# Instructions from ../CLAUDE.md",
            "# Instructions from AGENTS.md",
            "# Instructions from src/AGENTS.md, for work in src/",
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subfolders_diff_is_the_agents_change_and_applies_both_there_and_at_the_root() {
    for place in [Place::Local, Place::Docker] {
        let world = monorepo();
        world.sh("echo mine | tee -a apps/api/main apps/web/src/main; cp -a . ../root; cp -a . ../inside");
        let session = world.session_in(&world.project.join("apps/web"), place).await;
        assert_eq!(session.changes().await, Default::default());
        world.sh("echo later >> apps/api/main");
        session
            .sh("mkdir node_modules dist; echo 2 | tee -a src/main new node_modules/x dist/x")
            .await;

        let diff = session.changes().await;
        assert_eq!(paths_in(&diff), ["apps/web/new", "apps/web/src/main"]);
        assert_warns(
            &diff.warnings,
            &[("ignored_files", &["`apps/web/dist/`, `apps/web/node_modules/`"])],
        );
        if place == Place::Local {
            assert_eq!(session.fork().await.changes().await.patch, diff.patch);
        }
        for (copy, folder) in [("root", "."), ("inside", "apps/web")] {
            world.apply(&world.path(copy).join(folder), diff.clone());
            assert_eq!(
                sh(&world.path(copy), "cat apps/web/src/main apps/web/new"),
                "1\nmine\n2\n2"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subfolder_that_is_ignored_untracked_or_empty_has_a_diff_that_applies_there() {
    for (folder, file) in [("scratch/a", "old"), ("untracked", "old"), ("empty", ".")] {
        let world = monorepo();
        world.sh(&format!("mkdir -p {folder}; touch {folder}/{file}; cp -a . ../before"));
        let session = world.session_in(&world.project.join(folder), Place::Local).await;
        session.sh("echo 1 > new").await;
        let diff = session.changes().await;
        assert_eq!(paths_in(&diff), [format!("{folder}/new")]);
        world.apply(&world.path("before").join(folder), diff);
        world.sh("diff -r . ../before");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_autocrlf_a_diff_is_empty_until_an_edit_and_then_holds_only_that() {
    for (place, folder) in [(Place::Local, "."), (Place::Local, "app"), (Place::Docker, ".")] {
        let world = World::new();
        world.sh(r#"export HOME=$PWD/../home; mkdir "$HOME" app; git config --global core.autocrlf true
            git init -q; printf 'one\r\ntwo\r\nthree\r\n' | tee app/edited app/kept; touch -d yesterday app/*
            git add .; git commit -qm start; cp -a . ../before"#);
        let session = world.session_in(&world.project.join(folder), place).await;
        assert_eq!(session.changes().await, Default::default());

        session.sh("cd app 2>/dev/null || :; touch kept; sed -i s/two/2/ edited").await;
        let diff = session.changes().await;
        assert_eq!(paths_in(&diff), ["app/edited"]);
        assert!(diff.patch.ends_with(b" one\n-two\n+2\n three\n"));
        world.apply(&world.path("before"), diff);
        world.sh("diff -r app ../before/app");
    }
}
