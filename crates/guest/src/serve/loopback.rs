//! Serves proxy requests for the sandbox's own loopback.
//!
//! They come only if `allow` names the backend's loopback without a port. A server in the sandbox then goes first.

use std::time::Duration;

use futures_lite::future::zip;

use super::runtime::{Fd, with_timeout};
use super::tunnel::dial_loopback;
use crate::protocol::is_loopback;

const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);

/// A request to the proxy, as a server of the sandbox's would get it.
#[derive(Debug, PartialEq)]
struct Request {
    port: u16,
    to_client: &'static [u8],
    to_server: Vec<u8>,
}

/// Returns what it has read if the request is for the backend instead.
pub(super) async fn serve_if_own(client: &Fd, proxy_port: u16) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while memchr::memmem::find(&bytes, b"\r\n\r\n").is_none() && bytes.len() < MAX_HEAD_BYTES {
        bytes.extend(with_timeout(HEAD_TIMEOUT, client.next_chunk()).await??);
    }
    let Some(request) = parse(&bytes).filter(|request| request.port != proxy_port) else {
        return Some(bytes);
    };
    let Some(server) = dial_loopback(request.port).await else { return Some(bytes) };
    client.write_all(request.to_client).await.ok()?;
    server.write_all(&request.to_server).await.ok()?;
    zip(client.copy_and_shut_down(&server), server.copy_and_shut_down(client)).await;
    None
}

/// `None` for any other host, and for what is malformed, which the backend explains.
fn parse(bytes: &[u8]) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(bytes).ok()? else { return None };
    let (method, target, body) = (head.method?, head.path?, &bytes[length..]);
    if method == "CONNECT" {
        let to_client = b"HTTP/1.1 200 OK\r\n\r\n";
        return Some(Request { port: loopback_port(target)?, to_client, to_server: body.into() });
    }
    let url = target.strip_prefix("http://")?;
    let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    let port = loopback_port(authority)?;

    let path = path.strip_prefix('/').unwrap_or(path);
    let mut to_server = format!("{method} /{path} HTTP/1.{}\r\n", head.version?).into_bytes();
    let is = |header: &httparse::Header, name| header.name.eq_ignore_ascii_case(name);
    for header in head.headers.iter().filter(|it| !is(it, "connection")) {
        to_server.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    // The client's next request on this connection could be for another host.
    let is_upgrade = head.headers.iter().any(|header| is(header, "upgrade"));
    let connection = if is_upgrade { "Upgrade" } else { "close" };
    to_server.extend([b"Connection: ", connection.as_bytes(), b"\r\n\r\n", body].concat());
    Some(Request { port, to_client: b"", to_server })
}

fn loopback_port(authority: &str) -> Option<u16> {
    let with_port = authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let (host, port) = with_port.unwrap_or((authority, "80"));
    port.parse().ok().filter(|_| is_loopback(&host.trim_matches(['[', ']']).to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_for_the_loopback_is_readdressed() {
        let asked =
            b"POST http://[::1]?a HTTP/1.1\r\nHost: h\r\nConnection: keep-alive\r\n\r\nbody";
        let to_server = b"POST /?a HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\nbody".into();
        assert_eq!(parse(asked), Some(Request { port: 80, to_client: b"", to_server }));
        assert_eq!(parse(b"CONNECT App.localhost:8 HTTP/1.1\r\n\r\n").unwrap().port, 8);
        for other in
            ["GET http://localhost.test/", "GET http://localhost:x/", "GET /", "CONNECT a:1"]
        {
            assert_eq!(parse(format!("{other} HTTP/1.1\r\n\r\n").as_bytes()), None, "{other}");
        }
    }
}
