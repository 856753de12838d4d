//! Memory, disk and file descriptors.

use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use outboard_testkit::{Answer, Client, Reply, Steps};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{Served, is_isolated};
use crate::test_env::{TestEnv, exec};

#[tokio::test]
async fn a_gigabyte_goes_up_and_comes_down_in_constant_memory() {
    let env = TestEnv::new(Steps::new()).await;
    let server = Served::start(&env).await;
    let file = format!("{}/files?path=large", server.create("/v1/sandboxes", json!({})).await);
    // The client's usual limit is for a whole request, and a loaded machine needs longer for this one.
    let request = |method| server.request(method, &file).timeout(Duration::from_secs(1200));
    let mebibytes =
        std::iter::repeat_n(Bytes::from(vec![7; 1 << 20]), 1024).map(std::io::Result::Ok);
    let body = reqwest::Body::wrap_stream(futures_util::stream::iter(mebibytes));
    assert_eq!(Reply::to(request("PUT").body(body)).await.json(200)["bytes"], 1 << 30);

    let (mut download, mut size) = (request("GET").send().await.unwrap(), 0);
    while let Some(chunk) = download.chunk().await.unwrap() {
        size += chunk.len();
    }
    assert_eq!(size, 1 << 30);
    let peak_kib: u64 = server.proc_line("status", "VmHWM:")[0].parse().unwrap();
    assert!(peak_kib < 200 << 10, "{peak_kib} KiB");
}

#[tokio::test]
async fn a_low_limit_on_open_files_is_raised() {
    let env = TestEnv::new(Steps::new()).await;
    let mut shell = env.program("sh".as_ref());
    shell.args([
        "-c",
        r#"ulimit -Sn 64; exec "$0" serve --listen 127.0.0.1:0"#,
        env!("CARGO_BIN_EXE_outboard"),
    ]);
    let limit = Served::by(&env, shell).await.proc_line("limits", "Max open files");
    assert!(limit[0] == limit[1] || limit[0] == "65536", "{limit:?}");
}

#[tokio::test]
async fn connections_without_a_token_leave_descriptors_for_turns_and_sandboxes() {
    let env = TestEnv::new(Steps::new().on("go", [exec("echo hi"), Answer::status(401)])).await;
    let mut shell = env.program("sh".as_ref());
    let serve = r#"ulimit -n 128; exec "$0" serve --listen 127.0.0.1:0"#;
    shell.args(["-c", serve, env!("CARGO_BIN_EXE_outboard")]);
    let server = Served::by(&env, shell).await;
    let sandbox = server.create("/v1/sandboxes", json!({})).await;
    let listen = "import socket, time; s = socket.create_server(('127.0.0.1', 8000), backlog=200); \
                  print('listening', flush=True); time.sleep(600)";
    let command = json!({"command": format!("python3 -c \"{listen}\"")});
    let process = server.create(&format!("{sandbox}/processes"), command).await;
    server.poll(&format!("{process}/output"), "listening").await;
    let port = server.post(&format!("{sandbox}/ports"), json!({"port": 8000})).await.json(200);

    let mut idle = Vec::new();
    for url in [port["url"].as_str().unwrap(), &server.url] {
        for _ in 0..128 {
            let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
            socket.write_all(b"GET /").await.unwrap();
            idle.push(socket);
        }
    }
    let newcomer = Client::new(&server.url, &server.token);
    let session = newcomer.create("/v1/sessions", json!({"message": "go"})).await;
    assert_eq!(newcomer.event(&session, json!({"type": "tool.finished"})).await["is_error"], false);
    let end = newcomer.event(&session, json!({"type": "turn.ended"})).await;
    assert_eq!(end["error"]["code"], "unauthorized");

    for path in [&session, &sandbox] {
        assert_eq!(server.delete(path).await.status, 204);
    }
    let log = super::log_of(&env);
    assert!(
        log.lines().any(|line| line.contains("WARN") && line.contains("the turn failed")),
        "{log}"
    );
}

#[tokio::test]
async fn as_root_a_full_disk_refuses_messages_and_loses_none_that_it_acknowledged() {
    if !is_isolated().await {
        return;
    }
    let env = TestEnv::new(Steps::new()).await;
    let on_data = |program: &str, arguments: &[&str]| {
        assert!(
            Command::new(program).args(arguments).arg(env.data_dir()).status().unwrap().success()
        );
    };
    on_data("mkdir", &[]);
    on_data("mount", &["-t", "tmpfs", "-o", "size=4m", "tmpfs"]);
    let server = Served::start(&env).await;
    let session = server.create("/v1/sessions", json!({"context_window": 100_000_000})).await;
    let send = async |number: usize| {
        let message =
            json!({"text": format!("{number} {}", "x".repeat(200_000)), "when_busy": "queue"});
        let request = server.request("POST", &format!("{session}/messages")).json(&message);
        Reply::to(request.header("idempotency-key", number)).await
    };
    let mut acknowledged = Vec::new();
    let refusal = loop {
        match send(acknowledged.len()).await {
            reply if reply.status == 202 => acknowledged.push(reply.json(202)["id"].take()),
            reply => break reply,
        }
    };
    refusal.refused(507, "disk_full");
    assert!(!acknowledged.is_empty());
    // Small writes still fit for a while.
    for collection in ["/v1/sandboxes", "/v1/sessions"] {
        loop {
            let reply = server.post(collection, json!({})).await;
            if reply.status != 201 {
                break reply.refused(507, "disk_full");
            }
        }
    }
    server.get(&session).await.json(200);

    on_data("mount", &["-o", "remount,size=64m"]);
    acknowledged.push(send(acknowledged.len() + 1).await.json(202)["id"].take());
    server
        .event(
            &session,
            json!({"type": "turn.ended", "turn": acknowledged.len(), "reason": "done"}),
        )
        .await;
    let events = server.events(&session).await.into_iter();
    let stored =
        events.filter(|event| event["type"] == "user.message").map(|mut event| event["id"].take());
    assert_eq!(stored.collect::<Vec<_>>(), acknowledged);
    server.terminate().await;
    on_data("umount", &[]);
}
