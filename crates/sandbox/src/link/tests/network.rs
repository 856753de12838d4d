use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// This guest shares our loopback, and would serve a request for 127.0.0.1 itself.
const HOST: &str = "127.0.0.2:0";

/// Reads to the end, and only then sends it all back.
async fn echo(mut connection: impl AsyncRead + AsyncWrite + Unpin) {
    let mut bytes = Vec::new();
    if connection.read_to_end(&mut bytes).await.is_ok() {
        connection.write_all(&bytes).await.unwrap();
        connection.shutdown().await.unwrap();
    }
}

async fn echo_server(address: &str) -> SocketAddr {
    let listener = TcpListener::bind(address).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            tokio::spawn(echo(listener.accept().await.unwrap().0));
        }
    });
    address
}

async fn exchange(mut connection: impl AsyncRead + AsyncWrite + Unpin, text: &str) -> String {
    connection.write_all(text.as_bytes()).await.unwrap();
    connection.shutdown().await.unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).await.unwrap();
    answer
}

async fn head(connection: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(connection.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

async fn proxy_of(link: &Client) -> SocketAddr {
    run(link, "printf %s ${HTTPS_PROXY#http://}").await.parse().unwrap()
}

async fn ask(proxy: SocketAddr, line: &str) -> (TcpStream, String) {
    let mut connection = TcpStream::connect(proxy).await.unwrap();
    connection.write_all(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    let head = head(&mut connection).await;
    (connection, head)
}

fn allow(rule: impl ToString) -> Policy {
    Policy::Allow(vec![rule.to_string().parse().unwrap()])
}

#[tokio::test]
async fn a_tunnel_reaches_either_loopback_and_passes_on_a_half_close() {
    let (_guest, link) = Guest::linked().await;
    let text = "x".repeat(3_000_000);
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let port = echo_server(address).await.port();
        assert!(exchange(link.tunnel(port).await.unwrap(), &text).await == text);
    }
    fault(link.tunnel(proxy_of(&link).await.port()).await, FaultKind::PortClosed);
    let silent = tokio::net::TcpSocket::new_v4().unwrap();
    silent.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    fault(link.tunnel(silent.local_addr().unwrap().port()).await, FaultKind::PortClosed);
}

#[tokio::test]
async fn a_stalled_tunnel_does_not_hold_up_commands() {
    let (_guest, link) = Guest::linked().await;
    let stalled = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut tunnel = link.tunnel(stalled.local_addr().unwrap().port()).await.unwrap();
    while tokio::time::timeout(Duration::from_millis(100), tunnel.write_all(&[0; 1 << 16]))
        .await
        .is_ok()
    {}
    assert_eq!(run(&link, "echo alive").await, "alive\n");
}

#[tokio::test]
async fn the_proxy_connects_to_what_is_named_and_says_why_it_refuses_the_rest() {
    let guest = Guest::start(&[]);
    let server = echo_server(HOST).await;
    let (port, by_name) = (server.port(), format!("localhost:{}", server.port()));
    for (policy, target, refusal) in [
        (allow(server), server.to_string(), None),
        (allow(server), by_name.clone(), Some("not in `allow`")),
        (allow("127.0.0.2:1"), server.to_string(), Some("not in `allow`")),
        (Policy::None, server.to_string(), Some("\"none\"")),
        (Policy::Web, server.to_string(), Some("private address")),
        (Policy::Web, by_name, Some("private address")),
        (Policy::Web, format!("[::ffff:127.0.0.1]:{port}"), Some("private address")),
    ] {
        let link = guest.link_with(1, policy).await.unwrap();
        let (command, mut input) = link.exec_with_input(shell("cat")).await;
        let proxy = proxy_of(&link).await;
        let (connection, answer) = ask(proxy, &format!("CONNECT {target}")).await;
        let Some(reason) = refusal else {
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            assert_eq!(exchange(connection, "ping").await, "ping");
            continue;
        };
        for answer in [answer, ask(proxy, &format!("GET http://{target}/")).await.1] {
            let status = answer.lines().next().unwrap();
            assert!(
                status.starts_with("HTTP/1.1 403")
                    && status.contains(reason)
                    && status.contains("`network`"),
                "{status}"
            );
        }
        input.shutdown().await.unwrap();
        assert!(
            matches!(&*command.finish().await.unwrap().refusals, [only] if only.contains(reason))
        );
    }
}

#[tokio::test]
async fn plain_requests_are_passed_on_and_each_one_on_a_connection_is_checked() {
    let guest = Guest::start(&[]);
    let listener = TcpListener::bind(HOST).await.unwrap();
    let server = listener.local_addr().unwrap();
    let link = guest.link_with(1, allow(server)).await.unwrap();
    let proxy = proxy_of(&link).await;
    let mut client = TcpStream::connect(proxy).await.unwrap();
    let headers = "Host: other\r\nProxy-Connection: keep-alive\r\nContent-Length: 2";
    client
        .write_all(format!("POST http://{server}/a?b HTTP/1.1\r\n{headers}\r\n\r\nhi").as_bytes())
        .await
        .unwrap();

    let (mut origin, _) = listener.accept().await.unwrap();
    assert_eq!(
        head(&mut origin).await,
        format!("POST /a?b HTTP/1.1\r\nHost: {server}\r\nContent-Length: 2\r\n\r\n")
    );
    assert_eq!(origin.read_u16().await.unwrap().to_be_bytes(), *b"hi");
    origin.write_all(b"HTTP/1.0 201 Made\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
    assert!(head(&mut client).await.starts_with("HTTP/1.1 201 Made"));
    let rest =
        exchange(client, &format!("GET http://localhost:{}/ HTTP/1.1\r\n\r\n", server.port()))
            .await;
    assert!(rest.starts_with("okHTTP/1.1 403"), "{rest}");

    assert!(ask(proxy, "GET /").await.1.starts_with("HTTP/1.1 400"));
    let mut endless = TcpStream::connect(proxy).await.unwrap();
    endless
        .write_all(format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(70_000)).as_bytes())
        .await
        .unwrap();
    assert!(head(&mut endless).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn connections_made_while_the_backend_is_disconnected_wait_for_the_next() {
    let (guest, link) = Guest::linked().await;
    let gateway = ("127.0.0.1", link.welcome().gateway_port);
    link.close();
    // The guest has seen the hang-up once it holds a connection open instead of passing it on to be closed.
    let held = eventually(async || {
        let mut connection = TcpStream::connect(gateway).await.unwrap();
        tokio::time::timeout(Duration::from_millis(200), connection.read_u8())
            .await
            .is_err()
            .then_some(connection)
    })
    .await;
    let gateway: Gateway = Arc::new(|tunnel| drop(tokio::spawn(echo(tunnel))));
    let _link = connect(guest.socket().await, 2, Policy::None, gateway).await.unwrap();
    assert_eq!(exchange(held, "ping").await, "ping");
}

#[tokio::test]
async fn more_connections_than_the_limit_are_queued() {
    let guest = Guest::start(&[]);
    let server = echo_server(HOST).await;
    let link = guest.link_with(1, allow(server)).await.unwrap();
    let proxy = proxy_of(&link).await;
    let clients = (0..300).map(|_| async {
        exchange(ask(proxy, &format!("CONNECT {server}")).await.0, "ping").await
    });
    assert_eq!(futures_util::future::join_all(clients).await, ["ping"; 300]);
}
