//! The proxy's HTTP: `CONNECT`, and plain requests with a full URL.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::Scheme;
use http::{Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use outboard_driver::Pipe;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy_bidirectional, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::Egress;
use super::dial::{Refusal, Route, unreachable};
use super::policy::{Host, Target};

const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 32 << 10;

type Body = Either<Incoming, Full<Bytes>>;

/// What a request leaves behind. It goes with the client's connection, which bounds the sockets that a sandbox holds.
enum Outbound {
    Tunnel(OnUpgrade, TcpStream),
    Exchange { _driver: AbortOnDropHandle<()> },
}

impl Egress {
    /// Carries a connection to a port of the sandbox's loopback on to the same port of the backend's.
    ///
    /// The client speaks no HTTP to us, so the reason for a failure goes only into the command's notes.
    pub(crate) async fn forward(&self, mut client: impl Pipe, port: u16) {
        let Some(target) = self.policy.loopback_target(port) else { return };
        match self.tunnel(&target).await {
            Ok(mut server) => drop(copy_bidirectional(&mut client, &mut server).await),
            Err(Refusal(_, reason)) => {
                self.record_refusal(&format!("{reason}; `allow` leads that port to the host"));
            }
        }
    }

    /// Serves one connection to the proxy.
    pub(crate) async fn serve(&self, client: impl Pipe) {
        let outbound = Mutex::new(None);
        let service = hyper::service::service_fn(|request| async {
            let answer = self.answer(request, &outbound).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(Refusal::into_response))
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await;
        let outbound = outbound.lock().take();
        if let Some(Outbound::Tunnel(upgrade, mut server)) = outbound
            && let Ok(client) = upgrade.await
        {
            let (mut client, size) = (TokioIo::new(client), BUFFER_BYTES);
            if copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await.is_err() {
                let _ = server.shutdown().await;
            }
        }
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        outbound: &Mutex<Option<Outbound>>,
    ) -> Result<Response<Body>, Refusal> {
        let target = target(&request)?;
        if request.method() == Method::CONNECT {
            let server = self.tunnel(&target).await?;
            *outbound.lock() = Some(Outbound::Tunnel(hyper::upgrade::on(&mut request), server));
            return Ok(Response::new(Either::Right(Full::default())));
        }

        let Route { socket, upstream } = self.route(&target, Scheme::HTTP).await?;
        readdress(&mut request, &target, upstream.is_some())
            .map_err(|error| unreachable(&target, &error))?;
        if let Some(credentials) = upstream.and_then(|upstream| upstream.authorization) {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials);
        }

        let exchange = async {
            let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
                .max_buf_size(MAX_HEAD_BYTES)
                .preserve_header_case(true)
                .handshake(TokioIo::new(socket))
                .await?;
            let driver = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
            *outbound.lock() = Some(Outbound::Exchange { _driver: driver });
            sender.send_request(request).await
        };
        let mut response = exchange.await.map_err(|error| unreachable(&target, &error))?;
        remove_hop_headers(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }
}

pub(super) fn target<B>(request: &Request<B>) -> Result<Target, Refusal> {
    let uri = request.uri();
    // Its echo would hold the credentials for the backend's own proxy.
    if request.method() == Method::TRACE {
        let reason = "the proxy does not pass on TRACE";
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, reason.to_owned()));
    }
    let default_port = (request.method() != Method::CONNECT).then_some(80);
    let is_served = default_port.is_none() || uri.scheme() == Some(&Scheme::HTTP);
    // `Uri` takes any text after the host, and then only says that it has no port.
    let written = uri.authority().and_then(|it| it.as_str().rsplit('@').next());
    let port = match written.and_then(|it| it.strip_prefix(uri.host()?)).filter(|_| is_served) {
        Some("" | ":") => default_port,
        after => after.and_then(|it| it.strip_prefix(':')?.parse().ok()),
    };
    uri.host().and_then(Host::parse).zip(port).map(|(host, port)| Target { host, port }).ok_or_else(|| {
        let usage = "this is the sandbox's proxy: send a full http:// URL, or use CONNECT host:port for HTTPS";
        Refusal(StatusCode::BAD_REQUEST, usage.to_owned())
    })
}

/// Makes the name that was checked the one that the server, or the backend's own proxy, is asked for.
pub(super) fn readdress<B>(
    request: &mut Request<B>,
    target: &Target,
    is_for_proxy: bool,
) -> http::Result<()> {
    remove_hop_headers(request.headers_mut());
    let host = target.to_string();
    let host = host.strip_suffix(":80").unwrap_or(&host);
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let slash = if path.starts_with('/') { "" } else { "/" };
    let origin = if is_for_proxy { format!("http://{host}") } else { String::new() };
    *request.uri_mut() = format!("{origin}{slash}{path}").parse::<Uri>()?;
    request.headers_mut().insert(header::HOST, host.parse()?);
    Ok(())
}

/// Removes the headers that are about one connection and not about the message.
fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let names = listed.flat_map(|names| names.split(','));
    let listed: Vec<HeaderName> = names.filter_map(|name| name.trim().parse().ok()).collect();
    let always = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "upgrade",
    ];
    for name in listed.iter().map(HeaderName::as_str).chain(always) {
        headers.remove(name);
    }
}

impl Refusal {
    /// The reason is in the status line too, since that is all that most clients show of a failed `CONNECT`.
    fn into_response(self) -> Response<Body> {
        let Self(status, reason) = self;
        let mut response = Response::new(Either::Right(Full::from(format!("{reason}\n"))));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        if let Ok(phrase) = ReasonPhrase::try_from(reason) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_no_number_is_refused_and_not_taken_for_80() {
        for (url, port) in [
            ("http://a.invalid/", Some(80)),
            ("http://u:1@a.invalid:/", Some(80)),
            ("http://[::1]:8080/", Some(8080)),
            ("http://a.invalid:65536/", None),
            ("http://a.invalid:80x/", None),
            ("http://[::1]x/", None),
        ] {
            let request = Request::get(url).body(()).unwrap();
            assert_eq!(target(&request).ok().map(|target| target.port), port, "{url}");
        }
    }
}
