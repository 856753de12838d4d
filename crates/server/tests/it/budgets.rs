//! Each budget at a small size: who waits, who is refused and who makes way.

use std::time::Duration;

use outboard_testkit::{Answer, Reply, Steps};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::rig::{Rig, TOKEN, rest_of};

const KIB: usize = 1024;

/// A valid body of this size.
fn padded(bytes: usize) -> String {
    format!("{{{}}}", " ".repeat(bytes - 2))
}

async fn create(rig: &Rig, bytes: usize) -> Reply {
    Reply::to(rig.request("POST", "/v1/sessions").body(padded(bytes))).await
}

async fn create_in_chunks(rig: &Rig, bytes: usize) -> String {
    let headers = "transfer-encoding: chunked\r\nconnection: close\r\n";
    let mut socket = rig.raw("POST /v1/sessions", headers).await;
    let body = format!("{bytes:x}\r\n{}\r\n0\r\n\r\n", padded(bytes));
    socket.write_all(body.as_bytes()).await.unwrap();
    rest_of(socket).await
}

/// Takes all the room for large bodies, and sends no more.
async fn slow_sender(rig: &Rig) -> TcpStream {
    let mut socket = rig.raw("POST /v1/sessions", "content-length: 9000000\r\n").await;
    socket.write_all(&[b' '; 200 * KIB]).await.unwrap();
    rig.poll("/metrics", "outboard_body_budget_used_bytes 8388608").await;
    socket
}

/// Asks for a stream and never reads it.
async fn stalled_follower(rig: &Rig, session: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let address = rig.url.trim_start_matches("http://").parse().unwrap();
    let mut socket = socket.connect(address).await.unwrap();
    let headers = format!("authorization: Bearer {TOKEN}\r\naccept: text/event-stream");
    let head = format!("GET {session}/events HTTP/1.1\r\nhost: test\r\n{headers}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

async fn long_session(rig: &Rig) -> String {
    let message = "x".repeat(1024 * KIB);
    let session = rig.session(json!({"context_window": 100_000_000, "message": message})).await;
    rig.ended(&session, 1).await;
    session
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_past_their_budget_are_refused_and_hold_up_no_smaller_one() {
    let rig = Rig::limited(Steps::new(), |limits| {
        (limits.body_budget_bytes, limits.budget_wait) = (12 << 20, Duration::from_millis(20));
    })
    .await;
    let slow = slow_sender(&rig).await;
    let refusal = create(&rig, 600 * KIB).await;
    refusal.refused(503, "overloaded");
    assert_eq!(refusal.headers["retry-after"], "1");
    assert!(create_in_chunks(&rig, 600 * KIB).await.starts_with("HTTP/1.1 503"));
    for bytes in [2, 400 * KIB] {
        create(&rig, bytes).await.json(201);
        assert!(create_in_chunks(&rig, bytes).await.starts_with("HTTP/1.1 201"));
    }

    drop(slow);
    rig.poll("/metrics", "outboard_body_budget_used_bytes 0").await;
    // With a key, a layer reads the body before the handler does. It must count once.
    let keyed = rig.request("POST", "/v1/sandboxes").header("idempotency-key", "k");
    Reply::to(keyed.body(padded(5000 * KIB))).await.json(201);
    assert!(create_in_chunks(&rig, 600 * KIB).await.starts_with("HTTP/1.1 201"));
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_do_not_read_their_input_hold_up_no_message() {
    let rig = Rig::limited(Steps::new(), |limits| {
        (limits.body_budget_bytes, limits.budget_wait) = (12 << 20, Duration::from_millis(20));
    })
    .await;
    let exec = format!("{}/exec", rig.sandbox().await);
    let body = json!({"command": "sleep 100", "stdin": "x".repeat(500 * KIB)}).to_string();
    let mut commands = Vec::new();
    for _ in 0..8 {
        let length = format!("content-length: {}\r\n", body.len());
        let mut socket = rig.raw(&format!("POST {exec}"), &length).await;
        socket.write_all(body.as_bytes()).await.unwrap();
        commands.push(socket);
    }
    rig.poll("/metrics", &format!("outboard_body_budget_used_bytes {}", 8 * 501 * KIB)).await;
    Reply::to(rig.request("POST", &exec).body(body)).await.refused(503, "overloaded");
    create(&rig, 400 * KIB).await.json(201);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_sender_makes_way_for_a_body_that_waits() {
    let rig = Rig::limited(Steps::new(), |limits| {
        (limits.body_budget_bytes, limits.budget_wait) = (12 << 20, Duration::from_secs(50));
    })
    .await;
    let slow = slow_sender(&rig).await;
    create(&rig, 600 * KIB).await.json(201);
    let answer = rest_of(slow).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("too slowly"), "{answer}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_oldest_connections_without_a_token_make_way_and_those_with_one_stay() {
    let rig = Rig::limited(Steps::new(), |limits| limits.tokenless_connections = 4).await;
    let session = rig.session(json!({})).await;
    let mut stream = rig.stream(&format!("{session}/events"), None).await;
    let (mut silent, mut idle) = (rig.connect().await, Vec::new());
    for _ in 0..12 {
        let mut socket = rig.connect().await;
        socket.write_all(b"GET /").await.unwrap();
        idle.push(socket);
    }
    let newcomer = rig.raw("GET /v1/agents", "connection: close\r\n").await;
    assert!(rest_of(newcomer).await.starts_with("HTTP/1.1 200"));
    for socket in &mut idle[..9] {
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
    if cfg!(target_os = "linux") {
        let head = format!("GET /v1/agents HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
        silent.write_all(head.as_bytes()).await.unwrap();
        assert!(rest_of(silent).await.starts_with("HTTP/1.0 200"));
    }
    rig.say(&session, "hi").await;
    stream.until(&json!({"type": "turn.ended"})).await;

    let padding = |bytes| format!("connection: close\r\nx-padding: {}\r\n", "x".repeat(bytes));
    for (bytes, status) in [(60 * KIB, "HTTP/1.1 200"), (65 * KIB, "HTTP/1.1 431")] {
        let answer = rest_of(rig.raw("GET /v1/agents", &padding(bytes)).await).await;
        assert!(answer.starts_with(status), "{answer}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_follower_makes_way_for_one_that_reads() {
    let rig = Rig::limited(Answer::text("ok"), |limits| {
        (limits.answer_budget_bytes, limits.budget_wait) = (1 << 20, Duration::from_millis(1));
        limits.stall_timeout = Duration::from_secs(3600);
    })
    .await;
    let (long, short) = (long_session(&rig).await, rig.session(json!({"message": "hi"})).await);
    let _stalled = stalled_follower(&rig, &long).await;
    rig.poll("/metrics", "outboard_answer_budget_used_bytes 1048576").await;
    assert_eq!(rig.ended(&short, 1).await, "done");
    rig.get(&format!("{long}/events")).await.refused(503, "overloaded");

    let mut stream = rig.stream(&format!("{long}/events"), None).await;
    let message = stream.until(&json!({"type": "user.message"})).await;
    assert_eq!(message["text"].as_str().unwrap().len(), 1024 * KIB);
    rig.poll("/metrics", "outboard_answer_budget_used_bytes 0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_so_many_stalled_connections_are_kept() {
    let rig = Rig::limited(Answer::text("ok"), |limits| {
        (limits.stalled_connections, limits.stall_timeout) = (1, Duration::from_secs(3600));
    })
    .await;
    let long = long_session(&rig).await;
    rig.poll("/metrics", "outboard_open_streams 0").await;
    let _stalled = tokio::join!(stalled_follower(&rig, &long), stalled_follower(&rig, &long));
    rig.poll("/metrics", "outboard_open_streams 2").await;
    rig.poll("/metrics", "outboard_open_streams 1").await;
    rig.poll("/metrics", "outboard_stalled_connections 1").await;
}
