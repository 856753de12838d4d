use outboard::sandbox::SandboxConfig;
use outboard_testkit::{Answer, Repository, Steps};

use crate::rig::*;

#[tokio::test]
async fn a_users_folder_gives_its_instructions_and_a_patch_too() {
    let folder = Repository::with_files([("AGENTS.md", "Prices are in pence.\n")]);
    let steps = Steps::new()
        .on("units", [Answer::text("Pence.")])
        .on("add", [exec("echo new > new"), Answer::text("ok")]);
    let rig = Rig::new(steps).await;
    let session = rig.session(agent().sandbox(SandboxConfig::new().dir(folder.path()))).await;
    session.ask("units").await.unwrap();
    assert!(rig.model.last_request().conversation.mentions("Prices are in pence"));
    assert_eq!(states(&session).await.len(), 0);
    session.ask("add").await.unwrap();
    let patch = String::from_utf8(session.diff().await.unwrap()).unwrap();
    assert!(patch.starts_with("diff --git a/new b/new") && patch.ends_with("+new\n"), "{patch}");
    rig.finish().await;
}
