//! A store that has been restored, lost or copied destroys nothing, and what is deleted is gone.

use std::fs;
use std::path::Path;

use outboard_testkit::{Answer, PostgresDatabase, Reply, Steps, supplied};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::serve::{Served, succeed, until};
use crate::test_env::TestEnv;

async fn env_with_docker() -> TestEnv {
    let mut env = TestEnv::new(Steps::new()).await;
    env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    env
}

fn docker() -> Value {
    json!({"kind": "docker", "image": supplied("OUTBOARD_TEST_DOCKER_IMAGE")})
}

/// Returns the id of a sandbox that is awake, and has the file `work`.
async fn at_work(server: &Served, config: Value) -> String {
    let id = server.create("/v1/sandboxes", config).await.replace("/v1/sandboxes/", "");
    sh(server, &id, "echo done > work").await;
    id
}

async fn sh(server: &Served, id: &str, command: &str) -> Value {
    let path = format!("/v1/sandboxes/{id}/exec");
    server.post(&path, json!({"command": command})).await.json(200)["stdout"].take()
}

async fn copy(from: &Path, to: &Path) {
    succeed(Command::new("cp").arg("-a").args([from, to])).await;
}

#[tokio::test]
async fn what_came_after_a_backup_is_kept_logged_and_listed_and_can_be_adopted_or_deleted() {
    let mut env = env_with_docker().await;
    let server = Served::start(&env).await;
    let known = at_work(&server, json!({})).await;
    server.terminate().await;
    let (store, backup) = (env.path("data/outboard.db"), env.path("backup.db"));
    copy(&store, &backup).await;
    // Its guest sees two later leases.
    env.run(["sandbox", "exec", &known, "--", "true"]).await.succeeded();
    let server = Served::start(&env).await;
    sh(&server, &known, "true").await;
    let (local, container) = (at_work(&server, json!({})).await, at_work(&server, docker()).await);
    server.terminate().await;
    fs::rename(&backup, &store).unwrap();

    let doctor = env.run(["doctor"]).await.stdout;
    assert!(doctor.contains("2 with no record"), "{doctor}");
    let server = Served::start(&env).await;
    until(async || fs::read_to_string(env.path("serve.log")).unwrap().contains("are kept")).await;
    until(async || !env.path("data/sandboxes/local/awake").join(&local).exists()).await;
    assert_eq!(sh(&server, &known, "cat work").await, "done\n");

    env.set("OUTBOARD_URL", &server.url);
    env.set("OUTBOARD_TOKEN", &server.token);
    let listed = env.run(["sandbox", "unknown", "--json"]).await.succeeded().json();
    let expected = [(&local, "local"), (&container, "docker")]
        .map(|(id, kind)| json!({"id": id, "kind": kind, "reason": "no_record"}));
    assert_eq!(listed["data"], json!(expected));
    env.run(["sandbox", "unknown", "delete", &local, &known]).await.exited(2, "no unknown sandbox");
    let path = format!("/v1/unknown-sandboxes/{known}/delete");
    server.post(&path, json!({})).await.refused(404, "sandbox_not_found");
    env.run(["sandbox", "unknown", "delete", &local]).await.succeeded();
    assert!(!env.path("data/sandboxes/local").join(&local).exists());
    env.run(["sandbox", "unknown", "adopt", "--all"]).await.succeeded();
    assert_eq!(sh(&server, &container, "cat work").await, "done\n");
    env.run(["sandbox", "delete", &container, &known]).await.succeeded();
    assert_eq!(fs::read_dir(env.path("data/last-use")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_copy_of_a_data_folder_leaves_the_original_alone_and_a_moved_one_goes_on() {
    let mut env = env_with_docker().await;
    let server = Served::start(&env).await;
    let (local, shared) = (at_work(&server, json!({})).await, at_work(&server, docker()).await);
    server.terminate().await;
    copy(&env.data_dir(), &env.path("copy")).await;
    fs::rename(env.data_dir(), env.path("moved")).unwrap();
    env.set("OUTBOARD_DATA_DIR", env.path("moved"));
    let original = Served::start(&env).await;
    let newer = at_work(&original, docker()).await;
    for id in [&local, &shared, &newer] {
        sh(&original, id, "echo awake > /tmp/boot").await;
    }

    env.set("OUTBOARD_DATA_DIR", env.path("copy"));
    let copy = Served::start(&env).await;
    until(async || fs::read_to_string(env.path("serve.log")).unwrap().contains("copied or")).await;
    let exec = format!("/v1/sandboxes/{shared}/exec");
    copy.post(&exec, json!({"command": "true"})).await.refused(409, "sandbox_foreign");
    assert_eq!(sh(&copy, &local, "cat work").await, "done\n");
    for id in [&local, &shared] {
        assert_eq!(copy.delete(&format!("/v1/sandboxes/{id}")).await.status, 204);
    }
    for id in [&local, &shared, &newer] {
        assert_eq!(sh(&original, id, "cat work /tmp/boot").await, "done\nawake\n");
        assert_eq!(original.delete(&format!("/v1/sandboxes/{id}")).await.status, 204);
    }
}

#[tokio::test]
async fn a_dump_in_a_second_database_gets_the_sandboxes_only_when_it_adopts_them() {
    let mut env = env_with_docker().await;
    let (live, second) = (PostgresDatabase::create(), PostgresDatabase::create());
    env.set("OUTBOARD_DATABASE_URL", live.url());
    let server = Served::start(&env).await;
    let ids = [at_work(&server, json!({})).await, at_work(&server, docker()).await];
    server.terminate().await;
    let (bin, dump) = (supplied("OUTBOARD_TEST_POSTGRES_BIN"), env.path("dump.sql"));
    for (program, database) in [("pg_dump", &live), ("psql", &second)] {
        let mut command = Command::new(Path::new(&bin).join(program));
        succeed(command.args(["--dbname", database.url(), "--file"]).arg(&dump)).await;
    }

    env.set("OUTBOARD_DATABASE_URL", second.url());
    for id in &ids {
        env.run(["sandbox", "exec", id, "--", "true"]).await.exited(1, "sandbox unknown adopt");
    }
    env.run(["sandbox", "unknown", "adopt", "--all"]).await.succeeded();
    for id in &ids {
        let read = env.run(["sandbox", "exec", id, "--", "cat", "work"]).await.succeeded();
        assert_eq!(read.stdout, "done\n");
        env.run(["sandbox", "delete", id]).await.succeeded();
    }
}

#[tokio::test]
async fn nothing_of_a_deleted_session_stays_in_the_data_folder_of_a_running_server() {
    const SECRET: &str = "plum-7731";
    let env = TestEnv::new(Steps::new().on(SECRET, [Answer::text(SECRET)])).await;
    let server = Served::start(&env).await;
    let sandbox = json!({"env": {"NOTE": SECRET}, "setup": format!("echo {SECRET}")});
    let message = format!("{SECRET} ").repeat(5000);
    let new = json!({"message": message, "metadata": {"note": SECRET}, "sandbox": sandbox});
    let session = server.create("/v1/sessions", new).await;
    server.event(&session, json!({"type": "turn.ended"})).await;
    let exec = format!("{}/exec", server.sandbox_of(&session).await);
    let keyed = async || {
        let request = server.request("POST", &exec).header("idempotency-key", "key");
        Reply::to(request.json(&json!({"command": "echo $NOTE"}))).await
    };
    keyed().await.json(200);
    let is_there = async || {
        let mut grep = Command::new("grep");
        let found = grep.args(["-rqF", "--devices=skip", SECRET]).arg(env.data_dir()).status();
        found.await.unwrap().success()
    };
    assert!(is_there().await);

    assert_eq!(server.delete(&session).await.status, 204);
    until(async || !is_there().await).await;
    keyed().await.refused(404, "has since been deleted");
}
