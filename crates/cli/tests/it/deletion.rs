use outboard_testkit::{Answer, Steps, supplied};
use serde_json::Value;

use crate::serve::Served;
use crate::test_env::{TestEnv, exec};

#[tokio::test]
async fn a_deletion_that_failed_is_never_called_done_and_can_be_finished() {
    let (mut env, session) = session_without_its_daemon().await;
    let id = session["id"].as_str().unwrap();
    let delete = ["sessions", "delete", id];

    env.run(["run", "hello"]).await.succeeded();
    let other = env.session("last").await;
    let other = other["id"].as_str().unwrap();
    let partly = env.run(["sessions", "delete", other, id]).await.exited(1, "no-daemon");
    assert_eq!(partly.stdout, format!("Deleted {other}.\n"));
    for _ in 0..2 {
        env.run(delete).await.exited(1, "no-daemon");
    }
    let server = Served::start(&env).await;
    server.delete(&format!("/v1/sessions/{id}")).await.refused(424, "no-daemon");
    server.kill().await;

    find_daemon(&mut env);
    env.run(delete).await.succeeded();
    assert!(crate::sandbox::listed(&env).await.is_empty());
    env.run(delete).await.exited(2, "there is no session");
}

#[tokio::test]
async fn a_sandbox_whose_deletion_failed_is_not_reported_as_gone() {
    let (mut env, session) = session_without_its_daemon().await;
    let path = format!("/v1/sandboxes/{}", session["sandbox"]["id"].as_str().unwrap());

    let server = Served::start(&env).await;
    for _ in 0..2 {
        server.delete(&path).await.refused(424, "no-daemon");
    }
    server.kill().await;
    find_daemon(&mut env);
    env.run(["sessions", "delete", session["id"].as_str().unwrap()]).await.succeeded();
}

/// A session that has used a Docker sandbox, in a test environment whose later commands reach no daemon.
async fn session_without_its_daemon() -> (TestEnv, Value) {
    let mut env = TestEnv::new(Steps::new().on("go", [exec("true"), Answer::text("Done.")])).await;
    find_daemon(&mut env);
    let image = supplied("OUTBOARD_TEST_DOCKER_IMAGE");
    env.run(["run", "--sandbox", "docker", "--image", &image, "go"]).await.succeeded();
    let session = env.session("last").await;
    env.set("DOCKER_HOST", format!("unix://{}", env.path("no-daemon").display()));
    (env, session)
}

fn find_daemon(env: &mut TestEnv) {
    env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
}
