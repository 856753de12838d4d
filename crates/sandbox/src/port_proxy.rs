//! Proxies a client's connection to a port in a sandbox, unless it asks for a foreign host.
//!
//! A web page can point its own name at this machine (DNS rebinding). Only the `Host` header reveals that.

use std::{io, net::IpAddr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const BUFFER_BYTES: usize = 32 * 1024;
/// More than any `Host` line needs.
const KEPT_BYTES: usize = 512;
const REFUSAL: &str = "This port of a sandbox does not answer to that host name. Use its URL as given, or put the \
                       name in `port_url_template`.\n";

/// The names by which a port may be asked for, besides addresses and `localhost`.
#[derive(Clone, Default)]
pub(crate) struct AllowedHosts {
    /// The one in the port's URL.
    named: Option<String>,
    /// Whether it listens for other machines, which may know this one by a name that no outsider can own.
    is_shared: bool,
}

impl AllowedHosts {
    pub(crate) fn of(url: &str, bound: IpAddr) -> Self {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next().and_then(|it| it.rsplit('@').next());
        Self { named: authority.map(name_in), is_shared: !bound.is_loopback() }
    }

    fn allows(&self, authority: &str) -> bool {
        let name = name_in(authority);
        let is_under = |domain: &str| name.rsplit('.').next() == Some(domain);
        let is_private = !name.contains('.') || is_under("local") || is_under("internal");
        name.parse::<IpAddr>().is_ok()
            || is_under("localhost")
            || self.named.as_ref() == Some(&name)
            || self.is_shared && is_private
    }
}

fn name_in(authority: &str) -> String {
    let authority = authority.trim();
    let name = match authority.strip_prefix('[') {
        Some(address) => address.split(']').next(),
        None => authority.split(':').next(),
    };
    name.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
}

/// Copies both ways until both have ended.
///
/// Bytes are passed on as they come, so that other protocols never wait. A server gets no request with a foreign
/// `Host` in full, and its client gets nothing more from that server.
pub(crate) async fn proxy(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    hosts: &AllowedHosts,
) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(server);
    let up = async {
        let (mut head, mut buffer) = (Head::default(), vec![0; BUFFER_BYTES]);
        while let count @ 1.. = from_client.read(&mut buffer).await? {
            if !head.allows(&buffer[..count], hosts) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            to_server.write_all(&buffer[..count]).await?;
            to_server.flush().await?;
        }
        to_server.shutdown().await
    };
    let down = async {
        let mut from_server = tokio::io::BufReader::with_capacity(BUFFER_BYTES, from_server);
        tokio::io::copy_buf(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    match tokio::try_join!(up, down) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let response = format!(
                "HTTP/1.1 403 Forbidden\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close\r\n\r\n\
                 {REFUSAL}",
                REFUSAL.len()
            );
            to_client.write_all(response.as_bytes()).await?;
            to_client.shutdown().await
        }
        outcome => outcome.map(drop),
    }
}

/// Parses the head of a connection's first request. A browser sends the later ones to the same host.
#[derive(Default)]
struct Head {
    part: Part,
    /// The end of the request line so far, or the start of a header.
    line: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    RequestLine,
    Headers,
    /// The head is over, or this is not HTTP.
    Rest,
}

impl Head {
    fn allows(&mut self, bytes: &[u8], hosts: &AllowedHosts) -> bool {
        for &byte in bytes {
            match (self.part, byte) {
                (Part::Rest, _) => break,
                (Part::RequestLine, b'\n') => {
                    let line = self.line.trim_ascii_end();
                    let is_http = line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0");
                    self.part = if is_http { Part::Headers } else { Part::Rest };
                    self.line.clear();
                }
                (Part::RequestLine, 0) => self.part = Part::Rest,
                (Part::RequestLine, _) => {
                    if self.line.len() == KEPT_BYTES {
                        self.line.drain(..KEPT_BYTES / 2);
                    }
                    self.line.push(byte);
                }
                (Part::Headers, b'\n') => {
                    let line = String::from_utf8_lossy(&self.line);
                    match line.split_once(':') {
                        Some((name, host))
                            if name.eq_ignore_ascii_case("host")
                                && (self.line.len() == KEPT_BYTES || !hosts.allows(host)) =>
                        {
                            return false;
                        }
                        None if line.trim().is_empty() => self.part = Part::Rest,
                        _ => {}
                    }
                    self.line.clear();
                }
                (Part::Headers, _) if self.line.len() < KEPT_BYTES => self.line.push(byte),
                (Part::Headers, _) => {}
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same whole and byte by byte.
    fn allows(hosts: &AllowedHosts, request: &str) -> bool {
        let mut head = Head::default();
        let in_pieces = request.as_bytes().chunks(1).all(|piece| head.allows(piece, hosts));
        assert_eq!(Head::default().allows(request.as_bytes(), hosts), in_pieces);
        in_pieces
    }

    #[test]
    fn a_host_is_allowed_if_no_outsider_can_own_it_or_the_url_names_it() {
        let url = "https://8000-sbx.Preview.example:8443/app";
        let [own, shared] =
            ["127.0.0.1", "0.0.0.0"].map(|it| AllowedHosts::of(url, it.parse().unwrap()));
        for (host, expected) in [
            ("127.0.0.1:4000", [true, true]),
            ("[::1]:4000", [true, true]),
            ("192.0.2.7", [true, true]),
            ("LOCALHOST.:4000", [true, true]),
            ("app.localhost", [true, true]),
            ("8000-sbx.preview.example", [true, true]),
            ("buildbox:4000", [false, true]),
            ("host.docker.internal", [false, true]),
            ("other.example", [false, false]),
            ("localhost.other.example", [false, false]),
            ("127.0.0.1.other.example:4000", [false, false]),
        ] {
            let request = format!("GET / HTTP/1.1\r\nhOsT: {host}\r\n\r\n");
            assert_eq!([allows(&own, &request), allows(&shared, &request)], expected, "{host}");
        }
    }

    #[test]
    fn a_long_head_hides_no_host_and_other_protocols_pass() {
        let (hosts, long) = (AllowedHosts::default(), "x".repeat(100_000));
        let foreign = "Host: other.example\r\n\r\n";
        assert!(!allows(
            &hosts,
            &format!("{long} /{long} HTTP/1.1\r\nCookie: {long}\r\n{foreign}")
        ));
        assert!(!allows(&hosts, &format!("GET / HTTP/1.1\r\nHost: localhost\r\n{foreign}")));
        assert!(allows(&hosts, &format!("POST / HTTP/1.0\r\n\r\n{foreign}")));
        assert!(allows(&hosts, &format!("GET key\r\n{foreign}")));
    }
}
