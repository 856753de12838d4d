//! In a cluster, what needs a sandbox is passed on to the node that looks after it.

use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;
use outboard::{Cluster, Error, ErrorKind};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::app::State;
use crate::error::{ApiError, Result};
use crate::node_url::authority_of;
use crate::relay::{arrive, relay};

/// Marks a request that has been passed on, so that it never goes round in a circle.
pub(crate) const FORWARDED: &str = "outboard-forwarded";

/// Long enough for a node that has just died to be known dead.
const PATIENCE: Duration = Duration::from_secs(8);
/// A server that is starting has no address for a moment. A program that embeds the library never has one.
const STARTING: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn forward(app: State, mut request: Request, next: Next) -> Result<Response> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let Some((need, cluster)) = Need::of(request.method(), route).zip(app.outboard.cluster())
    else {
        return Ok(next.run(request).await);
    };
    let id = request.uri().path().split('/').nth(3).unwrap_or_default();
    let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy().into_owned();

    let began = Instant::now();
    let (address, stream) = loop {
        let address = match cluster.node_for(&id).await {
            Ok(Some(address)) if need != Need::Database => address,
            Ok(_) => return need.answered_here(next.run(request).await),
            Err(error)
                if error.code() == "owned"
                    && need != Need::Database
                    && began.elapsed() < STARTING =>
            {
                sleep(RETRY_PAUSE).await;
                continue;
            }
            Err(error) if !need.does_without(&error) => return Err(error.into()),
            Err(error) if error.code() == "owned" => return Ok(next.run(request).await),
            Err(_) => return need.answered_here(next.run(request).await),
        };
        if request.headers().contains_key(FORWARDED) {
            return Err(unreachable(&address, "the request came to a node that does not hold it"));
        }
        match connect(&address).await {
            Ok(stream) => break (address, stream),
            Err(cause) if began.elapsed() >= PATIENCE => return Err(unreachable(&address, cause)),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    };

    arrive(&mut request);
    request.headers_mut().insert(FORWARDED, HeaderValue::from_static("1"));
    let replaced = replaced(cluster, id, address.clone());
    relay(&app, stream, request, app.open_stream()?, replaced).await.map_err(|_| {
        let message = format!(
            "the node at {address} stopped before it answered, so the outcome is unknown; check \
             what the request did, or repeat it with its idempotency key"
        );
        Error::new(ErrorKind::Unavailable, "interrupted", message).into()
    })
}

/// What a route needs, if it is more than any node can give unaided.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// The node that looks after the sandbox.
    Holder,
    /// That node, if there still is one.
    AnyHolder,
    /// Only to fail at once if the database is away, where the sandbox library would wait for it.
    Database,
}

impl Need {
    fn of(method: &Method, route: &str) -> Option<Self> {
        match (route.split_once("/{id}")?, method) {
            ((_, ""), &Method::DELETE) | (("/v1/unknown-sandboxes", _), _) => Some(Self::AnyHolder),
            ((_, ""), &Method::PATCH) => Some(Self::Holder),
            (("/v1/sandboxes", ""), _) => Some(Self::Database),
            (("/v1/sandboxes", _), _)
            | (("/v1/sessions", "/resume" | "/diff" | "/push" | "/fork"), _) => Some(Self::Holder),
            _ => None,
        }
    }

    fn does_without(self, error: &Error) -> bool {
        self != Self::Holder && matches!(error.code(), "node_gone" | "owned")
    }

    /// No other node had the sandbox just before, so one that has it now can be reached by a repeat.
    fn answered_here(self, response: Response) -> Result<Response> {
        let error = response.extensions().get::<ApiError>();
        if self == Self::AnyHolder && error.is_some_and(|error| error.cause.code() == "owned") {
            let message = "another node took this over just then; try again";
            return Err(Error::new(ErrorKind::Unavailable, "interrupted", message).into());
        }
        Ok(response)
    }
}

async fn connect(address: &str) -> std::io::Result<TcpStream> {
    let authority = authority_of(address).ok_or(std::io::ErrorKind::InvalidInput)?;
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(authority)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Ready once the node at `address` is seen to have lost the sandbox. A frozen node never says so itself.
async fn replaced(cluster: Cluster, id: String, address: String) {
    loop {
        sleep(CHECK_EVERY).await;
        match cluster.node_for(&id).await {
            Ok(Some(now)) if now == address => {}
            Err(error) if error.code() != "node_gone" => {}
            // The answer to a deletion may still be on its way.
            _ => return sleep(CHECK_EVERY).await,
        }
    }
}

fn unreachable(address: &str, cause: impl std::fmt::Display) -> ApiError {
    let message = format!(
        "cannot reach the node at {address}, which has this sandbox: {cause}; try again, and check \
         that its OUTBOARD_NODE_URL leads to it, and to no other, from every node"
    );
    Error::new(ErrorKind::Unavailable, "node_unreachable", message).into()
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use axum::response::IntoResponse;

    use super::*;

    #[test]
    fn a_deletion_that_another_node_overtook_is_worth_repeating() {
        let status = |code| {
            let refusal = ApiError::new(StatusCode::CONFLICT, code, "no").into_response();
            Need::AnyHolder.answered_here(refusal).into_response().status()
        };
        assert_eq!(status("owned"), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(status("busy"), StatusCode::CONFLICT);
    }
}
