use outboard::sandbox::SandboxConfig;
use outboard_testkit::{Answer, Repository, Steps};

use crate::test_env::*;

#[tokio::test]
async fn a_users_folder_gives_its_instructions_and_a_patch_too() {
    let folder = Repository::with_files([("AGENTS.md", "Prices are in pence.\n")]);
    let steps = Steps::new()
        .on("units", [Answer::text("Pence.")])
        .on("add", [exec("echo new > new"), Answer::text("ok")]);
    let test = TestEnv::new(steps).await;
    let session = test.session(agent().sandbox(SandboxConfig::new().dir(folder.path()))).await;
    session.ask("units").await.unwrap();
    assert!(test.model.last_request().conversation.mentions("Prices are in pence"));
    assert_eq!(states(&session).await.len(), 0);
    session.ask("add").await.unwrap();
    let patch = String::from_utf8(session.diff().await.unwrap()).unwrap();
    assert!(patch.starts_with("diff --git a/new b/new") && patch.ends_with("+new\n"), "{patch}");
    test.finish().await;
}

fn in_checkout(project: &Repository) -> outboard::Agent {
    agent().repo(project.path().to_str().unwrap().into())
}

#[tokio::test]
async fn the_user_and_the_model_are_told_what_a_checkout_lacks() {
    let project = Repository::with_files([("a", "1\n")]);
    project.add_submodule("lib", "../no-such-repository", &project.clone()).commit("Add");
    project.write("draft", "");
    let steps = Steps::new()
        .on("hello", [Answer::text("Hi.")])
        .on("look", [exec("ls"), Answer::text("ok")]);
    let test = TestEnv::new(steps).await;
    let session = test.session(in_checkout(&project)).await;
    session.ask("hello").await.unwrap();
    assert!(test.model.last_request().conversation.mentions("not in the checkout: `draft`"));
    session.ask("look").await.unwrap();
    assert!(test.model.last_request().conversation.mentions("were not fetched: `lib`"));
    let codes: Vec<_> =
        all(&session, "warning").await.iter().map(|it| it["code"].clone()).collect();
    assert_eq!(codes, ["uncommitted_work", "submodule_not_fetched"]);
    test.finish().await;
}

#[tokio::test]
async fn after_a_lost_sandbox_a_push_and_a_diff_say_so() {
    let project = Repository::with_files([("a", "1\n")]);
    let test = TestEnv::new(Steps::new()).await;
    for is_deleted in [true, false] {
        let session = test.session(in_checkout(&project)).await;
        let sandbox = session.sandbox().await.unwrap();
        sandbox.write_file("lost", "work").await.unwrap();
        if is_deleted {
            sandbox.delete().await.unwrap();
        } else {
            sandbox.sleep().await.unwrap();
            std::fs::remove_dir_all(test.data().join("sandboxes/local").join(sandbox.id()))
                .unwrap();
        }
        let assert_nothing_to_push = async || {
            let error = session.push("work", None).await.unwrap_err();
            assert!(
                error.code() == "nothing_to_push" && error.to_string().contains("was lost"),
                "{error}"
            );
        };
        assert_nothing_to_push().await;
        let sandbox = session.sandbox().await.unwrap();
        // The first use may only report the loss.
        let _ = sandbox.wake().await;
        sandbox.exec("true").await.unwrap();
        assert_nothing_to_push().await;
        assert!(session.diff().await.unwrap().starts_with(b"# warning sandbox_lost: "));

        sandbox.write_file("later", "work").await.unwrap();
        let pushed =
            session.push_with_warnings(&format!("later-{is_deleted}"), None).await.unwrap();
        assert_eq!(pushed.warnings[0].code, "sandbox_lost");
    }
    assert_eq!(project.git(&["branch", "--list", "work"]), "");
    test.finish().await;
}
