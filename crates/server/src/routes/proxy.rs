//! HTTP and WebSocket to a port in a sandbox, streamed both ways.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use outboard::sandbox::{Ability, Error, PortStream, Sandbox, State as SandboxState};
use serde_json::json;

use crate::app::State;
use crate::error::{ApiError, Result};
use crate::openapi::{Describe, Operation};
use crate::relay::{arrive, relay};
use crate::request::{InSandbox, Item};

/// The segments of `/v1/sandboxes/{id}/ports/{port}`, with the empty one before it.
const PREFIX_SEGMENTS: usize = 6;

/// A shorter token, such as `test`, turns up in requests by chance.
const DISTINCTIVE_BYTES: usize = 16;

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
    address(&mut request, port, app.token.expose())?;

    let failed = |cause: hyper::Error| {
        let message = format!("port {port} gave no HTTP answer: {cause}");
        ApiError::new(StatusCode::BAD_GATEWAY, "bad_gateway", message)
    };
    let stream = connect(&sandbox, port).await?;
    relay(&app, stream, request, place, std::future::pending()).await.map(Relayed).map_err(failed)
}

/// A sandbox that sleeps has no server, and a browser that keeps trying must not wake it.
async fn connect(sandbox: &Sandbox, port: u16) -> Result<PortStream> {
    let may_listen = sandbox.if_awake().is_some()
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
    arrive(request);

    let headers = request.headers_mut();
    let secret = |value: &HeaderValue| holds_token(&String::from_utf8_lossy(value.as_bytes()));
    let tainted: Vec<_> =
        headers.iter().filter(|(_, value)| secret(value)).map(|(name, _)| name.clone()).collect();
    for name in tainted.iter().chain([&header::AUTHORIZATION]) {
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
