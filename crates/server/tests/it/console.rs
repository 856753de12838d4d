//! The console's files, and what the API does for live views. The binary's tests drive the page.

use outboard_testkit::{Answer, Gate, Point, Reply, Steps};
use serde_json::json;

use super::test_server::{TestServer, read_to_end};

#[tokio::test(flavor = "multi_thread")]
async fn the_console_needs_no_token_and_comes_with_a_strict_policy() {
    let server = TestServer::plain().await;
    for (path, media_type) in [("/", "text/html"), ("/console/main.js", "text/javascript")] {
        let get = || server.http.get(format!("{}{path}", server.url));
        let reply = Reply::to(get()).await;
        let header = |name: &str| reply.headers[name].to_str().unwrap();
        assert_eq!(reply.status, 200);
        assert!(header("content-type").starts_with(media_type));
        let policy = header("content-security-policy");
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
        assert!(!policy.contains("unsafe"));
        assert_eq!(Reply::to(get().header("if-none-match", header("etag"))).await.status, 304);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_path_leads_out_of_the_console() {
    let server = TestServer::plain().await;
    for path in ["../../../hosts/js/src/index.js", "/main.js", "%2e%2e/x.js", "tsconfig.json"] {
        let socket = server.raw(&format!("GET /console/{path}"), "connection: close\r\n").await;
        assert!(read_to_end(socket).await.starts_with("HTTP/1.1 404"), "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_list_of_sessions_comes_again_when_it_changes() {
    let server = TestServer::plain().await;
    let mut lists = server.stream("/v1/sessions?roots_only=true", None).await;
    assert_eq!(lists.next().await.unwrap().1["data"], json!([]));
    let session = server.session(json!({"title": "First"})).await;
    assert_eq!(lists.next().await.unwrap().1["data"][0]["title"], "First");
    server.delete(&session).await;
    while lists.next().await.unwrap().1["data"] != json!([]) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn deltas_count_from_the_start_of_their_reply_even_for_one_who_comes_late() {
    let gate = Gate::new();
    let held = Answer::text("A reply of many words. ".repeat(20)).hold(Point::Midway, &gate);
    let server = TestServer::new(Steps::new().on("go", [held])).await;
    let session = server.session(json!({})).await;
    let (events, delta) = (format!("{session}/events"), json!({"type": "delta"}));
    let mut early = server.stream(&events, None).await;
    server.say(&session, "go").await;
    assert_eq!(early.until(&delta).await["index"], 0);

    let mut late = server.stream(&events, None).await;
    gate.open();
    assert!(late.until(&delta).await["index"].as_u64().unwrap() > 0);
    late.until(&json!({"type": "turn.ended"})).await;
    server.say(&session, "again").await;
    assert_eq!(late.until(&delta).await["index"], 0);
}
