//! In a cluster, a request that needs a sandbox is forwarded to the node that owns it.

use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;
use outboard::{Cluster, Error, ErrorCode};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::app::App;
use crate::error::Result;
use crate::node_url::authority_of;
use crate::proxy;
use crate::request::path_id;

/// Marks a request that has been forwarded, so that it never loops between nodes.
pub(crate) const FORWARDED: &str = "outboard-forwarded";

/// Long enough for the cluster to notice that a node has died.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(8);
/// A server that is starting has no address for a moment. A program that embeds the library never has one.
const NO_ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const OWNER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Where a request must be handled, if not every node can do it.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    /// On the node that owns the sandbox.
    Owner,
    /// On that node, or here if it is gone.
    OwnerIfAlive,
    /// Here, but failing at once if the database is unreachable, where the sandbox library would wait for it.
    Here,
}

pub(crate) async fn forward(
    app: &App,
    cluster: Cluster,
    route: &str,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Some(target) = Target::of(request.method(), route) else {
        return Ok(next.run(request).await);
    };
    let id = path_id(request.uri()).unwrap_or_default();
    let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy().into_owned();

    let began = Instant::now();
    let (address, stream) = loop {
        let address = match cluster.node_for(&id).await {
            Ok(Some(address)) if target != Target::Here => address,
            Ok(_) => return target.check_takeover(next.run(request).await),
            Err(error) => match error.error_code() {
                ErrorCode::Owned
                    if target != Target::Here && began.elapsed() < NO_ADDRESS_TIMEOUT =>
                {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
                _ if target == Target::Owner => return Err(error),
                ErrorCode::Owned => return Ok(next.run(request).await),
                ErrorCode::NodeGone => return target.check_takeover(next.run(request).await),
                _ => return Err(error),
            },
        };
        if request.headers().contains_key(FORWARDED) {
            return Err(unreachable(&address, "the request came to a node that does not hold it"));
        }
        match connect(&address).await {
            Ok(stream) => break (address, stream),
            Err(_) if began.elapsed() < UNREACHABLE_TIMEOUT => sleep(RETRY_PAUSE).await,
            Err(cause) => return Err(unreachable(&address, cause)),
        }
    };

    proxy::prepare(&mut request);
    request.headers_mut().insert(FORWARDED, HeaderValue::from_static("1"));
    let abort = Box::pin(owner_changed(cluster, id, address.clone()));
    proxy::send(app, Box::new(stream), request, app.stream_permit()?, abort).await.map_err(|_| {
        let message = format!(
            "the node at {address} stopped before it answered, so the outcome is unknown; check \
             what the request did, or repeat it with its idempotency key"
        );
        Error::from_code(ErrorCode::Interrupted, message)
    })
}

impl Target {
    fn of(method: &Method, route: &str) -> Option<Self> {
        match (route.split_once("/{id}")?, method) {
            ((_, ""), &Method::DELETE) | (("/v1/unknown-sandboxes", _), _) => {
                Some(Self::OwnerIfAlive)
            }
            ((_, ""), &Method::PATCH) => Some(Self::Owner),
            (("/v1/sandboxes", ""), _) => Some(Self::Here),
            (("/v1/sandboxes", _), _)
            | (("/v1/sessions", "/resume" | "/diff" | "/push" | "/fork"), _) => Some(Self::Owner),
            _ => None,
        }
    }

    /// The sandbox had no other owner a moment ago. If it has one now, a retry will be forwarded there.
    fn check_takeover(self, response: Response) -> Result<Response> {
        let code = response.extensions().get().map(Error::error_code);
        if self == Self::OwnerIfAlive && code == Some(ErrorCode::Owned) {
            let message = "another node took this over just then; try again";
            return Err(Error::from_code(ErrorCode::Interrupted, message));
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

/// Ready once the node at `address` no longer owns the sandbox. A frozen node would never close the connection.
async fn owner_changed(cluster: Cluster, id: String, address: String) {
    loop {
        sleep(OWNER_CHECK_INTERVAL).await;
        match cluster.node_for(&id).await {
            Ok(Some(owner)) if owner == address => {}
            Err(error) if error.error_code() != ErrorCode::NodeGone => {}
            // The response to a deletion may still be on its way.
            _ => return sleep(OWNER_CHECK_INTERVAL).await,
        }
    }
}

fn unreachable(address: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!(
        "cannot reach the node at {address}, which has this sandbox: {cause}; try again, and check \
         that its OUTBOARD_NODE_URL leads to it, and to no other, from every node"
    );
    Error::from_code(ErrorCode::NodeUnreachable, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error_response;

    #[test]
    fn a_deletion_that_lost_a_race_with_a_takeover_is_worth_retrying() {
        let status = |code| {
            let refusal = error_response(Error::from_code(code, "no"));
            Target::OwnerIfAlive.check_takeover(refusal).unwrap_or_else(error_response).status()
        };
        assert_eq!(status(ErrorCode::Owned), 503);
        assert_eq!(status(ErrorCode::Busy), 409);
    }
}
