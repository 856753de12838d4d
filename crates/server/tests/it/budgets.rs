//! Each budget at a small size: who waits, who is refused and who is dropped.

use std::time::Duration;

use outboard_testkit::{Answer, Reply, Steps};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::test_server::{TOKEN, TestServer, read_to_end};

const KIB: usize = 1024;

/// A valid body of this size.
fn padded(bytes: usize) -> String {
    format!("{{{}}}", " ".repeat(bytes - 2))
}

async fn create(server: &TestServer, bytes: usize) -> Reply {
    Reply::to(server.request("POST", "/v1/sessions").body(padded(bytes))).await
}

async fn create_in_chunks(server: &TestServer, bytes: usize) -> String {
    let headers = "transfer-encoding: chunked\r\nconnection: close\r\n";
    let mut socket = server.raw("POST /v1/sessions", headers).await;
    let body = format!("{bytes:x}\r\n{}\r\n0\r\n\r\n", padded(bytes));
    socket.write_all(body.as_bytes()).await.unwrap();
    read_to_end(socket).await
}

/// Takes the whole budget for large bodies, and sends no more.
async fn slow_sender(server: &TestServer) -> TcpStream {
    let mut socket = server.raw("POST /v1/sessions", "content-length: 9000000\r\n").await;
    socket.write_all(&[b' '; 200 * KIB]).await.unwrap();
    server.poll("/metrics", "outboard_body_budget_used_bytes 8388608").await;
    socket
}

/// Asks for a stream and never reads it.
async fn stalled_follower(server: &TestServer, session: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let address = server.url.trim_start_matches("http://").parse().unwrap();
    let mut socket = socket.connect(address).await.unwrap();
    let headers = format!("authorization: Bearer {TOKEN}\r\naccept: text/event-stream");
    let head = format!("GET {session}/events HTTP/1.1\r\nhost: test\r\n{headers}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

async fn long_session(server: &TestServer) -> String {
    let message = "x".repeat(1024 * KIB);
    let session = server.session(json!({"context_window": 100_000_000, "message": message})).await;
    server.ended(&session, 1).await;
    session
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_past_their_budget_are_refused_and_hold_up_no_smaller_one() {
    let server = TestServer::limited(Steps::new(), |limits| {
        (limits.body_budget_bytes, limits.budget_wait) = (12 << 20, Duration::from_millis(20));
    })
    .await;
    let slow = slow_sender(&server).await;
    let refusal = create(&server, 600 * KIB).await;
    refusal.refused(503, "overloaded");
    assert_eq!(refusal.headers["retry-after"], "1");
    assert!(create_in_chunks(&server, 600 * KIB).await.starts_with("HTTP/1.1 503"));
    for bytes in [2, 400 * KIB] {
        create(&server, bytes).await.json(201);
        assert!(create_in_chunks(&server, bytes).await.starts_with("HTTP/1.1 201"));
    }

    drop(slow);
    server.poll("/metrics", "outboard_body_budget_used_bytes 0").await;
    // With a key, the body is read before the handler runs. It must count once.
    let keyed = server.request("POST", "/v1/sandboxes").header("idempotency-key", "k");
    Reply::to(keyed.body(padded(5000 * KIB))).await.json(201);
    assert!(create_in_chunks(&server, 600 * KIB).await.starts_with("HTTP/1.1 201"));
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_do_not_read_their_input_hold_up_no_message() {
    let server = TestServer::limited(Steps::new(), |limits| {
        (limits.body_budget_bytes, limits.budget_wait) = (12 << 20, Duration::from_millis(20));
    })
    .await;
    let exec = format!("{}/exec", server.sandbox().await);
    let body = json!({"command": "sleep 100", "stdin": "x".repeat(500 * KIB)}).to_string();
    let mut commands = Vec::new();
    for _ in 0..8 {
        let length = format!("content-length: {}\r\n", body.len());
        let mut socket = server.raw(&format!("POST {exec}"), &length).await;
        socket.write_all(body.as_bytes()).await.unwrap();
        commands.push(socket);
    }
    server.poll("/metrics", &format!("outboard_body_budget_used_bytes {}", 8 * 501 * KIB)).await;
    Reply::to(server.request("POST", &exec).body(body)).await.refused(503, "overloaded");
    create(&server, 400 * KIB).await.json(201);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_sender_is_dropped_for_a_body_that_waits() {
    let server = TestServer::limited(Steps::new(), |limits| {
        (limits.body_budget_bytes, limits.budget_wait) = (12 << 20, Duration::from_secs(50));
    })
    .await;
    let slow = slow_sender(&server).await;
    create(&server, 600 * KIB).await.json(201);
    let answer = read_to_end(slow).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("too slowly"), "{answer}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_oldest_connections_without_a_token_are_evicted_and_those_with_one_stay() {
    let server = TestServer::limited(Steps::new(), |limits| limits.tokenless_connections = 4).await;
    let session = server.session(json!({})).await;
    let mut stream = server.stream(&format!("{session}/events"), None).await;
    let (mut silent, mut idle) = (server.connect().await, Vec::new());
    for _ in 0..12 {
        let mut socket = server.connect().await;
        socket.write_all(b"GET /").await.unwrap();
        idle.push(socket);
    }
    let newcomer = server.raw("GET /v1/agents", "connection: close\r\n").await;
    assert!(read_to_end(newcomer).await.starts_with("HTTP/1.1 200"));
    for socket in &mut idle[..9] {
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
    if cfg!(target_os = "linux") {
        let head = format!("GET /v1/agents HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
        silent.write_all(head.as_bytes()).await.unwrap();
        assert!(read_to_end(silent).await.starts_with("HTTP/1.0 200"));
    }
    server.say(&session, "hi").await;
    stream.until(&json!({"type": "turn.ended"})).await;

    let padding = |bytes| format!("connection: close\r\nx-padding: {}\r\n", "x".repeat(bytes));
    for (bytes, status) in [(60 * KIB, "HTTP/1.1 200"), (65 * KIB, "HTTP/1.1 431")] {
        let answer = read_to_end(server.raw("GET /v1/agents", &padding(bytes)).await).await;
        assert!(answer.starts_with(status), "{answer}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_follower_is_dropped_for_one_that_reads() {
    let server = TestServer::limited(Answer::text("ok"), |limits| {
        (limits.answer_budget_bytes, limits.budget_wait) = (1 << 20, Duration::from_millis(1));
        limits.stall_timeout = Duration::from_secs(3600);
    })
    .await;
    let (long, short) =
        (long_session(&server).await, server.session(json!({"message": "hi"})).await);
    let _stalled = stalled_follower(&server, &long).await;
    server.poll("/metrics", "outboard_answer_budget_used_bytes 1048576").await;
    assert_eq!(server.ended(&short, 1).await, "done");
    server.get(&format!("{long}/events")).await.refused(503, "overloaded");

    let mut stream = server.stream(&format!("{long}/events"), None).await;
    let message = stream.until(&json!({"type": "user.message"})).await;
    assert_eq!(message["text"].as_str().unwrap().len(), 1024 * KIB);
    server.poll("/metrics", "outboard_answer_budget_used_bytes 0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_so_many_stalled_connections_are_kept() {
    let server = TestServer::limited(Answer::text("ok"), |limits| {
        (limits.stalled_connections, limits.stall_timeout) = (1, Duration::from_secs(3600));
    })
    .await;
    let long = long_session(&server).await;
    server.poll("/metrics", "outboard_open_streams 0").await;
    let _stalled = tokio::join!(stalled_follower(&server, &long), stalled_follower(&server, &long));
    server.poll("/metrics", "outboard_open_streams 2").await;
    server.poll("/metrics", "outboard_open_streams 1").await;
    server.poll("/metrics", "outboard_stalled_connections 1").await;
}
