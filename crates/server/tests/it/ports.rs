use outboard_testkit::Reply;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::test_server::{TOKEN, TestServer};

/// A sandbox with a server on port 8000, and that server's process.
async fn mirror(server: &TestServer) -> (String, String) {
    let sandbox = server.sandbox().await;
    let command =
        json!({"command": "python3 -c \"$CODE\"", "env": {"CODE": include_str!("mirror.py")}});
    let process = server.create(&format!("{sandbox}/processes"), command).await;
    server.poll(&format!("{process}/output"), "listening").await;
    (sandbox, process)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proxy_passes_requests_as_they_are_but_never_the_token() {
    let server = TestServer::plain().await;
    let (sandbox, _) = mirror(&server).await;
    let port = format!("{sandbox}/ports/8000");
    let request =
        server.request("PUT", &format!("{port}/a%2Fb//c?x=%20&y")).header("x-own", "kept");
    let reply = Reply::to(request.header("cookie", format!("t={TOKEN}")).body("payload")).await;
    assert_eq!((reply.status, reply.headers["set-cookie"].as_bytes()), (418, &b"seen=1"[..]));
    let seen = reply.text();
    assert!(
        seen.starts_with("PUT /a%2Fb//c?x=%20&y HTTP/1.1\n") && seen.ends_with("payload"),
        "{seen}"
    );
    assert!(seen.contains("x-own: kept") && seen.contains("host: localhost:8000"), "{seen}");
    assert!(!seen.contains(TOKEN) && !seen.contains("authorization"), "{seen}");
    for root in ["", "/"] {
        assert!(server.get(&format!("{port}{root}")).await.text().starts_with("GET / "));
    }
    server.get(&format!("{port}/?t={TOKEN}")).await.refused(422, "token");
    server.get(&format!("{sandbox}/ports/70000/")).await.refused(422, "65535");
    server.get(&format!("{sandbox}/ports/8001/")).await.refused(502, "port_closed");

    let url =
        server.post(&format!("{sandbox}/ports"), json!({"port": 8000})).await.json(200)["url"]
            .take();
    assert_eq!(Reply::to(server.http.get(url.as_str().unwrap())).await.status, 418);
    server.post(&format!("{sandbox}/sleep"), json!({})).await.json(200);
    server.get(&port).await.refused(502, "port_closed");
    assert_eq!(server.get(&sandbox).await.json(200)["state"], "asleep");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proxy_streams_answers_and_upgraded_connections() {
    let server = TestServer::plain().await;
    let (sandbox, process) = mirror(&server).await;
    let mut held =
        server.request("GET", &format!("{sandbox}/ports/8000/held")).send().await.unwrap();
    assert!(held.chunk().await.unwrap().unwrap().starts_with(b"GET"));
    server.post(&format!("{process}/input"), json!({"text": "the end\n"})).await.json(202);
    assert!(held.bytes().await.unwrap().ends_with(b"the end\n"));

    let request =
        server.request("GET", &format!("{sandbox}/ports/8000/ws")).header("sec-websocket-key", "k");
    let upgraded =
        request.header("connection", "keep-alive, Upgrade").header("upgrade", "websocket");
    let upgraded = upgraded.send().await.unwrap();
    assert_eq!(upgraded.headers()["sec-websocket-accept"], "k");
    let mut socket = upgraded.upgrade().await.unwrap();
    for frame in [b"\x81\x02hi", b"\x82\x02\0\xff"] {
        let mut echo = [0; 4];
        socket.write_all(frame).await.unwrap();
        socket.read_exact(&mut echo).await.unwrap();
        assert_eq!(&echo, frame);
    }
    drop(socket);
    server.poll("/metrics", "outboard_open_streams 0").await;
}
