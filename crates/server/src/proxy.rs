//! Proxies a request over a connection of its own, streamed both ways, WebSocket upgrades included.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::{StatusCode, Version};
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;

use crate::app::App;

/// These headers describe one connection, so a proxy must not pass them on.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
    crate::forward::FORWARDED,
];

/// A connection to a sandbox's port or another node. As a trait object, it makes hyper's client compile only once.
pub(crate) trait Upstream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Upstream for T {}

/// Removes what a request's headers say about the connection that it arrived on.
pub(crate) fn prepare(request: &mut Request) {
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    let is_websocket =
        |protocol: &HeaderValue| protocol.as_bytes().eq_ignore_ascii_case(b"websocket");
    remove_hop_by_hop(headers, headers.get(header::UPGRADE).is_some_and(is_websocket));
    headers.remove(header::EXPECT);
}

/// The connection holds `permit` for as long as it lasts, and is closed when `abort` is ready.
pub(crate) async fn send(
    app: &App,
    upstream: Box<dyn Upstream>,
    mut request: Request,
    permit: OwnedSemaphorePermit,
    abort: BoxFuture<'static, ()>,
) -> hyper::Result<Response> {
    let client = request.extensions_mut().remove::<OnUpgrade>();
    let mut http = hyper::client::conn::http1::Builder::new();
    // This bounds the memory that a client takes by not reading.
    http.max_buf_size(crate::limits::SMALL_BYTES as usize);
    let (mut sender, connection) = http.handshake(TokioIo::new(upstream)).await?;
    // Both tasks hold the permit, since an upgraded connection outlives the first.
    let (permit, abort) = (Arc::new(permit), abort.shared());
    let (first_permit, first_abort) = (permit.clone(), abort.clone());
    tokio::spawn(async move {
        let _permit = first_permit;
        select(connection.with_upgrades(), first_abort).await;
    });
    let mut response = sender.send_request(request).await?;

    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(client) = client.filter(|_| is_upgrade) {
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(app.draining.clone().run_until_cancelled_owned(async move {
            let _permit = permit;
            let Ok((client, server)) = tokio::try_join!(client, server) else { return };
            let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                () = abort => {}
            }
        }));
    }
    remove_hop_by_hop(response.headers_mut(), is_upgrade);
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

fn remove_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.remove(header::UPGRADE).filter(|_| keep_upgrade);
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(HeaderValue::to_str);
    let listed: Vec<_> =
        listed.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::UPGRADE, protocol);
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    }
}
