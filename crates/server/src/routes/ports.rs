//! HTTP and WebSocket to a port in a sandbox, streamed both ways.

use std::future::pending;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::response::Response;
use outboard::sandbox::{self, Ability, PortStream, Sandbox, State};
use outboard::{Error, ErrorCode};
use serde_json::json;

use crate::app::App;
use crate::error::{Result, internal, invalid};
use crate::handler::Respond;
use crate::openapi::Operation;
use crate::proxy;
use crate::request::SubId;

/// The segments of `/v1/sandboxes/{id}/ports/{port}`, with the empty one before it.
const PREFIX_SEGMENTS: usize = 6;

/// A shorter token, such as `test`, can occur in a request by chance, and is not looked for.
const MIN_TOKEN_BYTES: usize = 16;

/// Whatever the server in the sandbox answered.
pub(super) struct Proxied(Response);

pub(super) async fn proxy_request(
    app: Arc<App>,
    sandbox: Sandbox,
    SubId(port): SubId,
    mut request: Request,
) -> Result<Proxied> {
    let port = port.parse().map_err(|_| invalid("the port must be from 1 to 65535"))?;
    let permit = app.stream_permit()?;
    rewrite(&mut request, port, app.token.expose())?;

    let failed = |cause: hyper::Error| {
        let message = format!("port {port} gave no HTTP answer: {cause}");
        Error::from_code(ErrorCode::BadGateway, message)
    };
    let upstream = Box::new(connect(&sandbox, port).await?);
    let response = proxy::send(&app, upstream, request, permit, Box::pin(pending())).await;
    response.map(Proxied).map_err(failed)
}

/// A sandbox that sleeps has no server, and a browser that keeps trying must not wake it.
async fn connect(sandbox: &Sandbox, port: u16) -> sandbox::Result<PortStream> {
    let may_listen = sandbox.if_awake().is_some()
        || !sandbox.supports(Ability::Ports)
        || matches!(sandbox.info().await?.state, State::Starting | State::Awake);
    if may_listen { sandbox.connect(port).await } else { Err(sandbox::Error::PortClosed(port)) }
}

/// Addresses the request to the port itself, and removes the API's token from it.
fn rewrite(request: &mut Request, port: u16, token: &str) -> Result<()> {
    let (path, query) = (request.uri().path(), request.uri().query());
    let rest = path.splitn(PREFIX_SEGMENTS + 1, '/').nth(PREFIX_SEGMENTS).unwrap_or_default();
    let target = query.map_or_else(|| format!("/{rest}"), |query| format!("/{rest}?{query}"));
    let holds_token = |text: &str| token.len() >= MIN_TOKEN_BYTES && text.contains(token);
    if holds_token(&target) {
        return Err(invalid("the URL holds the API's token, which no sandbox may see"));
    }
    *request.uri_mut() = target.parse().map_err(|_| invalid("the path is not valid"))?;
    proxy::prepare(request);

    let headers = request.headers_mut();
    let secret = |value: &HeaderValue| holds_token(&String::from_utf8_lossy(value.as_bytes()));
    let tainted: Vec<_> =
        headers.iter().filter(|(_, value)| secret(value)).map(|(name, _)| name.clone()).collect();
    for name in tainted.iter().chain([&header::AUTHORIZATION]) {
        headers.remove(name);
    }
    // Development servers refuse other hosts than their own.
    let own = HeaderValue::try_from(format!("localhost:{port}")).map_err(|_| internal())?;
    if let Some(host) = headers.insert(header::HOST, own) {
        headers.entry(HeaderName::from_static("x-forwarded-host")).or_insert(host);
    }
    Ok(())
}

impl Respond for Proxied {
    fn respond(self) -> Response {
        self.0
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.entry["responses"]["default"] = json!({
            "description": "The answer of the server on that port, or an error: 502 if none listens.",
        });
    }
}
