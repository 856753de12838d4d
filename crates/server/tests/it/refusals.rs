use std::time::Duration;

use outboard_server::Server;
use outboard_testkit::{Reply, Steps};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::test_server::{TOKEN, TestServer, read_to_end};

#[tokio::test(flavor = "multi_thread")]
async fn every_route_but_three_demands_the_token() {
    let server = TestServer::plain().await;
    let document: Value = serde_json::from_str(Server::openapi()).unwrap();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let request = server
                .http
                .request(method.to_uppercase().parse().unwrap(), format!("{}{path}", server.url));
            let reply = Reply::to(request).await;
            match &**path {
                "/healthz" | "/readyz" | "/openapi.json" => drop(reply.json(200)),
                _ => reply.refused(401, "missing"),
            }
        }
    }
    let with = async |value: String| {
        Reply::to(
            server.http.get(format!("{}/v1/agents", server.url)).header("authorization", value),
        )
        .await
    };
    for wrong in [
        TOKEN.into(),
        "Bearer".into(),
        format!("Bearer {TOKEN}x"),
        format!("Bearer {}", &TOKEN[..5]),
    ] {
        with(wrong).await.refused(401, "wrong");
    }
    with(format!("bearer  {TOKEN}")).await.json(200);
}

#[tokio::test(flavor = "multi_thread")]
async fn unknown_routes_methods_and_queries_get_the_error_shape() {
    let server = TestServer::plain().await;
    for path in
        ["/nothing", "/v1/nothing", "/v1/sessions/%ff", "/v1/sessions/%00", "/v1/sandboxes/..%2f.."]
    {
        assert!(server.get(path).await.json(404)["error"]["message"].is_string(), "{path}");
    }
    let wrong = server.delete("/v1/sessions").await;
    wrong.refused(405, "method_not_allowed");
    assert_eq!(wrong.headers["allow"], "POST,GET,HEAD");
    for (query, words) in [
        ("staus=idle", "did you mean `status`?"),
        ("status=Idle", "did you mean `idle`?"),
        ("limit=ten", "`limit` in the query"),
        ("metadata=team", "KEY=VALUE"),
        ("limit=0", "from 1 to 1000"),
        ("limit=1&limit=2", "duplicate"),
        ("after=nonsense", "`after`"),
        ("parent=%ff", "not UTF-8"),
    ] {
        server.get(&format!("/v1/sessions?{query}")).await.refused(422, words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_a_change_would_ignore_is_refused_and_changes_nothing() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let queued = format!("{session}/messages?when_busy=queue");
    server.post(&queued, json!({"text": "hi"})).await.refused(422, "takes no query");
    server.delete(&format!("{session}?dry_run=true")).await.refused(422, "takes no query");
    assert_eq!(server.get(&session).await.json(200)["turn"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_body_gets_an_error_that_says_what_to_change_and_creates_nothing() {
    let server = TestServer::plain().await;
    let nested = format!(r#"{{"metadata":{}}}"#, "[".repeat(100_000));
    let crowded = format!(r#"{{"tools":[{}0]}}"#, "0,".repeat(300_000));
    for (body, status, words) in [
        (r#"{"title": "#, 400, "line 1"),
        ("title=x", 400, "not JSON"),
        ("[]", 422, "must be a JSON object"),
        (r#"{"mesage": "hi"}"#, 422, "did you mean `message`?"),
        (r#"{"modle": "a/b"}"#, 422, "did you mean `model`?"),
        (r#"{"sandbox": {"memory": 1}}"#, 422, "did you mean `memory_mb`?"),
        (r#"{"sandbox": ["local"]}"#, 422, "`sandbox`"),
        (r#"{"message": {"txt": "hi"}}"#, 422, "did you mean `text`?"),
        (r#"{"message": 1}"#, 422, "expected a string"),
        (r#"{"message": " "}"#, 422, "empty"),
        (r#"{"title": 1}"#, 422, "`title`"),
        (&nested, 422, "64 levels"),
        (&crowded, 422, "250000 values"),
    ] {
        Reply::to(server.request("POST", "/v1/sessions").body(body.to_owned()))
            .await
            .refused(status, words);
    }
    assert!(server.get("/v1/sessions").await.list().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn json_is_read_as_people_save_it_and_curl_sends_it() {
    let server = TestServer::plain().await;
    let text = "\r\n{\"title\": \"né\"}\r\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for body in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16] {
        let request = server.request("POST", "/v1/sessions").body(body);
        let reply =
            Reply::to(request.header("content-type", "application/x-www-form-urlencoded")).await;
        assert_eq!(reply.json(201)["title"], "né");
    }
    Reply::to(server.request("POST", "/v1/sessions")).await.json(201);

    let unmarked = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (body, cause) in [
        (unmarked, "UTF-16 without a byte order mark"),
        (b"{\"title\": \"n\xe9\"}".to_vec(), "save it as UTF-8"),
    ] {
        let refusal = Reply::to(server.request("POST", "/v1/sessions").body(body)).await.json(400);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_past_the_limit_is_refused_before_it_is_read() {
    let server = TestServer::plain().await;
    let announced = server.raw("POST /v1/sessions", "content-length: 70000000\r\n").await;
    assert!(read_to_end(announced).await.starts_with("HTTP/1.1 413"));

    // Most clients read the answer only once they have sent everything.
    let mut eager = server.raw("POST /v1/sessions", "content-length: 70000000\r\n").await;
    eager.write_all(&vec![b' '; 20 << 20]).await.unwrap();
    assert!(read_to_end(eager).await.contains("too_large"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_comes_before_the_body_says_that_the_connection_ends() {
    let server = TestServer::plain().await;
    for line in ["POST /v1/nothing", "POST /v1/sessions/ses_none/messages", "PUT /v1/sessions"] {
        let answer = read_to_end(server.raw(line, "content-length: 2\r\n").await).await;
        assert!(answer.contains("\r\nconnection: close\r\n"), "{answer}");
    }
    for kept in
        [server.post("/v1/sessions", json!({"title": 1})).await, server.get("/v1/nothing").await]
    {
        assert!(kept.status >= 400 && !kept.headers.contains_key("connection"), "{kept:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_stalls_is_dropped() {
    let server = TestServer::limited(Steps::new(), |limits| {
        (limits.header_timeout, limits.stall_timeout) =
            (Duration::from_secs(2), Duration::from_millis(10));
    })
    .await;
    let mut headless = server.connect().await;
    headless.write_all(b"GET /healthz HT").await.unwrap();
    let bodiless = server.raw("POST /v1/sessions", "content-length: 2\r\n").await;
    assert!(read_to_end(bodiless).await.starts_with("HTTP/1.1 408"));
    assert_eq!(read_to_end(headless).await, "");
}
