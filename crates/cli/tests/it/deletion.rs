use outboard_testkit::{Answer, Steps, supplied};
use serde_json::Value;

use crate::rig::{Rig, exec};
use crate::serve::Served;

#[tokio::test]
async fn a_deletion_that_failed_is_never_called_done_and_can_be_finished() {
    let (mut rig, session) = session_without_its_daemon().await;
    let id = session["id"].as_str().unwrap();
    let delete = ["sessions", "delete", id];

    rig.run(["run", "hello"]).await.succeeded();
    let other = rig.session("last").await;
    let other = other["id"].as_str().unwrap();
    let partly = rig.run(["sessions", "delete", other, id]).await.exited(1, "no-daemon");
    assert_eq!(partly.stdout, format!("Deleted {other}.\n"));
    for _ in 0..2 {
        rig.run(delete).await.exited(1, "no-daemon");
    }
    let server = Served::start(&rig).await;
    server.delete(&format!("/v1/sessions/{id}")).await.refused(424, "no-daemon");
    server.kill().await;

    find_daemon(&mut rig);
    rig.run(delete).await.succeeded();
    assert!(crate::sandbox::listed(&rig).await.is_empty());
    rig.run(delete).await.exited(2, "there is no session");
}

#[tokio::test]
async fn a_sandbox_whose_deletion_failed_is_not_reported_as_gone() {
    let (mut rig, session) = session_without_its_daemon().await;
    let path = format!("/v1/sandboxes/{}", session["sandbox"]["id"].as_str().unwrap());

    let server = Served::start(&rig).await;
    for _ in 0..2 {
        server.delete(&path).await.refused(424, "no-daemon");
    }
    server.kill().await;
    find_daemon(&mut rig);
    rig.run(["sessions", "delete", session["id"].as_str().unwrap()]).await.succeeded();
}

/// A session that has used a Docker sandbox, in a rig whose later commands reach no daemon.
async fn session_without_its_daemon() -> (Rig, Value) {
    let mut rig = Rig::new(Steps::new().on("go", [exec("true"), Answer::text("Done.")])).await;
    find_daemon(&mut rig);
    let image = supplied("OUTBOARD_TEST_DOCKER_IMAGE");
    rig.run(["run", "--sandbox", "docker", "--image", &image, "go"]).await.succeeded();
    let session = rig.session("last").await;
    rig.set("DOCKER_HOST", format!("unix://{}", rig.path("no-daemon").display()));
    (rig, session)
}

fn find_daemon(rig: &mut Rig) {
    rig.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
}
