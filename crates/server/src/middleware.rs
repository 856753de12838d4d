//! What every request from the network passes through: the token check, panic recovery, the log and the metrics.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures_util::FutureExt;
use hyper::body::{Frame, SizeHint};
use outboard::{Error, ErrorCode};

use crate::app::{App, Mode};
use crate::error::{Result, error_response, internal};
use crate::forward::forward;
use crate::request::path_id;

pub(crate) async fn middleware(app: State<Arc<App>>, request: Request, next: Next) -> Response {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("none", MatchedPath::as_str);

    let response = catch_panic(async {
        check_token(&app, &request)?;
        match app.outboard.cluster().filter(|_| app.mode == Mode::Shared) {
            Some(cluster) => Box::pin(forward(&app, cluster, route, request, next)).await,
            None => Ok(next.run(request).await),
        }
    })
    .await;

    let (elapsed, status) = (started.elapsed(), response.status().as_u16());
    app.metrics.record(&method, route, status, elapsed);
    // The log has the route and an id, but never the path or the query, which may hold a client's secrets.
    let id = path_id(&uri).filter(|id| route.contains("{id}") && id.len() <= 80);
    let [session, sandbox] = ["ses_", "sbx_"].map(|prefix| id.filter(|id| id.starts_with(prefix)));
    let error = response.extensions().get::<Error>();
    match error {
        Some(error)
            if status >= 500 && status != 502 && error.error_code() != ErrorCode::Overloaded =>
        {
            tracing::error!(%method, route, session, sandbox, status, %error, "request failed");
        }
        None if matches!(route, "/healthz" | "/readyz" | "/metrics") => {}
        _ => {
            let code = error.map(Error::code);
            tracing::info!(%method, route, session, sandbox, status, code, ?elapsed, "request");
        }
    }
    response
}

/// Routes are matched on this same text, without any decoding, so no spelling of a path avoids the check.
pub(crate) fn needs_token(path: &str) -> bool {
    path.starts_with("/v1") || path.starts_with("/metrics")
}

fn check_token(app: &App, request: &Request) -> Result<()> {
    let problem = match request.headers().get(header::AUTHORIZATION) {
        _ if !needs_token(request.uri().path()) => return Ok(()),
        Some(given) if app.token.matches(given.as_bytes()) => return Ok(()),
        Some(_) => "wrong",
        None => "missing",
    };
    let message = format!(
        "the token is {problem}; send `Authorization: Bearer TOKEN` with the server's \
         OUTBOARD_TOKEN, or the token in the file that it named when it started"
    );
    Err(Error::from_code(ErrorCode::Unauthorized, message))
}

async fn catch_panic(handling: impl Future<Output = Result<Response>>) -> Response {
    let outcome = AssertUnwindSafe(handling).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(internal())).unwrap_or_else(error_response)
}

struct TrackedBody {
    body: Body,
    is_read: Arc<AtomicBool>,
}

/// Sends `Connection: close` with a response to a request whose body was not read to its end.
///
/// hyper closes such a connection without announcing it, so a client that had pooled it would lose its next request.
pub(crate) async fn close_if_unread(request: Request, next: Next) -> Response {
    let is_read = Arc::new(AtomicBool::new(request.body().is_end_stream()));
    let request = request.map(|body| Body::new(TrackedBody { body, is_read: is_read.clone() }));
    let mut response = next.run(request).await;
    if !is_read.load(Relaxed) && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl HttpBody for TrackedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.is_read.store(true, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_that_does_not_quote_it() {
        let response = catch_panic(async { panic!("a secret") }).await;
        assert_eq!(response.status(), 500);
        let body = axum::body::to_bytes(response.into_body(), 1000).await.unwrap();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body["error"]["code"], "internal");
        assert!(!body.to_string().contains("secret"));
    }
}
