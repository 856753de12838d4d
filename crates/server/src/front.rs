//! What every request passes through: the token, a net for panics, the log and the metrics.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;

use crate::app::State;
use crate::error::ApiError;

pub(crate) async fn front(app: State, request: Request, next: Next) -> Response {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let authorization = request.headers().get(header::AUTHORIZATION);
    let response = if !needs_token(uri.path())
        || authorization.is_some_and(|given| app.token.admits(given.as_bytes()))
    {
        confine(next.run(request)).await
    } else {
        let problem = if authorization.is_some() { "wrong" } else { "missing" };
        let message = format!(
            "the token is {problem}; send `Authorization: Bearer TOKEN` with the server's \
             OUTBOARD_TOKEN, or the token in the file that it named when it started"
        );
        ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message).into_response()
    };

    let (route, elapsed) = (route.as_ref().map_or("none", MatchedPath::as_str), started.elapsed());
    app.requests.count(&method, route, response.status(), elapsed);
    // The route and an id, but never the path or the query, which may hold a client's secrets.
    let id = uri.path().split('/').nth(3).filter(|_| route.contains("{id}"));
    let id_of = |prefix| id.filter(|id| id.starts_with(prefix) && id.len() <= 80);
    let (session, sandbox, status) = (id_of("ses_"), id_of("sbx_"), response.status().as_u16());
    let error = response.extensions().get::<ApiError>().map(|error| &error.cause);
    match error {
        Some(error) if status >= 500 && status != 502 && error.code() != "overloaded" => {
            tracing::error!(%method, route, session, sandbox, status, %error, "request failed");
        }
        None if matches!(route, "/healthz" | "/readyz" | "/metrics") => {}
        _ => {
            let code = error.map(outboard::Error::code);
            tracing::info!(%method, route, session, sandbox, status, code, ?elapsed, "request");
        }
    }
    response
}

/// Routes are matched on this same text, without any decoding, so none can slip past.
pub(crate) fn needs_token(path: &str) -> bool {
    path.starts_with("/v1") || path.starts_with("/metrics")
}

async fn confine(handling: impl Future<Output = Response>) -> Response {
    let outcome = AssertUnwindSafe(handling).catch_unwind().await;
    outcome.unwrap_or_else(|_| ApiError::internal().into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_that_does_not_quote_it() {
        let response = confine(async { panic!("a secret") }).await;
        assert_eq!(response.status(), StatusCode::INTERNAL_SERVER_ERROR);
        let body = axum::body::to_bytes(response.into_body(), 1000).await.unwrap();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body["error"]["code"], "internal");
        assert!(!body.to_string().contains("secret"));
    }
}
