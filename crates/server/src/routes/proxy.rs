//! HTTP and WebSocket to a port in a sandbox, streamed both ways.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{StatusCode, Version};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use outboard::sandbox::{Ability, Error, PortStream, Sandbox, State as SandboxState};
use serde_json::json;

use crate::app::State;
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};
use crate::request::{InSandbox, Item};

/// The segments of `/v1/sandboxes/{id}/ports/{port}`, with the empty one before it.
const PREFIX_SEGMENTS: usize = 6;

/// A shorter token, such as `test`, turns up in requests by chance.
const DISTINCTIVE_BYTES: usize = 16;

/// These describe one connection, and end with it.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Whatever the server in the sandbox answered.
pub(super) struct Relayed(Response);

pub(super) async fn forward(
    app: State,
    InSandbox(sandbox): InSandbox,
    Item(port): Item,
    mut request: Request,
) -> Result<Relayed> {
    let port = port.parse().map_err(|_| ApiError::invalid("the port must be from 1 to 65535"))?;
    let place = app.open_stream()?;
    let client = request.extensions_mut().remove::<OnUpgrade>();
    address(&mut request, port, app.token.expose())?;

    let failed = |cause: hyper::Error| {
        let message = format!("port {port} gave no HTTP answer: {cause}");
        ApiError::new(StatusCode::BAD_GATEWAY, "bad_gateway", message)
    };
    let stream = TokioIo::new(connect(&sandbox, port).await?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(failed)?;
    // Both tasks hold the place, since an upgraded connection outlives the first.
    let (place, draining) = (Arc::new(place), app.draining.clone());
    let held = place.clone();
    tokio::spawn(async move {
        let _held = held;
        connection.with_upgrades().await
    });
    let mut response = sender.send_request(request).await.map_err(failed)?;

    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(client) = client.filter(|_| is_upgrade) {
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(draining.run_until_cancelled_owned(async move {
            let _held = place;
            let Ok((client, server)) = tokio::try_join!(client, server) else { return };
            let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        }));
    }
    end_hop(response.headers_mut(), is_upgrade);
    *response.version_mut() = Version::HTTP_11;
    Ok(Relayed(response.map(Body::new)))
}

/// A sandbox that sleeps has no server, and a browser that keeps trying must not wake it.
async fn connect(sandbox: &Sandbox, port: u16) -> Result<PortStream> {
    let may_listen = sandbox.awake().is_some()
        || !sandbox.supports(Ability::Ports)
        || matches!(sandbox.info().await?.state, SandboxState::Starting | SandboxState::Awake);
    let stream =
        if may_listen { sandbox.connect(port).await } else { Err(Error::PortClosed(port)) };
    stream.map_err(|error| match error {
        Error::PortClosed(_) => {
            ApiError::new(StatusCode::BAD_GATEWAY, error.code(), error.to_string())
        }
        other => other.into(),
    })
}

/// Makes the request one for the port itself, without our token.
fn address(request: &mut Request, port: u16, token: &str) -> Result<()> {
    let (path, query) = (request.uri().path(), request.uri().query());
    let rest = path.splitn(PREFIX_SEGMENTS + 1, '/').nth(PREFIX_SEGMENTS).unwrap_or_default();
    let target = query.map_or_else(|| format!("/{rest}"), |query| format!("/{rest}?{query}"));
    let holds_token = |text: &str| token.len() >= DISTINCTIVE_BYTES && text.contains(token);
    if holds_token(&target) {
        return Err(ApiError::invalid("the URL holds the API's token, which no sandbox may see"));
    }
    *request.uri_mut() = target.parse().map_err(|_| ApiError::invalid("the path is not valid"))?;
    *request.version_mut() = Version::HTTP_11;

    let headers = request.headers_mut();
    end_hop(headers, headers.get(header::UPGRADE).is_some_and(is_websocket));
    let secret = |value: &HeaderValue| holds_token(&String::from_utf8_lossy(value.as_bytes()));
    let tainted: Vec<_> =
        headers.iter().filter(|(_, value)| secret(value)).map(|(name, _)| name.clone()).collect();
    for name in tainted.iter().chain([&header::AUTHORIZATION, &header::EXPECT]) {
        headers.remove(name);
    }
    // Development servers refuse other hosts than their own.
    let own =
        HeaderValue::try_from(format!("localhost:{port}")).map_err(|_| ApiError::internal())?;
    if let Some(host) = headers.insert(header::HOST, own) {
        headers.entry(HeaderName::from_static("x-forwarded-host")).or_insert(host);
    }
    Ok(())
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

impl IntoResponse for Relayed {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Request {}

impl Describe for Relayed {
    fn describe(operation: &mut Operation<'_>) {
        operation.entry["responses"]["default"] = json!({
            "description": "The answer of the server on that port, or an error: 502 if none listens.",
        });
    }
}
