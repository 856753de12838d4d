use std::time::Duration;

use outboard_testkit::{Answer, Reply, Steps};
use serde_json::{Value, json};

use super::test_server::TestServer;

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_has_deltas_without_ids_and_events_with_theirs() {
    let call = Answer::call("exec", json!({"command": "echo live"}));
    let server = TestServer::new(Steps::new().on("go", [call, Answer::text("All\ndone.")])).await;
    let session = server.session(json!({})).await;
    let mut stream = server.stream(&format!("{session}/events"), None).await;
    let mut events = vec![stream.next().await.unwrap().1];
    server.say(&session, "go").await;
    let (mut text, mut output) = (String::new(), String::new());
    while events.last().unwrap()["type"] != "turn.ended" {
        let (id, update) = stream.next().await.unwrap();
        assert_eq!(id, update["seq"].as_u64());
        match (id, update["kind"].as_str()) {
            (None, Some("text")) => text += update["text"].as_str().unwrap(),
            (None, _) => output += update["text"].as_str().unwrap(),
            (Some(_), _) => events.push(update),
        }
    }
    assert_eq!((&*text, &*output), ("All\ndone.", "live\n"));
    assert_eq!(events, server.events(&session).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_reconnects_after_each_event_sees_each_once() {
    let server = TestServer::plain().await;
    let session = server.session(json!({"message": "hi"})).await;
    let (mut seen, mut last) = (Vec::<Value>::new(), None);
    while seen.last().is_none_or(|event| event["type"] != "turn.ended") {
        let mut stream = server.stream(&format!("{session}/events?after=0"), last).await;
        while let Some((id, event)) = stream.next().await {
            if id.is_some() {
                last = id;
                seen.push(event);
                break;
            }
        }
    }
    assert_eq!(seen, server.events(&session).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_go_forwards_and_backwards() {
    let server = TestServer::plain().await;
    let session = server.session(json!({"message": "hi"})).await;
    server.ended(&session, 1).await;
    let all = server.events(&session).await;
    let read = async |query: &str| server.get(&format!("{session}/events?{query}")).await;
    let next = read("limit=2").await.json(200)["next"].take();
    assert_eq!(read(&format!("after={}", next.as_str().unwrap())).await.list(), all[2..]);
    assert_eq!(read(&format!("before={}&limit=2", u64::MAX)).await.list(), all[all.len() - 2..]);
    assert_eq!(read(&format!("before={}", all[2]["seq"])).await.list(), all[..2]);
    assert!(read(&format!("after={}", u64::MAX)).await.list().is_empty());
    for (query, words) in
        [("after=1&before=3", "`before`"), ("wait=NaN", "`wait`"), ("limit=1001", "`limit`")]
    {
        read(query).await.refused(422, words);
    }
    let request = server.request("GET", &format!("{session}/events")).header("last-event-id", "x");
    Reply::to(request).await.refused(422, "Last-Event-ID");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_poll_is_held_until_something_happens() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let after =
        format!("{session}/events?after={}", server.get(&session).await.json(200)["last_seq"]);
    assert!(server.get(&format!("{after}&wait=0.01")).await.list().is_empty());
    let (held, path) = (
        async { server.poll("/metrics", "outboard_open_streams 1").await },
        format!("{after}&wait=300"),
    );
    let (news, ()) = tokio::join!(server.get(&path), async {
        held.await;
        server.say(&session, "hi").await;
    });
    assert_eq!(news.list()[0]["type"], "turn.started");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_stream_gets_comments_and_too_many_streams_are_refused() {
    let server = TestServer::limited(Steps::new(), |limits| {
        (limits.keep_alive, limits.open_streams) = (Duration::from_millis(5), 1);
    })
    .await;
    let events = format!("{}/events?after=1000", server.session(json!({})).await);
    let mut stream = server.stream(&events, None).await;
    for _ in 0..3 {
        assert!(stream.block().await.unwrap().starts_with(':'));
    }
    let refusal = server.get(&format!("{events}&wait=1")).await;
    refusal.refused(429, "too_many_streams");
    assert_eq!(refusal.headers["retry-after"], "1");
    drop(stream);
    server.poll("/metrics", "outboard_open_streams 0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_stops_reading_is_dropped_and_the_session_goes_on() {
    let reply = Answer::text("word ".repeat(200));
    let server =
        TestServer::limited(reply, |limits| limits.stall_timeout = Duration::from_secs(2)).await;
    let session = server.session(json!({"context_window": 100_000_000})).await;
    let _unread =
        server.raw(&format!("GET {session}/events"), "accept: text/event-stream\r\n").await;
    server.poll("/metrics", "outboard_open_streams 1").await;
    // More than the kernel buffers for one connection.
    for _ in 0..3 {
        server.say(&session, &"x".repeat(3 << 20)).await;
    }
    server.poll("/metrics", "outboard_open_streams 0").await;
    server.poll(&session, r#""status":"idle""#).await;
}
