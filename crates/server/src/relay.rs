//! Passing a request on over a connection of its own, streamed both ways, upgrades included.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::{StatusCode, Version};
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::select;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;

use crate::app::App;

/// These describe one connection, and end with it.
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

/// Drops what a request's headers say of the connection that it came by.
pub(crate) fn arrive(request: &mut Request) {
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    end_hop(headers, headers.get(header::UPGRADE).is_some_and(is_websocket));
    headers.remove(header::EXPECT);
}

/// The connection holds `place` for as long as it lasts, and is cut when `give_up` is ready.
pub(crate) async fn relay(
    app: &App,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    mut request: Request,
    place: OwnedSemaphorePermit,
    give_up: impl Future<Output = ()> + Send + 'static,
) -> hyper::Result<Response> {
    let client = request.extensions_mut().remove::<OnUpgrade>();
    let mut http = hyper::client::conn::http1::Builder::new();
    // This is what a client that stops reading holds here.
    http.max_buf_size(crate::limits::SMALL_BYTES as usize);
    let (mut sender, connection) = http.handshake(TokioIo::new(stream)).await?;
    // Both tasks hold the place, since an upgraded connection outlives the first.
    let (place, give_up) = (Arc::new(place), give_up.boxed().shared());
    let (held, cut) = (place.clone(), give_up.clone());
    tokio::spawn(async move {
        let _held = held;
        select(connection.with_upgrades(), cut).await;
    });
    let mut response = sender.send_request(request).await?;

    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(client) = client.filter(|_| is_upgrade) {
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(app.draining.clone().run_until_cancelled_owned(async move {
            let _held = place;
            let Ok((client, server)) = tokio::try_join!(client, server) else { return };
            let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                () = give_up => {}
            }
        }));
    }
    end_hop(response.headers_mut(), is_upgrade);
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

fn is_websocket(protocol: &HeaderValue) -> bool {
    protocol.as_bytes().eq_ignore_ascii_case(b"websocket")
}

fn end_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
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
