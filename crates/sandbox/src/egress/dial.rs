//! Checking a target and connecting to it.

use std::{fmt::Display, io, net::SocketAddr, time::Duration};

use futures_util::future::select_ok;
use http::uri::Scheme;
use http::{HeaderValue, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Intercept;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Egress;
use super::address::{Scope, scope};
use super::lookup::Lookups;
use super::policy::{Grant, Host, Target};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The head start that each of a name's addresses has on the next.
const STAGGER: Duration = Duration::from_millis(250);

/// The proxy's own answer to a request that goes no further.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

/// A connection that leads to the target.
pub(super) struct Route {
    pub(super) socket: TcpStream,
    /// Set if the other end is the backend's own proxy.
    pub(super) upstream: Option<Upstream>,
}

pub(super) struct Upstream {
    pub(super) authorization: Option<HeaderValue>,
}

impl Egress {
    /// A byte stream to the target itself.
    pub(super) async fn tunnel(&self, target: &Target) -> Result<TcpStream, Refusal> {
        let Route { mut socket, upstream } = self.route(target, Scheme::HTTPS).await?;
        if let Some(upstream) = upstream {
            let connecting = with_timeout(upstream.connect(&mut socket, target));
            connecting.await.map_err(|error| unreachable(target, &error))?;
        }
        Ok(socket)
    }

    pub(super) async fn route(&self, target: &Target, scheme: Scheme) -> Result<Route, Refusal> {
        let forbidden = |reason: String| {
            self.record_refusal(&reason);
            Refusal(StatusCode::FORBIDDEN, reason)
        };
        let trusted = self.trusted.as_ref().and_then(|rule| Grant::of(rule, target));
        let grant = trusted.map_or_else(|| self.policy.admit(target), Ok).map_err(forbidden)?;
        let uri = format!("{scheme}://{target}/").parse::<Uri>().ok();
        let mut upstream =
            self.upstream.as_ref().zip(uri).and_then(|(matcher, uri)| matcher.intercept(&uri));

        // Behind a proxy, often only that can look up outside names. A bare name would be an inside one.
        let may_be_outside = grant != Grant::Unnamed || target.to_string().contains('.');
        let addresses = match with_timeout(self.lookups.resolve(target)).await {
            Ok(addresses) => addresses,
            Err(_) if upstream.is_some() && may_be_outside => Vec::new(),
            Err(error) => return Err(unreachable(target, &error)),
        };
        let own = if_addrs::get_if_addrs().map_err(|error| unreachable(target, &error))?;
        let own: Vec<_> = own.iter().map(if_addrs::Interface::ip).collect();
        for address in &addresses {
            let scope = scope(address.ip(), &own);
            grant.check(target, scope).map_err(forbidden)?;
            upstream = upstream.filter(|_| scope == Scope::Public);
        }

        // The addresses that were checked are the ones used: a second look-up could give others.
        let route = async {
            match upstream {
                Some(proxy) => Route::through(&proxy, &self.lookups).await,
                None => Ok(Route { socket: connect(&addresses).await?, upstream: None }),
            }
        };
        with_timeout(route).await.map_err(|error| unreachable(target, &error))
    }
}

impl Route {
    async fn through(proxy: &Intercept, lookups: &Lookups) -> io::Result<Self> {
        let failed =
            |why: &dyn Display| io::Error::other(format!("the backend's own proxy: {why}"));
        let uri = proxy.uri();
        let host = uri.host().and_then(Host::parse).filter(|_| uri.scheme() == Some(&Scheme::HTTP));
        let host = host.ok_or_else(|| failed(&"its address must start with http://"))?;
        let target = Target { host, port: uri.port_u16().unwrap_or(80) };
        let addresses = lookups.resolve(&target).await.map_err(|error| failed(&error))?;
        let socket = connect(&addresses).await.map_err(|error| failed(&error))?;
        Ok(Self { socket, upstream: Some(Upstream { authorization: proxy.basic_auth().cloned() }) })
    }
}

impl Upstream {
    async fn connect(&self, socket: &mut TcpStream, target: &Target) -> io::Result<()> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(value) = self.authorization.as_ref().and_then(|value| value.to_str().ok()) {
            request += &format!("Proxy-Authorization: {value}\r\n");
        }
        socket.write_all((request + "\r\n").as_bytes()).await?;
        // Byte by byte, since what follows the head belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if head.len() > 16 << 10 {
                return Err(io::Error::other("the backend's own proxy sent an endless answer"));
            }
            head.push(socket.read_u8().await?);
        }
        let status = head.get(9..12).unwrap_or_default();
        if status.starts_with(b"2") {
            return Ok(());
        }
        Err(io::Error::other(format!("the backend's own proxy answered {}", status.escape_ascii())))
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let attempts = addresses.iter().zip(0..).map(|(address, index)| {
        Box::pin(async move {
            if index > 0 {
                tokio::time::sleep(STAGGER * index).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (socket, _) = select_ok(attempts).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn with_timeout<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(TIMEOUT, work).await?
}

pub(super) fn unreachable(target: &Target, cause: &dyn std::error::Error) -> Refusal {
    Refusal(StatusCode::BAD_GATEWAY, format!("cannot reach {target}: {cause}"))
}

#[cfg(test)]
mod tests {
    use hyper_util::client::proxy::matcher::Matcher;
    use tokio::net::TcpListener;

    use super::*;
    use crate::egress::Policy;

    async fn listener_as_proxy() -> (TcpListener, Matcher) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://user:pass@{}", listener.local_addr().unwrap());
        (listener, Matcher::builder().all(url).build())
    }

    #[tokio::test]
    async fn the_backends_own_proxy_is_asked_by_name_with_its_credentials() {
        let (listener, matcher) = listener_as_proxy().await;
        let proxy = matcher.intercept(&Uri::from_static("https://a.invalid/")).unwrap();
        let target = Target { host: Host::Name("a.invalid".into()), port: 443 };
        for (status, expected) in
            [(200, Ok(b'!')), (407, Err("the backend's own proxy answered 407"))]
        {
            let Route { mut socket, upstream } =
                Route::through(&proxy, &Lookups::default()).await.unwrap();
            let (mut server, _) = listener.accept().await.unwrap();
            server.write_all(format!("HTTP/1.1 {status} X\r\n\r\n!").as_bytes()).await.unwrap();
            let first = match upstream.unwrap().connect(&mut socket, &target).await {
                Ok(()) => Ok(socket.read_u8().await.unwrap()),
                Err(error) => Err(error.to_string()),
            };
            assert_eq!(first, expected.map_err(String::from));

            socket.shutdown().await.unwrap();
            let mut request = String::new();
            server.read_to_string(&mut request).await.unwrap();
            assert!(request.starts_with("CONNECT a.invalid:443 HTTP/1.1\r\n"), "{request}");
            assert!(request.contains("Proxy-Authorization: Basic dXNlcjpwYXNz\r\n"), "{request}");
        }
    }

    #[tokio::test]
    async fn a_private_address_is_never_asked_of_the_backends_own_proxy() {
        let (_proxy, matcher) = listener_as_proxy().await;
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let target = Target { host: Host::Address(address.ip()), port: address.port() };
        let egress = Egress::new(Policy::Web).with_upstream(matcher);
        assert!(matches!(
            egress.route(&target, Scheme::HTTPS).await,
            Err(Refusal(StatusCode::FORBIDDEN, _))
        ));
        let policy = Policy::Allow(vec![address.to_string().parse().unwrap()]).into();
        let route = Egress { policy, ..egress }.route(&target, Scheme::HTTPS).await;
        assert_eq!(route.ok().unwrap().socket.peer_addr().unwrap(), address);
    }
}
