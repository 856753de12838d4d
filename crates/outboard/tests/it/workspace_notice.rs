//! What the model is told of its workspace is true.

use outboard::sandbox::SandboxConfig;
use outboard_testkit::Steps;

use crate::test_env::*;

/// The last notice that describes the workspace.
fn workspace_notice(test: &TestEnv) -> String {
    let sent = test.model.last_request().conversation;
    let is_it = |text: &&str| text.starts_with("<notice>The workspace is");
    sent.user_texts().into_iter().rfind(is_it).unwrap().to_owned()
}

#[tokio::test]
async fn files_that_were_uploaded_before_the_first_message_are_not_denied() {
    let test = TestEnv::new(Steps::new()).await;
    test.session(agent()).await.ask("hi").await.unwrap();
    assert!(!test.model.last_request().mentions("uploaded"));

    let session = test.session(agent()).await;
    session.sandbox().await.unwrap().write_file("data.csv", "a,1").await.unwrap();
    session.ask("Sum my file").await.unwrap();
    let sent = test.model.last_request();
    assert!(sent.mentions("files that the user uploaded"));
    assert!(!workspace_notice(&test).contains("empty"));
    test.finish().await;
}

#[tokio::test]
async fn setup_and_mounts_are_mentioned() {
    let (test, notes) = (TestEnv::new(Steps::new()).await, tempfile::tempdir().unwrap());
    let sandbox = SandboxConfig::new().setup("echo a > b").mount(notes.path(), "/notes");
    test.session(agent().sandbox(sandbox)).await.ask("hi").await.unwrap();
    let notice = workspace_notice(&test);
    assert!(
        notice.contains("setup command") && notice.contains("read-only at: /notes"),
        "{notice}"
    );
    test.finish().await;
}

#[tokio::test]
async fn a_fork_is_no_longer_told_that_it_works_in_the_users_folder() {
    let (test, folder) = (TestEnv::new(Steps::new()).await, tempfile::tempdir().unwrap());
    let source = test.session(agent().sandbox(SandboxConfig::new().dir(folder.path()))).await;
    source.ask("hi").await.unwrap();
    assert!(workspace_notice(&test).contains("the user's own folder"));
    source.fork().await.unwrap().ask("again").await.unwrap();
    assert!(workspace_notice(&test).contains("/workspace. It is none of the user's folders"));
    test.finish().await;
}
