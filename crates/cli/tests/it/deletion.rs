use outboard_testkit::{Answer, Steps, supplied};

use crate::rig::{Rig, exec};
use crate::serve::Served;

#[tokio::test]
async fn a_deletion_that_failed_is_never_called_done_and_can_be_finished() {
    let mut rig = Rig::new(Steps::new().on("go", [exec("true"), Answer::text("Done.")])).await;
    let (daemon, image) =
        (supplied("OUTBOARD_TEST_DOCKER_HOST"), supplied("OUTBOARD_TEST_DOCKER_IMAGE"));
    rig.set("DOCKER_HOST", &daemon);
    rig.run(["run", "--sandbox", "docker", "--image", &image, "go"]).await.succeeded();
    let session = rig.session("last").await;
    let id = session["id"].as_str().unwrap();
    let delete = ["sessions", "delete", id];

    rig.set("DOCKER_HOST", format!("unix://{}", rig.path("no-daemon").display()));
    for _ in 0..2 {
        rig.run(delete).await.exited(1, "no-daemon");
    }
    let server = Served::start(&rig).await;
    server.delete(&format!("/v1/sessions/{id}")).await.refused(424, "no-daemon");
    server.kill().await;

    rig.set("DOCKER_HOST", &daemon);
    rig.run(delete).await.succeeded();
    assert!(crate::sandbox::listed(&rig).await.is_empty());
    rig.run(delete).await.exited(2, "there is no session");
}

#[tokio::test]
async fn a_sandbox_whose_deletion_failed_is_not_reported_as_gone() {
    let mut rig = Rig::new(Steps::new().on("go", [exec("true"), Answer::text("Done.")])).await;
    let (daemon, image) =
        (supplied("OUTBOARD_TEST_DOCKER_HOST"), supplied("OUTBOARD_TEST_DOCKER_IMAGE"));
    rig.set("DOCKER_HOST", &daemon);
    rig.run(["run", "--sandbox", "docker", "--image", &image, "go"]).await.succeeded();
    let session = rig.session("last").await;
    let path = format!("/v1/sandboxes/{}", session["sandbox"]["id"].as_str().unwrap());

    rig.set("DOCKER_HOST", format!("unix://{}", rig.path("no-daemon").display()));
    let server = Served::start(&rig).await;
    for _ in 0..2 {
        server.delete(&path).await.refused(424, "no-daemon");
    }
    server.kill().await;
    rig.set("DOCKER_HOST", &daemon);
    rig.run(["sessions", "delete", session["id"].as_str().unwrap()]).await.succeeded();
}
