use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Fixture, sh, until, until_exists};
use crate::{Error, ExecOutput, Network, Sandbox, State};

/// Answers each connection, once its input has ended, with that input in capitals.
const UPPERCASE_SERVER: &str = r#"exec python3 -c '
import socket
server = socket.create_server(("127.0.0.1", 0))
open("p", "w").write(str(server.getsockname()[1]))
__import__("os").rename("p", "port")
while True:
    with server.accept()[0] as client:
        client.sendall(client.makefile("rb").read().upper())'"#;

const WEB_SERVER: &str = r#"exec python3 -c '
import http.server, os, socketserver
socketserver.TCPServer.allow_reuse_address = True
known = os.path.exists("port") and int(open("port").read())
server = socketserver.TCPServer(("127.0.0.1", known or 0), http.server.SimpleHTTPRequestHandler)
open("p", "w").write(str(server.server_address[1]))
os.rename("p", "port")
server.serve_forever()'"#;

async fn serve(sandbox: &Sandbox, server: &str) -> u16 {
    sandbox.spawn(server).await.unwrap();
    until_exists(sandbox, "port").await;
    sandbox.read_text("port").await.unwrap().parse().unwrap()
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &[u8],
) -> std::io::Result<String> {
    stream.write_all(request).await?;
    stream.shutdown().await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.map(|_| answer)
}

async fn dial(url: &str) -> TcpStream {
    TcpStream::connect(url.strip_prefix("http://").unwrap()).await.unwrap()
}

async fn serves_page(url: &str) -> bool {
    exchange(dial(url).await, b"GET /page HTTP/1.0\r\n\r\n")
        .await
        .is_ok_and(|answer| answer.ends_with("\r\n\r\nhello"))
}

pub async fn a_port_carries_plain_tcp_without_any_network(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().network(Network::None)).await;
    let port = serve(&sandbox, UPPERCASE_SERVER).await;
    assert_eq!(exchange(sandbox.connect(port).await.unwrap(), b"direct").await.unwrap(), "DIRECT");
    let url = sandbox.port_url(port).await.unwrap();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    assert!(exchange(dial(&url).await, &[b'a'; 2_000_000]).await.unwrap() == "A".repeat(2_000_000));

    sandbox.process(&sandbox.processes().await.unwrap()[0].id).stop().await.unwrap();
    assert_eq!(sandbox.connect(port).await.unwrap_err(), Error::PortClosed(port));
}

pub async fn a_port_url_outlives_a_restart_and_a_sleep(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().network(Network::None)).await;
    sandbox.write_file("page", "hello").await.unwrap();
    let port = serve(&sandbox, WEB_SERVER).await;
    let url = sandbox.port_url(port).await.unwrap();
    assert!(serves_page(&url).await);

    let next = fixture.restart().await;
    next.recover().await.unwrap();
    assert!(serves_page(&url).await);

    let sandbox = next.get(sandbox.id()).await.unwrap();
    sandbox.sleep().await.unwrap();
    sandbox.spawn(WEB_SERVER).await.unwrap();
    until(async || serves_page(&url).await).await;
    assert_eq!(sandbox.port_url(port).await.unwrap(), url);
}

pub async fn a_port_url_refuses_a_foreign_host(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let url = sandbox.port_url(serve(&sandbox, UPPERCASE_SERVER).await).await.unwrap();
    for (host, start) in [("localhost:1", "GET / HTTP/1.1"), ("other.example", "HTTP/1.1 403")] {
        let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let answer = exchange(dial(&url).await, request.as_bytes()).await.unwrap();
        assert!(answer.starts_with(start), "{answer}");
    }
}

pub async fn an_open_connection_keeps_the_sandbox_awake(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().idle_seconds(0)).await;
    let awake = sandbox.wake().await.unwrap();
    sandbox.spawn(UPPERCASE_SERVER).keeps_awake(false).await.unwrap();
    until_exists(&sandbox, "port").await;
    let stream =
        sandbox.connect(sandbox.read_text("port").await.unwrap().parse().unwrap()).await.unwrap();
    drop(awake);
    // Time for a wrong sleep to happen; nothing depends on its length.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(exchange(stream, b"still here").await.unwrap(), "STILL HERE");
    fixture.events.reaches(&sandbox, State::Asleep).await;
}

/// A web server on the host.
async fn host_server(ip: &str) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind((ip, 0)).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n")
                && client.read_buf(&mut request).await.unwrap_or(0) > 0
            {}
            let _ = client
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\nconnection: close\r\n\r\nhost")
                .await;
        }
    };
    (address, AbortOnDropHandle::new(tokio::spawn(serve)))
}

async fn fetch(sandbox: &Sandbox, address: &str) -> ExecOutput {
    let script =
        "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())";
    sandbox.exec_args(["python3", "-c", script, &format!("http://{address}")]).await.unwrap()
}

pub async fn a_private_address_is_reached_only_if_it_is_allowed_by_name(fixture: &Fixture) {
    // Commands do not take this loopback address for their own.
    let (named, _named) = host_server("127.0.0.2").await;
    let (other, _other) = host_server("127.0.0.2").await;
    let allowing = fixture.create(fixture.config().network(Network::allow([&named]))).await;
    assert_eq!(fetch(&allowing, &named).await.check().unwrap().stdout, "host\n");
    let refusal = fetch(&allowing, &other).await.check().unwrap_err().to_string();
    assert!(refusal.contains("403") && refusal.contains("allow"), "{refusal}");

    for network in [Network::Web, Network::None] {
        let output = fetch(&fixture.create(fixture.config().network(network)).await, &named).await;
        assert!(output.stderr.contains("403") && !output.notes.is_empty(), "{output:?}");
    }
}

pub async fn an_allowed_port_of_the_hosts_loopback_is_reached_by_any_program(fixture: &Fixture) {
    let (by_number, server) = host_server("127.0.0.1").await;
    let (by_name, _by_name) = host_server("127.0.0.1").await;
    let (other, _other) = host_server("127.0.0.1").await;
    let by_name = by_name.replace("127.0.0.1", "localhost");
    let sandbox =
        fixture.create(fixture.config().network(Network::allow([&by_number, &by_name]))).await;
    for address in [&by_number, &by_name, &by_number.replace("127.0.0.1", "localhost")] {
        assert_eq!(fetch(&sandbox, address).await.check().unwrap().stdout, "host\n");
    }
    assert!(!fetch(&sandbox, &other).await.success());
    let port = by_number.rsplit(':').next().unwrap().parse().unwrap();
    let raw = format!(r"exec 3<>/dev/tcp/127.0.0.1/{port}; printf '\r\n\r\n' >&3; tail -c 4 <&3");
    assert_eq!(sh(&sandbox, &raw).await, "host");
    assert_eq!(sandbox.connect(port).await.unwrap_err(), Error::PortClosed(port));

    sandbox.write_file("page", "hello").await.unwrap();
    let own = serve(&sandbox, WEB_SERVER).await;
    assert_eq!(fetch(&sandbox, &format!("localhost:{own}/page")).await.stdout, "hello\n");

    server.abort();
    server.await.unwrap_err();
    let output = fetch(&sandbox, &by_number).await;
    assert!(output.notes.concat().contains(&format!("cannot reach {by_number}")), "{output:?}");
}

pub async fn with_all_of_the_hosts_loopback_allowed_the_sandboxs_own_servers_go_first(
    fixture: &Fixture,
) {
    let (address, _server) = host_server("127.0.0.1").await;
    let sandbox = fixture.create(fixture.config().network(Network::allow(["localhost"]))).await;
    let by_name = address.replace("127.0.0.1", "localhost");
    assert_eq!(fetch(&sandbox, &by_name).await.check().unwrap().stdout, "host\n");
    let refused = fetch(&sandbox, &address).await;
    assert!(refused.notes.concat().contains("not in `allow`"), "{refused:?}");

    sandbox.write_file("page", "hello").await.unwrap();
    let own = serve(&sandbox, WEB_SERVER).await;
    let both = format!("curl -sS 127.0.0.1:{own}/page {by_name}; curl -sSp localhost:{own}/page");
    assert_eq!(sh(&sandbox, &both).await, "hellohosthello");
}
