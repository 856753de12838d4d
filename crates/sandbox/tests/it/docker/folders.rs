use super::{Backend, config, sh};
use crate::commands::{refused, run};

#[tokio::test(flavor = "multi_thread")]
async fn as_root_a_dir_is_worked_in_as_its_owner_with_git_read_only() {
    let backend = Backend::new();
    let root = backend.folder.path().canonicalize().unwrap();
    let in_root = |script: &str| sh(&format!("cd {}; {script}", root.display()));
    in_root("git init -q project; mkdir notes; echo hello >notes/a");
    let error = backend.failure(config().dir(root.join("project"))).await;
    assert!(error.contains("belongs to root"), "{error}");

    in_root("chown -R 4242:4343 project notes");
    let sandbox = backend
        .create(config().dir(root.join("project")).mount(root.join("notes"), "/notes"))
        .await;
    let expected = format!("{}/project\n?? a", root.display());
    assert_eq!(run(&sandbox, "pwd; cp /notes/a /workspace; git status -s").await, expected);
    for command in ["git config a.b c", "touch /workspace/.git/a", "touch /notes/a"] {
        refused(&sandbox, command, "Read-only file system").await;
    }
    refused(&sandbox, "chmod u+s a", "Operation not permitted").await;
    sandbox.delete().await.unwrap();
    assert_eq!(in_root("stat -c %u:%g project/a"), "4242:4343");

    let error = backend.failure(config().mount(&root, "/all")).await;
    assert!(error.contains("OUTBOARD_DATA_DIR"), "{error}");
}
