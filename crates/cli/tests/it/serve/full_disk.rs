//! A data folder on a small disk, which sandboxes or others fill.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use outboard_testkit::{Answer, PostgresServer, Steps};
use serde_json::json;

use super::{Served, is_isolated, until};
use crate::doctor::check;
use crate::test_env::{TestEnv, exec};

/// Each message names the command that its turn runs.
async fn env_on_small_disk() -> TestEnv {
    let commands = [
        ("bytes", "yes >big; yes >big2"),
        ("files", "for i in {1..1000000}; do : >f$i || exit; done"),
        ("work", "head -c 200K /dev/zero >$RANDOM$RANDOM && echo worked"),
        ("wait", "sleep 600"),
    ];
    let add = |steps: Steps, (word, command)| steps.on(word, [exec(command), Answer::echo()]);
    let env = TestEnv::new(commands.into_iter().fold(Steps::new(), add)).await;
    std::fs::create_dir(env.data_dir()).unwrap();
    on_data(&env, "mount", &["-t", "tmpfs", "-o", "size=128m,nr_inodes=8k", "tmpfs"]);
    env
}

fn on_data(env: &TestEnv, program: &str, arguments: &[&str]) {
    assert!(Command::new(program).args(arguments).arg(env.data_dir()).status().unwrap().success());
}

async fn start(server: &Served, text: &str) -> String {
    server.create("/v1/sessions", json!({"message": {"text": text}})).await
}

/// All the events of a session whose turn has gone well.
async fn story(server: &Served, session: &str) -> String {
    server.event(session, json!({"type": "turn.ended", "reason": "done"})).await;
    json!(server.events(session).await).to_string()
}

#[tokio::test]
async fn as_root_sandboxes_that_fill_the_disk_are_stopped_and_the_others_work_on() {
    if !is_isolated().await {
        return;
    }
    let env = env_on_small_disk().await;
    let server = Served::start(&env).await;
    let guilty = [start(&server, "bytes").await, start(&server, "files").await];
    let works = async || {
        let story = story(&server, &start(&server, "work").await).await;
        assert!(story.contains("Exit code 0") && !story.contains("disk_mb"), "{story}");
    };
    works().await;
    for session in &guilty {
        assert!(story(&server, session).await.contains("`disk_mb`"));
    }
    works().await;
    server.get("/readyz").await.json(200);
    assert_eq!(server.delete(&server.sandbox_of(&guilty[0]).await).await.status, 204);
    assert_eq!(server.delete(&guilty[1]).await.status, 204);
    server.terminate().await;
    on_data(&env, "umount", &["--lazy"]);
}

#[tokio::test]
async fn as_root_cancel_and_delete_work_on_a_disk_that_something_else_has_filled() {
    if !is_isolated().await {
        return;
    }
    let env = env_on_small_disk().await;
    let server = Served::start(&env).await;
    let mut sessions = Vec::new();
    for _ in 0..3 {
        let session = start(&server, "wait").await;
        server.poll(&server.sandbox_of(&session).await, "awake").await;
        sessions.push(session);
    }
    let mut filler = File::create(env.data_dir().join("filler")).unwrap();
    // Down to the last write that is not a cancel or a deletion.
    let mut fill = async || loop {
        while filler.write_all(&[0; 1 << 16]).is_ok() {}
        let reply = server.post("/v1/sessions", json!({"instructions": "x".repeat(50_000)})).await;
        if reply.status != 201 {
            while server.post("/v1/sandboxes", json!({})).await.status == 201 {}
            break reply.refused(507, "disk_full");
        }
    };
    fill().await;
    server.get("/readyz").await.refused(503, "is full");
    server.get("/healthz").await.json(200);
    server.post(&format!("{}/cancel", sessions[0]), json!({})).await.json(202);
    server.event(&sessions[0], json!({"type": "turn.ended", "reason": "cancelled"})).await;
    fill().await;
    assert_eq!(server.delete(&server.sandbox_of(&sessions[1]).await).await.status, 204);
    fill().await;
    assert_eq!(server.delete(&sessions[2]).await.status, 204);
    fill().await;
    let findings = env.run(["doctor", "--json"]).await.exited(1, "").json();
    assert_eq!(check(&findings, "disk")["status"], "problem");

    filler.set_len(0).unwrap();
    server.get("/readyz").await.json(200);
    let reserve = env.data_dir().join("reserve");
    until(async || reserve.metadata().unwrap().len() == 8 << 20).await;
    server.terminate().await;
    on_data(&env, "umount", &["--lazy"]);
}

#[tokio::test]
async fn a_node_is_not_ready_while_postgresql_is_stopped() {
    let (mut env, database) = (TestEnv::new(Steps::new()).await, PostgresServer::create());
    env.set("OUTBOARD_DATABASE_URL", database.url());
    let server = Served::start(&env).await;
    server.get("/readyz").await.json(200);
    database.stop();
    until(async || server.get("/readyz").await.status == 503).await;
    database.start();
    until(async || server.get("/readyz").await.status == 200).await;
    server.terminate().await;
}
